"""The entropy score is an uncertainty score that is high when the class probabilities are even.

`Outputs` is a record of a classifier's arrays on some rows, such as their `logits`. A `State`
holds, by name, the arrays that a `Score` learned in fitting. Nothing is fitted here, so `state` is
empty and unused.

A score's class attributes are its `name` in a config, its `title`, `description` and `unit` of
measurement in reports, and its `order` in tables.
"""

import numpy as np

from fairsure.uncertainty.base import Outputs, Score, State
from fairsure.uncertainty.probabilities import entropy, softmax


class Entropy(Score):
    """The Shannon entropy of the predicted class probabilities."""

    name = "entropy"
    title = "Entropy"
    description = "Entropy of the predicted probabilities"
    unit = "nats"
    order = 8

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        """Return the entropy of the softmax of each row's logits, in nats."""
        return entropy(softmax(rows.logits))
