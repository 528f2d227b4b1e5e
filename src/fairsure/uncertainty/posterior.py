import numpy as np

from fairsure.uncertainty.base import Outputs, Score, State
from fairsure.uncertainty.probabilities import softmax


class UnweightedPosterior(Score):
    """For `joint`, whose dial changes the prediction but not what is likely. Elsewhere it is SR."""

    name = "posterior"
    title = "Posterior"
    description = "The probability, before any dial, that the prediction is wrong"
    unit = "probability"
    order = 14

    def reads(self) -> set[str]:
        return {"logits", "plain_logits"}

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        chances = softmax(rows.plain_logits if rows.plain_logits.size else rows.logits)
        chances[np.arange(len(chances)), rows.logits.argmax(axis=1)] = 0
        return chances.sum(axis=1)
