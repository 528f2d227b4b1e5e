import numpy as np

from fairsure.metrics.selective import rc_auc
from fairsure.uncertainty.base import Outputs, Score, State
from fairsure.uncertainty.sr import softmax_response

KEEP_SR = 0
POWERS = (1, 2, 3, 4, 5, 6, 7, 8)


class PNormMaxLogit(Score):
    """Takes the p with the least validation RC-AUC, or SR if none beats it."""

    name = "pnorm"
    title = "p-norm"
    description = "Largest logit, after centring the logits and dividing by their p-norm"
    unit = "minus a normalised logit, or as SR"
    order = 10
    fits_on = ("validation",)

    def fit(self, train: Outputs, validation: Outputs) -> State:
        logits = validation.logits
        errors = validation.predictions != validation.labels
        # Two centred logits always have the same normalised maximum.
        powers = (KEEP_SR, *POWERS) if logits.shape[1] > 2 else (KEEP_SR,)
        return {"p": np.array([min(powers, key=lambda p: rc_auc(errors, _score(logits, p)))])}

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        return _score(rows.logits, int(state["p"][0]))


def _score(logits: np.ndarray, p: int) -> np.ndarray:
    if p == KEEP_SR:
        return softmax_response(logits)
    centred = logits - logits.mean(axis=1, keepdims=True, dtype=np.float64)
    return -centred.max(axis=1) / np.linalg.norm(centred, p, axis=1).clip(1e-300)
