"""Hybrid uncertainty quantification (HUQ) combines two uncertainty scores by their ranks.

The *aleatoric* score says how ambiguous a row's class is. The *epistemic* score says how unlike the
training rows it is, and is the squared Mahalanobis distance of its hidden state. Each is ranked
among its values on the validation rows.

A row is *familiar* if its epistemic score is at most `max_epistemic` (δ_min in the literature), and
*unambiguous* if its aleatoric score is at most `max_aleatoric` (δ_max). `alpha` is the weight of
the aleatoric rank in a blend of the two ranks. `drop_last_bits` drops a float's last bits, since a
rank would magnify rounding noise.

`Outputs` is a record of a classifier's arrays on some rows, such as their `logits`, `hidden`
states, `predictions` and true `labels`. A `State` holds, by name, the arrays that a score's `fit`
learned and that its `score` reads. Here it has the Gaussians of the Mahalanobis distance, the
validation rows' "aleatoric" and "epistemic" scores, and as "mix" the three tuned parameters.

A score's class attributes are its `name` in a config, its `title`, `description` and `unit` of
measurement in reports, and its `order` in tables. Its `revision` is raised when its numbers change,
so that cached results are computed again.
"""

from itertools import product
from typing import Literal

import numpy as np

from fairsure.metrics.selective import rc_auc
from fairsure.uncertainty.base import Outputs, Score, State
from fairsure.uncertainty.deepfool import DeepFool, Form
from fairsure.uncertainty.md import MahalanobisDistance
from fairsure.uncertainty.probabilities import drop_last_bits
from fairsure.uncertainty.sr import SoftmaxResponse

# These are the grids that are searched for `max_epistemic`, `max_aleatoric` and `alpha`.
EPISTEMIC_QUANTILES = np.linspace(0, 0.2, 5)
ALEATORIC_QUANTILES = np.linspace(0.8, 1, 5)
ALPHAS = np.linspace(0, 1, 11)


class Huq(Score):
    """The HUQ score, with its thresholds and its weight tuned on the validation rows."""

    name = "huq"
    title = "HUQ"
    description = "Hybrid uncertainty quantification"
    unit = "rank among the validation rows"
    order = 7
    revision = 3
    fits_on = ("train", "validation")  # the splits of the data that `fit` reads

    # "sr" is the softmax response, 1 less the top probability. "deepfool" is minus the distance to
    # the decision boundary. `form` says whether that is measured at the input of the network's
    # last layer ("last_layer") or at that of its whole classification head ("head").
    aleatoric: Literal["sr", "deepfool"] = "sr"
    form: Form = "last_layer"

    def _aleatoric_scorer(self) -> Score:
        """Return the aleatoric score that the field `aleatoric` names.

        That is 1 less the top probability for "sr", and otherwise minus the distance to the
        decision boundary, measured at the layer that `form` names.
        """
        return SoftmaxResponse() if self.aleatoric == "sr" else DeepFool(form=self.form)

    def _component_scores(self, rows: Outputs, state: State) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' aleatoric and epistemic scores. Only the latter has a fitted `state`."""
        epistemic = drop_last_bits(MahalanobisDistance().score(rows, state))
        return self._aleatoric_scorer().score(rows, {}), epistemic

    def reads(self) -> set[str]:
        """Return the names of the fields of `Outputs` that the two scores and the tuning need."""
        return {"logits", "hidden"} | self._aleatoric_scorer().reads()

    def fit(self, train: Outputs, validation: Outputs) -> State:
        """Fit the Mahalanobis distance on the training rows, and tune HUQ on the validation rows.

        The result also keeps both scores of the validation rows, to rank new rows among them.
        """
        state = MahalanobisDistance().fit(train, validation)
        errors = validation.predictions != validation.labels
        aleatoric, epistemic = self._component_scores(validation, state)
        parameters = _tune_parameters(aleatoric, epistemic, errors)
        return state | {"aleatoric": aleatoric, "epistemic": epistemic, "mix": parameters}

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        """Rank the rows' two scores among the validation rows', and combine the ranks."""
        aleatoric, epistemic = self._component_scores(rows, state)
        max_epistemic, max_aleatoric, alpha = state["mix"]
        validation_aleatoric = state["aleatoric"]
        # A state that was saved by revision 1 of this score still has the last bits of its
        # epistemic scores and of their threshold, so they are dropped here.
        validation_epistemic = drop_last_bits(state["epistemic"])
        max_epistemic = drop_last_bits(max_epistemic)
        familiar_aleatoric = validation_aleatoric[validation_epistemic <= max_epistemic]
        return _combine_ranks(
            is_unambiguous=aleatoric <= max_aleatoric,
            is_familiar=epistemic <= max_epistemic,
            rank_among_familiar=interpolated_rank(aleatoric, familiar_aleatoric),
            aleatoric_rank=interpolated_rank(aleatoric, validation_aleatoric),
            epistemic_rank=interpolated_rank(epistemic, validation_epistemic),
            alpha=alpha,
        )


