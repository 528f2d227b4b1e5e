"""The Mahalanobis distance (MD) score says how far a row's hidden state is from every class.

Each class is a Gaussian, fitted to the hidden states (`hidden`, as rows × hidden units) of its
training rows. All classes share the pooled within-class covariance. Its *whitening* is a matrix
that turns it into the identity, so that Euclidean distances after it are Mahalanobis distances.

`Outputs` is a record of a classifier's arrays on some rows, such as `hidden` and the true `labels`.
A `State` holds, by name, the arrays that a score's `fit` learned and that its `score` reads.
`FittedOnHidden` is the base class of scores that are fitted on the training rows' hidden states
alone, and so ignore `validation`. `Estimator` wraps such a score in scikit-learn's interface.
`Moments` has the hidden states' class means and covariances, and `cached_moments` computes them
once for all scores. `squared_distances` gives squared Mahalanobis distances, as rows × means.

A score's class attributes are its `name` in a config, its `title`, `description` and `unit` of
measurement in reports, and its `order` in tables. Its `revision` is raised when its numbers change,
so that cached results are computed again.
"""

import numpy as np

from fairsure.uncertainty.base import Outputs, State
from fairsure.uncertainty.gaussians import (
    Estimator,
    FittedOnHidden,
    Moments,
    cached_moments,
    squared_distances,
)


class MahalanobisDistance(FittedOnHidden):
    """The MD score, as a class that users can choose by its `name`."""

    name = "md"
    title = "MD"
    description = "Mahalanobis distance"
    unit = "squared standard deviations"
    order = 4
    revision = 2

    def fit(self, train: Outputs, validation: Outputs) -> State:
        """Fit the class means and their shared covariance on the training rows."""
        return pooled_gaussians(cached_moments(train))

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        """Return each row's squared Mahalanobis distance to the nearest class mean."""
        return squared_distances(rows.hidden, state["means"], state["whitening"]).min(axis=1)


def pooled_gaussians(moments: Moments) -> State:
    """Return the arrays that MD needs: the class means, and the pooled covariance's whitening."""
    return {"means": moments.class_means, "whitening": moments.pooled_whitening}


class Mahalanobis(Estimator):
    """The Mahalanobis distance score, as a scikit-learn estimator.

    A row's score is its least squared distance to a class mean, under one pooled covariance. There
    are no parameters. `fit` takes hidden states and labels, and `score` takes other hidden states.

    Example:
        >>> near, far = Mahalanobis().fit([[0], [1], [8], [9]], "aabb").score([[1], [5]])
        >>> bool(near < far)
        True
    """

    _score = MahalanobisDistance()  # what `Estimator` fits and applies
