from itertools import product
from typing import Literal

import numpy as np

from fairsure.metrics.selective import rc_auc
from fairsure.uncertainty.base import Outputs, Score, State
from fairsure.uncertainty.deepfool import DeepFool, Form
from fairsure.uncertainty.md import MahalanobisDistance
from fairsure.uncertainty.probabilities import rounded
from fairsure.uncertainty.sr import SoftmaxResponse

EPISTEMIC_QUANTILES = np.linspace(0, 0.2, 5)
ALEATORIC_QUANTILES = np.linspace(0.8, 1, 5)
ALPHAS = np.linspace(0, 1, 11)


class Huq(Score):
    """Mixes the ranks of an aleatoric score and of MD among the validation rows."""

    name = "huq"
    title = "HUQ"
    description = "Hybrid uncertainty quantification"
    unit = "rank among the validation rows"
    order = 7
    revision = 3
    fits_on = ("train", "validation")

    aleatoric: Literal["sr", "deepfool"] = "sr"
    form: Form = "last_layer"

    def _aleatoric(self) -> Score:
        return SoftmaxResponse() if self.aleatoric == "sr" else DeepFool(form=self.form)

    def _parts(self, rows: Outputs, state: State) -> tuple[np.ndarray, np.ndarray]:
        epistemic = rounded(MahalanobisDistance().score(rows, state))  # a rank magnifies noise
        return self._aleatoric().score(rows, {}), epistemic

    def reads(self) -> set[str]:
        return {"logits", "hidden"} | self._aleatoric().reads()

    def fit(self, train: Outputs, validation: Outputs) -> State:
        state = MahalanobisDistance().fit(train, validation)
        errors = validation.predictions != validation.labels
        return state | tune(*self._parts(validation, state), errors)

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        aleatoric, epistemic = self._parts(rows, state)
        low, high, alpha = state["mix"]
        low, reference = rounded(low), rounded(state["epistemic"])  # revision 1 stored them whole
        ranks = rank(aleatoric, state["aleatoric"]), rank(epistemic, reference)
        familiar = state["aleatoric"][reference <= low]
        return _mix(aleatoric <= high, epistemic <= low, rank(aleatoric, familiar), *ranks, alpha)


def tune(aleatoric: np.ndarray, epistemic: np.ndarray, errors: np.ndarray) -> State:
    """The reference scores, with the (δ_min, δ_max, α) of least RC-AUC on them."""
    ranks = rank(aleatoric, aleatoric), rank(epistemic, epistemic)
    lows = [-np.inf, *rounded(np.quantile(epistemic, EPISTEMIC_QUANTILES[1:]))]
    areas = {}
    for low in lows:
        familiar = epistemic <= low
        familiar_rank = rank(aleatoric, aleatoric[familiar])
        for high, alpha in product(np.quantile(aleatoric, ALEATORIC_QUANTILES), ALPHAS):
            mixed = _mix(aleatoric <= high, familiar, familiar_rank, *ranks, alpha)
            areas[low, high, alpha] = rc_auc(errors, mixed)
    best = min(areas, key=areas.__getitem__)
    return {"aleatoric": aleatoric, "epistemic": epistemic, "mix": np.array(best)}


def _mix(
    clear: np.ndarray,
    familiar: np.ndarray,
    familiar_rank: np.ndarray,
    aleatoric_rank: np.ndarray,
    epistemic_rank: np.ndarray,
    alpha: float,
) -> np.ndarray:
    blend = (1 - alpha) * epistemic_rank + alpha * aleatoric_rank
    return np.where(familiar, np.where(clear, familiar_rank, aleatoric_rank), blend)


def rank(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """How many reference values are at most each value, made to rise strictly everywhere."""
    if not len(reference):
        return np.zeros(len(values))
    points, counts = np.unique(reference, return_counts=True)
    ranks = counts.cumsum()
    # Beyond the range, less than one rank is added or taken, on the scale of the outermost gap.
    gaps = np.diff(points) if len(points) > 1 else np.ones(1)
    under, over = (points[0] - values).clip(0), (values - points[-1]).clip(0)
    inside = np.interp(values, points, ranks)
    return inside - _squash(under, gaps[0]) + _squash(over, gaps[-1])


def _squash(distance: np.ndarray, scale: float) -> np.ndarray:
    stretched = np.log(distance + scale) - np.log(scale)
    return stretched / (1 + stretched)