def _tune_parameters(
    aleatoric: np.ndarray, epistemic: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """Search the grids for the (max_epistemic, max_aleatoric, alpha) that best ranks errors last.

    The best has the least area under the risk–coverage curve (`rc_auc`) on these validation rows.
    """
    aleatoric_rank = interpolated_rank(aleatoric, aleatoric)
    epistemic_rank = interpolated_rank(epistemic, epistemic)
    # The quantile 0 stands for no familiar row at all.
    epistemic_thresholds = [
        -np.inf,
        *drop_last_bits(np.quantile(epistemic, EPISTEMIC_QUANTILES[1:])),
    ]
    aleatoric_thresholds = np.quantile(aleatoric, ALEATORIC_QUANTILES)
    areas = {}
    for max_epistemic in epistemic_thresholds:
        is_familiar = epistemic <= max_epistemic
        rank_among_familiar = interpolated_rank(aleatoric, aleatoric[is_familiar])
        for max_aleatoric, alpha in product(aleatoric_thresholds, ALPHAS):
            uncertainty = _combine_ranks(
                is_unambiguous=aleatoric <= max_aleatoric,
                is_familiar=is_familiar,
                rank_among_familiar=rank_among_familiar,
                aleatoric_rank=aleatoric_rank,
                epistemic_rank=epistemic_rank,
                alpha=alpha,
            )
            areas[max_epistemic, max_aleatoric, alpha] = rc_auc(errors, uncertainty)
    return np.array(min(areas, key=lambda parameters: areas[parameters]))


def _combine_ranks(
    is_unambiguous: np.ndarray,
    is_familiar: np.ndarray,
    rank_among_familiar: np.ndarray,
    aleatoric_rank: np.ndarray,
    epistemic_rank: np.ndarray,
    alpha: float,
) -> np.ndarray:
    """Return each row's HUQ score: an aleatoric rank if it is familiar, and otherwise the blend.

    If it is also unambiguous, that rank is among the familiar validation rows alone, and so is low.
    """
    blend = (1 - alpha) * epistemic_rank + alpha * aleatoric_rank
    score_if_familiar = np.where(is_unambiguous, rank_among_familiar, aleatoric_rank)
    return np.where(is_familiar, score_if_familiar, blend)


def interpolated_rank(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Count the reference values that are at most each value, and interpolate between them.

    The rank rises strictly, so different values do not tie. Beyond the reference's range it moves
    by less than 1, on the scale of the outermost gap. With an empty reference every rank is 0.
    """
    if not len(reference):
        return np.zeros(len(values))
    distinct_values, counts = np.unique(reference, return_counts=True)
    gaps = np.diff(distinct_values) if len(distinct_values) > 1 else np.ones(1)
    below_range = (distinct_values[0] - values).clip(0)
    above_range = (values - distinct_values[-1]).clip(0)
    ranks = np.interp(values, distinct_values, counts.cumsum())
    return ranks - _squash(below_range, gaps[0]) + _squash(above_range, gaps[-1])


def _squash(distance: np.ndarray, scale: float) -> np.ndarray:
    """Map distances from [0, ∞) to [0, 1), rising so slowly that huge ones stay distinct."""
    log_distance = np.log(distance + scale) - np.log(scale)
    return log_distance / (1 + log_distance)
