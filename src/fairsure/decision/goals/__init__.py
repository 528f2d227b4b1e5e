"""What a policy can promise. Each kind of goal is one file, and `base.py` says what it declares.

The command line reads these files for its options, so they must not import NumPy at the top.
"""

from fairsure.decision.goals.base import Bound, Goal
from fairsure.decision.goals.combined import Goals

__all__ = ["Bound", "Goal", "Goals"]
