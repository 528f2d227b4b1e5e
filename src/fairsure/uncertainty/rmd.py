"""The relative Mahalanobis distance (RMD) is an uncertainty score on a network's hidden states.

It is a row's squared Mahalanobis distance to the nearest class mean, less that under the
*background* Gaussian, which is fitted to all training rows whatever their class. A *whitening* is
the matrix that turns a covariance into the identity, and is how a covariance is stored.
"""

import numpy as np

from fairsure.uncertainty.base import Outputs, State
from fairsure.uncertainty.gaussians import FittedOnHidden, cached_moments, squared_distances
from fairsure.uncertainty.md import MahalanobisDistance, pooled_gaussians
from fairsure.uncertainty.probabilities import drop_last_bits


class RelativeMahalanobis(FittedOnHidden):
    """The RMD score, which is high where no class explains a row better than the background."""

    name = "rmd"
    title = "RMD"
    description = "Relative Mahalanobis distance"
    unit = "squared standard deviations"
    order = 11
    revision = 3

    def fit(self, train: Outputs, validation: Outputs) -> State:
        """Fit the classes' Gaussians, which share one covariance, and the background Gaussian."""
        moments = cached_moments(train)
        background_whitening = moments.whitening(moments.overall_scatter / len(train.hidden))
        background = {"mean": moments.overall_mean[None], "background": background_whitening.matrix}
        return pooled_gaussians(moments) | background

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        """Return each row's squared distance to the nearest class, less that to the background."""
        to_background = squared_distances(rows.hidden, state["mean"], state["background"])[:, 0]
        to_nearest_class = MahalanobisDistance().score(rows, state)
        # Each loses its last bits first, since the difference can be small beside their noise.
        return drop_last_bits(to_nearest_class) - drop_last_bits(to_background)
