import numpy as np

from fairsure.uncertainty.base import Outputs, State
from fairsure.uncertainty.gaussians import Estimator, FittedOnHidden, Moments, squared_distances


class MahalanobisDistance(FittedOnHidden):
    name = "md"
    title = "MD"
    description = "Mahalanobis distance"
    unit = "squared standard deviations"
    order = 4

    def fit(self, train: Outputs, validation: Outputs) -> State:
        return pooled_gaussians(Moments(train.hidden, train.labels))

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        return squared_distances(rows.hidden, state["means"], state["whitening"]).min(axis=1)


def pooled_gaussians(moments: Moments) -> State:
    whitening, _ = moments.whitening(moments.scatters.sum(axis=0) / moments.sizes.sum())
    return {"means": moments.means, "whitening": whitening}


class Mahalanobis(Estimator):
    """The least squared Mahalanobis distance to a class mean, under one pooled covariance."""

    _score = MahalanobisDistance()
