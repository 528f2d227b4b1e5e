"""This module has what the uncertainty scores that fit Gaussians to hidden states have in common.

`hidden` holds the activations of a network's last hidden layer, as rows × units, where a *unit* is
one neuron. A *scatter* matrix is the sum of the outer products of centred rows, so it is a
covariance before division by the number of rows. The fits allow a singular one, at any scale.

`Outputs` holds what a model computed on some rows, such as `hidden`, and may have their true
`labels`. A `Score` turns outputs into one uncertainty for each row. Its `fit` takes those of the
training and validation rows, and returns a `State`, a dictionary of fitted arrays, which its
`score` then reads. It `fits_on` the splits that it names.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fairsure.uncertainty.base import Outputs, Score, State

RIDGE_SHARE = 1e-8  # this share of each unit's variance is added to a covariance's diagonal
# A unit holds only rounding noise if its standard deviation is below this share of the largest one.
NEGLIGIBLE_STD_SHARE = 1e-13
ROWS_AT_ONCE = 8192


def _float64_chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the rows in float64, a chunk at a time to save memory. No rows give one empty chunk."""
    for start in range(0, max(len(rows), 1), ROWS_AT_ONCE):
        yield rows[start : start + ROWS_AT_ONCE].astype(np.float64)


class Whitening(NamedTuple):
    """A linear map that turns a covariance into the identity."""

    matrix: np.ndarray  # units × units, to be applied as `rows @ matrix`
    log_determinant: float  # of the covariance


class Moments:
    """The mean and scatter of the hidden states, within each class and over all rows."""

    def __init__(self, hidden: np.ndarray, labels: np.ndarray) -> None:
        """Compute the moments of each class that occurs in `labels`, and then combine them."""
        sizes, means, scatters = [], [], []
        for label in np.unique(labels):
            rows = hidden[labels == label]
            mean = rows.mean(axis=0, dtype=np.float64)
            centred_chunks = (chunk - mean for chunk in _float64_chunks(rows))
            sizes.append(len(rows))
            means.append(mean)
            scatters.append(sum(chunk.T @ chunk for chunk in centred_chunks))
        self.class_sizes = np.array(sizes)
        self.class_means = np.array(means)  # classes × units
        self.class_scatters = np.array(scatters)  # classes × units × units
        self.overall_mean = np.average(self.class_means, axis=0, weights=self.class_sizes)
        mean_offsets = self.class_means - self.overall_mean
        between_class_scatter = (mean_offsets.T * self.class_sizes) @ mean_offsets
        self.overall_scatter = self.class_scatters.sum(axis=0) + between_class_scatter
        self.unit_scales = self._compute_unit_scales(hidden)

    def _compute_unit_scales(self, hidden: np.ndarray) -> np.ndarray:
        """Return each unit's standard deviation, with a positive substitute for a constant unit.

        A unit that varies only by rounding noise counts as constant, since dividing by its standard
        deviation would magnify that noise.
        """
        stds = np.sqrt(np.diag(self.overall_scatter) / len(hidden))
        mean_magnitudes = abs(self.overall_mean)
        relative_precision = max(1e-12, 2 * np.finfo(np.result_type(hidden, np.float32)).eps)
        noise_levels = np.maximum(
            relative_precision * mean_magnitudes, NEGLIGIBLE_STD_SHARE * stds.max()
        )
        is_varying = stds > noise_levels
        if is_varying.any():
            substitute = stds[is_varying].mean()
        elif mean_magnitudes.any():
            substitute = mean_magnitudes.max()
        else:
            substitute = 1.0
        return np.where(is_varying, stds, substitute)

    @cached_property
    def pooled_whitening(self) -> np.ndarray:
        """The matrix that whitens the pooled within-class covariance."""
        return self.whitening(self.class_scatters.sum(axis=0) / self.class_sizes.sum()).matrix

    def whitening(self, covariance: np.ndarray, noise: float = 0.0) -> Whitening:
        """Return the whitening of a covariance, after adding a ridge that makes it invertible.

        The units are standardised first, so that their scales do not matter. `noise` is a standard
        deviation that is added in every direction. It is part of each unit's scale, since a matrix
        with one huge entry would lose all its other eigenvalues to rounding.
        """
        scales = np.hypot(self.unit_scales, noise)
        with_noise = covariance + noise**2 * np.eye(len(scales))
        eigenvalues, eigenvectors = np.linalg.eigh(with_noise / np.outer(scales, scales))
        eigenvalues = eigenvalues.clip(0) + RIDGE_SHARE
        return Whitening(
            matrix=eigenvectors / np.sqrt(eigenvalues) / scales[:, None],
            log_determinant=float(np.log(eigenvalues).sum() + 2 * np.log(scales).sum()),
        )


