"""This module summarises each row's features, for classifiers that have no hidden state.

Some uncertainty scores, and the check for rows that are unlike the training rows (out of
distribution), read a network's hidden state, which is the input of its last layer. For other
classifiers they read this *summary*: the row's leading principal components, and the length of what
those leave out. A `FeatureMatrix` holds some rows' features. Its `values` have a row for each, and
its `dense()` is a matrix of `width` columns, with categories one-hot. A `State` is a dict of named
arrays.
"""

import numpy as np

from fairsure.data.features import FeatureMatrix
from fairsure.uncertainty.base import State

MAX_COMPONENTS = 32
MAX_DENSE_VALUES = 10_000_000  # about this many values of the one-hot matrix are held at a time


def fit_summary(train: FeatureMatrix) -> State:
    """Fit a principal component analysis, on evenly spaced training rows if there are too many.

    The result has the features' "mean", the principal "axes" (components × features), and as
    "spread" the standard deviation along the first axis, or 1 if that is 0.
    """
    from sklearn.utils.extmath import randomized_svd

    row_stride = 1 + len(train.values) * train.width // MAX_DENSE_VALUES
    sample = train[::row_stride].dense().astype(float)
    mean = sample.mean(axis=0)
    n_components = min(MAX_COMPONENTS, *sample.shape)
    _, singular_values, axes = randomized_svd(sample - mean, n_components, random_state=0)
    spread = singular_values[:1] / np.sqrt(len(sample))
    return {"mean": mean, "axes": axes, "spread": np.where(spread > 0, spread, 1)}


def summarise_features(state: State, features: FeatureMatrix) -> np.ndarray:
    """Return each row's summary, as rows × (components + 1), from the arrays of `fit_summary`.

    It is divided by the spread, because the out-of-distribution check expects values of about the
    size of a network's activations.
    """
    rows_per_chunk = max(1, MAX_DENSE_VALUES // features.width)
    summaries = []
    for start in range(0, len(features.values), rows_per_chunk):
        centred = features[start : start + rows_per_chunk].dense() - state["mean"]
        components = centred @ state["axes"].T
        residual_length = np.linalg.norm(centred - components @ state["axes"], axis=1)
        summaries.append(np.column_stack([components, residual_length]) / state["spread"])
    return np.concatenate(summaries).astype(np.float32)
