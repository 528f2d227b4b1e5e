"""The softmax response (SR) is an uncertainty score: 1 less the predicted class's probability.

`Outputs` is a record of a classifier's arrays on some rows, such as their `logits`. A `State`
holds, by name, the arrays that a `Score` learned in fitting. Nothing is fitted here, so `state` is
empty and unused.

A score's class attributes are its `name` in a config, its `title`, `description` and `unit` of
measurement in reports, and its `order` in tables.
"""

import numpy as np
from numpy.typing import ArrayLike

from fairsure.uncertainty.base import Outputs, Score, State
from fairsure.uncertainty.probabilities import chance_of_error, softmax, sum_except_largest


def softmax_response(logits: ArrayLike) -> np.ndarray:
    """Return 1 less the top softmax probability of each row. Higher means less certain.

    It is summed from the other classes' probabilities, so that very confident rows do not tie at 0.

    Args:
        logits: The logits, as rows × classes.

    Example:
        >>> softmax_response([[0, 0]])
        array([0.5])
    """
    values = np.asarray(logits, dtype=np.float64)
    if values.ndim != 2 or values.shape[1] < 2 or not np.isfinite(values.max(axis=1)).all():
        raise ValueError("logits must be rows × classes, with two or more classes and no NaN.")
    return sum_except_largest(softmax(values))


class SoftmaxResponse(Score):
    """The SR score, as a class that users can choose by its `name`."""

    name = "sr"
    title = "SR"
    description = "Softmax response"
    unit = "probability"
    order = 0

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        """Return 1 less the probability of each row's predicted class.

        That is the most likely class, unless `rows.decisions` has the classes that a user's file of
        predictions states. `chance_of_error` then sums the probabilities of the other classes.
        """
        if rows.decisions.size:
            return chance_of_error(rows.logits, rows.decisions)
        return softmax_response(rows.logits)
