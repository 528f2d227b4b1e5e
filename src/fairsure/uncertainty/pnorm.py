"""The p-norm score is minus a row's largest logit, after centring and dividing by the p-norm.

The validation rows choose the power p. They may instead choose the softmax response (SR), which is
1 less the top probability. Logits are rows × classes.

`Outputs` is a record of a classifier's arrays on some rows, such as their `logits`, `predictions`
and true `labels`. A `State` holds, by name, the arrays that a score's `fit` learned and that its
`score` reads. Here it has only "p", the chosen power.

A score's class attributes are its `name` in a config, its `title`, `description` and `unit` of
measurement in reports, and its `order` in tables.
"""

import numpy as np

from fairsure.metrics.selective import rc_auc
from fairsure.uncertainty.base import Outputs, Score, State
from fairsure.uncertainty.sr import softmax_response

USE_SOFTMAX_RESPONSE = 0  # this is stored in place of a power
POWERS = (1, 2, 3, 4, 5, 6, 7, 8)


class PNormMaxLogit(Score):
    """The p-norm uncertainty score, which falls back on SR if no power beats that."""

    name = "pnorm"
    title = "p-norm"
    description = "Largest logit, after centring the logits and dividing by their p-norm"
    unit = "minus a normalised logit, or as SR"
    order = 10
    fits_on = ("validation",)  # the splits of the data that `fit` reads

    def fit(self, train: Outputs, validation: Outputs) -> State:
        """Choose the power, or SR, with the least validation area under the risk–coverage curve.

        `rc_auc` computes that area. The training rows are not used.
        """
        logits = validation.logits
        errors = validation.predictions != validation.labels
        choices = [USE_SOFTMAX_RESPONSE]
        # With two classes every row has the same normalised maximum, so no power is of use.
        if logits.shape[1] > 2:
            choices += POWERS
        best = min(choices, key=lambda power: rc_auc(errors, _score_with_power(logits, power)))
        return {"p": np.array([best])}

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        """Return each row's uncertainty under the choice that `fit` made."""
        return _score_with_power(rows.logits, int(state["p"][0]))


def _score_with_power(logits: np.ndarray, power: int) -> np.ndarray:
    """Return each row's p-norm score for this power, or its SR for `USE_SOFTMAX_RESPONSE`."""
    if power == USE_SOFTMAX_RESPONSE:
        return softmax_response(logits)
    centred = logits - logits.mean(axis=1, keepdims=True, dtype=np.float64)
    return -centred.max(axis=1) / np.linalg.norm(centred, power, axis=1).clip(1e-300)
