"""What stands in for the hidden state of a learner that has none: a summary of its input.

It is the features' leading principal components, and the length of what those leave out.
"""

import numpy as np

from fairsure.data.features import FeatureMatrix
from fairsure.uncertainty.base import State

COMPONENTS = 32
MOST_VALUES = 10_000_000  # of the one-hot matrix, in memory at a time


def fit_summary(train: FeatureMatrix) -> State:
    from sklearn.utils.extmath import randomized_svd

    step = 1 + len(train.values) * train.width // MOST_VALUES
    sample = train[::step].dense().astype(float)
    mean = sample.mean(axis=0)
    _, sizes, axes = randomized_svd(sample - mean, min(COMPONENTS, *sample.shape), random_state=0)
    # The gate expects units of about the size of a network's.
    spread = sizes[:1] / np.sqrt(len(sample))
    return {"mean": mean, "axes": axes, "spread": np.where(spread > 0, spread, 1)}


def summarise(state: State, features: FeatureMatrix) -> np.ndarray:
    size, parts = max(1, MOST_VALUES // features.width), []
    for start in range(0, len(features.values), size):
        centred = features[start : start + size].dense() - state["mean"]
        components = centred @ state["axes"].T
        rest = np.linalg.norm(centred - components @ state["axes"], axis=1)
        parts.append(np.column_stack([components, rest]) / state["spread"])
    return np.concatenate(parts).astype(np.float32)
