"""This module has three uncertainty scores that summarise Monte Carlo dropout.

A *pass* is one run of the network with dropout left on. `mc_logits` holds the logits of several
passes, as rows × passes × classes.

`Outputs` is a record of a classifier's arrays on some rows, such as `mc_logits`. A `State` holds,
by name, the arrays that a `Score` learned in fitting. Nothing is fitted here, so `state` is empty
and unused.

A score's class attributes are its `name` in a config, its `title`, `description` and `unit` of
measurement in reports, and its `order` in tables.
"""

import numpy as np

from fairsure.uncertainty.base import Outputs, Score, State
from fairsure.uncertainty.probabilities import entropy, softmax, sum_except_largest


class DropoutScore(Score):
    """The base class of the scores that are computed from the dropout passes."""

    def reads(self) -> set[str]:
        """Return the names of the fields of `Outputs` that the score needs."""
        return {"mc_logits"}


class SampledMaximumProbability(DropoutScore):
    """A score that is high when no class is likely on average over the passes."""

    name = "smp"
    title = "SMP"
    description = "Sampled maximum probability, with Monte Carlo dropout"
    unit = "probability"
    order = 1

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        """Average each row's class probabilities over the passes, and return 1 less the largest."""
        # Summing the others gives the same, but does not round a tiny result to 0.
        return sum_except_largest(softmax(rows.mc_logits).mean(axis=1))


class ProbabilityVariance(DropoutScore):
    """A score that is high when the class probabilities vary between the passes."""

    name = "pv"
    title = "PV"
    description = "Probability variance, with Monte Carlo dropout"
    unit = "variance of a probability"
    order = 2

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        """Return the variance of each class's probability over passes, averaged over classes."""
        return softmax(rows.mc_logits).var(axis=1).mean(axis=1)


class Bald(DropoutScore):
    """A score that is the mutual information between the predicted class and the pass."""

    name = "bald"
    title = "BALD"
    description = "Bayesian active learning by disagreement, with Monte Carlo dropout"
    unit = "nats"
    order = 3

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        """Return the entropy of the mean probabilities less the mean entropy of the passes."""
        probabilities = softmax(rows.mc_logits)
        return entropy(probabilities.mean(axis=1)) - entropy(probabilities).mean(axis=1)
