import numpy as np

from fairsure.uncertainty.base import Outputs, State
from fairsure.uncertainty.gaussians import FittedOnHidden, moments_of, squared_distances
from fairsure.uncertainty.md import MahalanobisDistance, pooled_gaussians
from fairsure.uncertainty.probabilities import rounded


class RelativeMahalanobis(FittedOnHidden):
    """MD less the distance under one Gaussian fitted to all training rows."""

    name = "rmd"
    title = "RMD"
    description = "Relative Mahalanobis distance"
    unit = "squared standard deviations"
    order = 11
    revision = 3

    def fit(self, train: Outputs, validation: Outputs) -> State:
        moments = moments_of(train)
        background, _ = moments.whitening(moments.scatter / len(train.hidden))
        return pooled_gaussians(moments) | {"mean": moments.mean[None], "background": background}

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        background = squared_distances(rows.hidden, state["mean"], state["background"])[:, 0]
        # Rounded first, since the difference can be small beside the noise of each.
        return rounded(MahalanobisDistance().score(rows, state)) - rounded(background)
