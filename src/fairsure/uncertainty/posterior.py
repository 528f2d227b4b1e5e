import numpy as np

from fairsure.uncertainty.base import Outputs, Score, State
from fairsure.uncertainty.probabilities import chance_of_error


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
        logits = rows.plain_logits if rows.plain_logits.size else rows.logits
        return chance_of_error(logits, rows.predictions)