_moments_cache: WeakKeyDictionary[Outputs, Moments] = WeakKeyDictionary()


def cached_moments(train: Outputs) -> Moments:
    """Return the moments of the training rows, computed once for all the scores that need them."""
    if train not in _moments_cache:
        _moments_cache[train] = Moments(train.hidden, train.labels)
    return _moments_cache[train]


def squared_distances(hidden: np.ndarray, means: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    """Return the squared Mahalanobis distance from each row to each mean, as rows × means.

    All the means share one covariance, and `whitening` is the matrix that whitens it.
    """
    origin = means[0]  # a nearby origin keeps a large offset from costing precision
    whitened_means = (means - origin) @ whitening
    chunk_distances = []
    for chunk in _float64_chunks(hidden):
        whitened_rows = (chunk - origin) @ whitening
        columns = [np.square(whitened_rows - mean).sum(axis=1) for mean in whitened_means]
        chunk_distances.append(np.stack(columns, axis=1))
    return np.concatenate(chunk_distances)


class FittedOnHidden(Score):
    """The base class of the scores that are fitted on the hidden states of the training rows."""

    fits_on = ("train",)

    def reads(self) -> set[str]:
        """Return the names of the fields of `Outputs` that the score needs."""
        return {"hidden"}


class Estimator:
    """The base class that gives a `FittedOnHidden` score the interface of scikit-learn.

    It does not inherit from scikit-learn, so that the scores can be imported without that library.
    """

    _score: FittedOnHidden  # a subclass sets this to the score that it wraps

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, of which there are none. scikit-learn's `clone` calls this."""
        return {}

    def set_params(self, **params: Any) -> Self:
        """Refuse any parameter, since the estimator has none."""
        if params:
            raise ValueError(f"{self!r} has no parameters.")
        return self

    def __sklearn_tags__(self) -> Any:
        """Tell scikit-learn that this is no classifier or regressor, but `fit` needs labels."""
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=True))

    def __sklearn_is_fitted__(self) -> bool:
        """Return whether `fit` has been called."""
        return hasattr(self, "_state")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def fit(self, hidden: ArrayLike, labels: Iterable[Any]) -> Self:
        """Fit the score on training rows, and return the estimator.

        Args:
            hidden: The rows' hidden states, as rows × units.
            labels: Each row's true class, of any type.
        """
        rows = _to_finite_matrix(hidden)
        label_codes = pd.factorize(pd.Series(list(labels), dtype=object))[0]  # −1 if missing
        if not 0 < len(rows) == len(label_codes) or (label_codes < 0).any():
            raise ValueError("Every row of hidden needs a label.")
        self._width = rows.shape[1]
        train = Outputs(hidden=rows, labels=label_codes)
        self._state: State = self._score.fit(train, validation=Outputs())
        return self

    def score(self, hidden: ArrayLike, labels: object = None) -> np.ndarray:
        """Return one number for each row. Higher means less certain.

        Args:
            hidden: The rows' hidden states, as rows × units.
            labels: This is ignored. A scikit-learn pipeline passes it.
        """
        if not self.__sklearn_is_fitted__():
            raise ValueError("Call fit before score.")
        rows = _to_finite_matrix(hidden)
        if rows.shape[1] != self._width:
            raise ValueError(
                f"hidden has {rows.shape[1]} columns, but must have {self._width}, as in fit."
            )
        return self._score.score(Outputs(hidden=rows), self._state)


def _to_finite_matrix(hidden: ArrayLike) -> np.ndarray:
    """Convert hidden states to an array of rows × units, and refuse NaN or infinity."""
    rows = np.asarray(hidden)
    if rows.dtype == object:  # such as a pandas column that holds a vector in each row
        rows = np.array(rows.tolist(), dtype=np.float64)
    if rows.ndim != 2 or not np.isfinite(rows).all():
        raise ValueError("hidden must be two-dimensional (rows × features), with finite values.")
    return rows
