import numpy as np

from fairsure.uncertainty.base import Outputs, State
from fairsure.uncertainty.gaussians import (
    Estimator,
    FittedOnHidden,
    Moments,
    moments_of,
    squared_distances,
)


class MahalanobisDistance(FittedOnHidden):
    name = "md"
    title = "MD"
    description = "Mahalanobis distance"
    unit = "squared standard deviations"
    order = 4
    revision = 2

    def fit(self, train: Outputs, validation: Outputs) -> State:
        return pooled_gaussians(moments_of(train))

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        return squared_distances(rows.hidden, state["means"], state["whitening"]).min(axis=1)


def pooled_gaussians(moments: Moments) -> State:
    return {"means": moments.means, "whitening": moments.pooled_whitening}


class Mahalanobis(Estimator):
    """The least squared Mahalanobis distance to a class mean, under one pooled covariance.

    It has no parameters. `fit` takes hidden states and labels, and `score` other hidden states.

    Example:
        >>> near, far = Mahalanobis().fit([[0], [1], [8], [9]], "aabb").score([[1], [5]])
        >>> bool(near < far)
        True
    """

    _score = MahalanobisDistance()
