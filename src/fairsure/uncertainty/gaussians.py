"""Class-conditional Gaussians that survive a singular covariance at any scale."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fairsure.uncertainty.base import Outputs, Score, State

RIDGE = 1e-8  # of each feature's variance
# A unit holds only rounding noise if its spread is below this share of the widest unit's spread.
NEGLIGIBLE_SPREAD = 1e-13
CHUNK = 8192


def chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    """The rows in float64, a few at a time, so that memory does not grow with them."""
    for start in range(0, max(len(rows), 1), CHUNK):
        yield rows[start : start + CHUNK].astype(np.float64)


class Moments:
    """The size, mean and scatter matrix of each class, and the scatter of all rows."""

    def __init__(self, hidden: np.ndarray, labels: np.ndarray) -> None:
        sizes, means, scatters = [], [], []
        for label in np.unique(labels):
            rows = hidden[labels == label]
            mean = rows.mean(axis=0, dtype=np.float64)
            centred = (chunk - mean for chunk in chunks(rows))
            sizes.append(len(rows))
            means.append(mean)
            scatters.append(sum(chunk.T @ chunk for chunk in centred))
        self.sizes, self.means, self.scatters = map(np.array, (sizes, means, scatters))
        self.mean = np.average(self.means, axis=0, weights=self.sizes)
        between = self.means - self.mean
        self.scatter = self.scatters.sum(axis=0) + (between.T * self.sizes) @ between
        spread = np.sqrt(np.diag(self.scatter) / len(hidden))
        precision = max(1e-12, 2 * np.finfo(np.result_type(hidden, np.float32)).eps)
        varies = spread > np.maximum(precision * abs(self.mean), NEGLIGIBLE_SPREAD * spread.max())
        fallback = spread[varies].mean() if varies.any() else abs(self.mean).max() or 1.0
        self.scale = np.where(varies, spread, fallback)

    @cached_property
    def pooled_whitening(self) -> np.ndarray:
        return self.whitening(self.scatters.sum(axis=0) / self.sizes.sum())[0]

    def whitening(self, covariance: np.ndarray, noise: float = 0.0) -> tuple[np.ndarray, float]:
        """A matrix that makes the regularised covariance the identity, and its log-determinant.

        `noise` is a standard deviation that is added in every direction. It is part of each unit's
        scale, since a matrix with one huge entry would lose all its other eigenvalues to rounding.
        """
        scale = np.hypot(self.scale, noise)
        widened = covariance + noise**2 * np.eye(len(scale))
        variances, axes = np.linalg.eigh(widened / np.outer(scale, scale))
        variances = variances.clip(0) + RIDGE
        log_determinant = np.log(variances).sum() + 2 * np.log(scale).sum()
        return axes / np.sqrt(variances) / scale[:, None], float(log_determinant)


_moments: WeakKeyDictionary[Outputs, Moments] = WeakKeyDictionary()


def moments_of(train: Outputs) -> Moments:
    """Several scores are fitted on the same rows, so these are worked out once."""
    if train not in _moments:
        _moments[train] = Moments(train.hidden, train.labels)
    return _moments[train]


def squared_distances(hidden: np.ndarray, means: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    """Rows × means, under one covariance."""
    centres = (means - means[0]) @ whitening
    whitened = ((chunk - means[0]) @ whitening for chunk in chunks(hidden))
    return np.concatenate(
        [np.stack([np.square(rows - c).sum(axis=1) for c in centres], axis=1) for rows in whitened]
    )


class FittedOnHidden(Score):
    """A score fitted on the hidden states of the training rows."""

    fits_on = ("train",)

    def reads(self) -> set[str]:
        return {"hidden"}


class Estimator:
    """A `FittedOnHidden` score with the interface of scikit-learn."""

    _score: FittedOnHidden

    # Not inherited from scikit-learn, which every job would then have to import.
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {}

    def set_params(self, **params: Any) -> Self:
        if params:
            raise ValueError(f"{self!r} has no parameters.")
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=True))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def fit(self, hidden: ArrayLike, labels: Iterable[Any]) -> Self:
        """Fit on hidden states (rows × units) and their true labels."""
        rows, codes = _matrix(hidden), pd.factorize(pd.Series(list(labels), dtype=object))[0]
        if not 0 < len(rows) == len(codes) or (codes < 0).any():
            raise ValueError("Every row of hidden needs a label.")
        self._width = rows.shape[1]
        self._state: State = self._score.fit(Outputs(hidden=rows, labels=codes), Outputs())
        return self

    def score(self, hidden: ArrayLike, labels: object = None) -> np.ndarray:
        """One value per row; higher means less certain."""
        if not self.__sklearn_is_fitted__():
            raise ValueError("Call fit before score.")
        rows = _matrix(hidden)
        if rows.shape[1] != self._width:
            raise ValueError(f"Fitted on {self._width} units, but given {rows.shape[1]}.")
        return self._score.score(Outputs(hidden=rows), self._state)


def _matrix(hidden: ArrayLike) -> np.ndarray:
    rows = np.asarray(hidden)
    if rows.dtype == object:  # a pandas column of vectors, as read from the cache
        rows = np.array(rows.tolist(), dtype=np.float64)
    if rows.ndim != 2 or not np.isfinite(rows).all():
        raise ValueError("hidden must be rows × units, and finite.")
    return rows
