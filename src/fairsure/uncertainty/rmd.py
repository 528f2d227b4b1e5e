"""The relative Mahalanobis distance (RMD) is an uncertainty score on a network's hidden states.

It is a row's squared Mahalanobis distance to the nearest class mean, less that under the
*background* Gaussian, which is fitted to all training rows whatever their class. A *whitening* is
the matrix that turns a covariance into the identity, and is how a covariance is stored.

`Outputs` is a record of a classifier's arrays on some rows, such as `hidden` and the true `labels`.
A `State` holds, by name, the arrays that a score's `fit` learned and that its `score` reads.
`FittedOnHidden` is the base class of scores that are fitted on the training rows' hidden states
alone, and so ignore `validation`. Here the state has the class means and their shared whitening,
from `pooled_gaussians`, and the background's "mean" and its whitening, "background".

A score's class attributes are its `name` in a config, its `title`, `description` and `unit` of
measurement in reports, and its `order` in tables. Its `revision` is raised when its numbers change,
so that cached results are computed again.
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
        """Fit the classes' Gaussians, which share one covariance, and the background Gaussian.

        `cached_moments` gives the hidden states' means and *scatters*, which are sums of the outer
        products of centred rows. The "overall" ones are of all classes together. Its method
        `whitening` takes a covariance, and returns a record with that whitening as `matrix`.
        """
        moments = cached_moments(train)
        background_whitening = moments.whitening(moments.overall_scatter / len(train.hidden))
        background = {"mean": moments.overall_mean[None], "background": background_whitening.matrix}
        return pooled_gaussians(moments) | background

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        """Return each row's squared distance to the nearest class, less that to the background.

        `squared_distances` gives squared Mahalanobis distances, as rows × means.
        `MahalanobisDistance` gives the first term, from the class means and whitening in `state`.
        """
        to_background = squared_distances(rows.hidden, state["mean"], state["background"])[:, 0]
        to_nearest_class = MahalanobisDistance().score(rows, state)
        # Each float's last bits are rounded away first, since the difference can be small beside
        # their rounding noise.
        return drop_last_bits(to_nearest_class) - drop_last_bits(to_background)
