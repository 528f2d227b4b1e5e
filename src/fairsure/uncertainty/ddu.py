"""Deep deterministic uncertainty (DDU) scores a row by how low the density of its hidden state is.

The density is the sum of one Gaussian for each class, fitted to the hidden states (`hidden`, as
rows × hidden units) of the training rows. A *whitening* is a matrix that turns a covariance into
the identity, so that Euclidean distances after it are Mahalanobis distances.

`Outputs` is a record of a classifier's arrays on some rows, such as `hidden` and the true `labels`.
A `State` holds, by name, the arrays that a score's `fit` learned and that its `score` reads.
`FittedOnHidden` is the base class of scores that are fitted on the training rows' hidden states
alone, and so ignore `validation`. `Estimator` wraps such a score in scikit-learn's interface.

A score's class attributes are its `name` in a config, its `title`, `description` and `unit` of
measurement in reports, and its `order` in tables. Its `revision` is raised when its numbers change,
so that cached results are computed again.
"""

import numpy as np

from fairsure.uncertainty.base import Outputs, State
from fairsure.uncertainty.gaussians import (
    Estimator,
    FittedOnHidden,
    cached_moments,
    squared_distances,
)
from fairsure.uncertainty.probabilities import log_sum_exp


def class_gaussians(train: Outputs, noise: float = 0.0) -> State:
    """Fit a Gaussian to each class, and return their means, whitenings and log-determinants.

    Each covariance is widened by noise of the standard deviation `noise` in every direction.
    `cached_moments` gives each class's size, mean and *scatter*, which is the sum of the outer
    products of its centred rows. Its method `whitening` widens a covariance, and returns the
    whitening `matrix` with the `log_determinant` of the widened covariance.
    """
    moments = cached_moments(train)
    degrees_of_freedom = np.maximum(moments.class_sizes - 1, 1)
    covariances = moments.class_scatters / degrees_of_freedom[:, None, None]
    whitenings = [moments.whitening(covariance, noise) for covariance in covariances]
    return {
        "means": moments.class_means,
        "whitenings": np.array([whitening.matrix for whitening in whitenings]),
        "log_determinants": np.array([whitening.log_determinant for whitening in whitenings]),
    }


class DeepDeterministicUncertainty(FittedOnHidden):
    """The DDU score, as a class that users can choose by its `name`."""

    name = "ddu"
    title = "DDU"
    description = "Deep deterministic uncertainty"
    unit = "minus log density"
    order = 5
    revision = 2

    def fit(self, train: Outputs, validation: Outputs) -> State:
        """Fit a Gaussian to the hidden states of each class's training rows."""
        return class_gaussians(train)

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        """Return minus the log of each row's summed class densities, with no class priors.

        `squared_distances` gives squared Mahalanobis distances, as rows × means.
        """
        squared_mahalanobis = np.hstack(  # rows × classes
            [
                squared_distances(rows.hidden, mean[None], whitening)
                for mean, whitening in zip(state["means"], state["whitenings"], strict=True)
            ]
        )
        normalising_terms = state["log_determinants"] + rows.hidden.shape[1] * np.log(2 * np.pi)
        log_densities = -(squared_mahalanobis + normalising_terms) / 2
        return -log_sum_exp(log_densities)


class DDU(Estimator):
    """Deep deterministic uncertainty, as a scikit-learn estimator.

    A row's score is minus the log of its summed class densities, each a Gaussian with its own
    covariance. There are no parameters. `fit` takes hidden states and labels, and `score` takes
    other hidden states.

    Example:
        >>> near, far = DDU().fit([[0], [1], [8], [9]], "aabb").score([[1], [5]])
        >>> bool(near < far)
        True
    """

    _score = DeepDeterministicUncertainty()  # what `Estimator` fits and applies
