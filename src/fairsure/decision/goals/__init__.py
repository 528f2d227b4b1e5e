"""This package has the goals, which are the promises that a user can ask a policy to keep.

A policy is a classifier's decision rule together with checks that send some rows to a person for
review. Start with `base.py`, which says what a type of goal declares. Each type has one file, such
as `max_miss.py`, and `combined.py` holds all the goals that one user asked for.

The command line reads these files for its options, so they must not import NumPy at the top.
"""

from fairsure.decision.goals.base import Bound, Goal
from fairsure.decision.goals.combined import Goals

__all__ = ["Bound", "Goal", "Goals"]
