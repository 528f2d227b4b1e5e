import numpy as np

from fairsure.uncertainty.base import Outputs, State
from fairsure.uncertainty.gaussians import (
    Estimator,
    FittedOnHidden,
    moments_of,
    squared_distances,
)
from fairsure.uncertainty.probabilities import log_sum_exp


def class_gaussians(train: Outputs, noise: float = 0.0) -> State:
    """A Gaussian for each class, widened by this standard deviation in every direction."""
    moments = moments_of(train)
    covariances = moments.scatters / np.maximum(moments.sizes - 1, 1)[:, None, None]
    whitenings, log_determinants = zip(
        *(moments.whitening(covariance, noise) for covariance in covariances), strict=True
    )
    return {
        "means": moments.means,
        "whitenings": np.array(whitenings),
        "log_determinants": np.array(log_determinants),
    }


class DeepDeterministicUncertainty(FittedOnHidden):
    name = "ddu"
    title = "DDU"
    description = "Deep deterministic uncertainty"
    unit = "minus log density"
    order = 5
    revision = 2

    def fit(self, train: Outputs, validation: Outputs) -> State:
        return class_gaussians(train)

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        distances = np.hstack(
            [
                squared_distances(rows.hidden, mean[None], whitening)
                for mean, whitening in zip(state["means"], state["whitenings"], strict=True)
            ]
        )
        constant = state["log_determinants"] + rows.hidden.shape[1] * np.log(2 * np.pi)
        return -log_sum_exp(-(distances + constant) / 2)


class DDU(Estimator):
    """Minus the log of the summed class densities, each a Gaussian with its own covariance.

    It has no parameters. `fit` takes hidden states and labels, and `score` other hidden states.

    Example:
        >>> near, far = DDU().fit([[0], [1], [8], [9]], "aabb").score([[1], [5]])
        >>> bool(near < far)
        True
    """

    _score = DeepDeterministicUncertainty()
