"""Learners are the types of classifier that can be trained, such as a network or boosted trees.

Start with `base.py`, which says what a learner is. `network.py`, `trees.py` and `logistic.py` each
define one. `fitting.py` fits the last two under a debiasing method, and `summary.py` gives them a
substitute for a network's hidden state. `baseline.py` is a reference model that is never deployed.

Subclass `FeatureLearner` to add a learner; `docs/plugins.md` shows how.
"""

from fairsure.learners.base import Examples, FeatureLearner, Learner

__all__ = ["Examples", "FeatureLearner", "Learner"]
