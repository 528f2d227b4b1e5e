"""The energy score is an uncertainty score that is high when all of a row's logits are low.

`Outputs` is a record of a classifier's arrays on some rows, such as their `logits`. A `State`
holds, by name, the arrays that a `Score` learned in fitting. Nothing is fitted here, so `state` is
empty and unused.

A score's class attributes are its `name` in a config, its `title`, `description` and `unit` of
measurement in reports, and its `order` in tables.
"""

import numpy as np

from fairsure.uncertainty.base import Outputs, Score, State
from fairsure.uncertainty.probabilities import log_sum_exp


class Energy(Score):
    """The energy score. It needs real logits, since log-probabilities would give every row 0."""

    name = "energy"
    title = "Energy"
    description = "Minus the log of the summed exponentials of the logits"
    unit = "logits"
    order = 9
    takes_probabilities = False  # log-probabilities cannot stand in for the logits

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        """Return minus the log of the summed exponentials of each row's logits."""
        return -log_sum_exp(rows.logits)
