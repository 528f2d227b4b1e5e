"""The k-nearest-neighbour score says how far a row's hidden state is from the training rows'.

`hidden` holds the activations of a network's last hidden layer, as rows × hidden units.

`Outputs` is a record of a classifier's arrays on some rows, such as `hidden` and the true `labels`.
A `State` holds, by name, the arrays that a score's `fit` learned and that its `score` reads.
`FittedOnHidden` is the base class of scores that are fitted on the training rows' hidden states
alone, and so ignore `validation`. Here the state has one array, "reference", with the training rows
that are kept.

A score's class attributes are its `name` in a config, its `title`, `description` and `unit` of
measurement in reports, and its `order` in tables. Its `revision` is raised when its numbers change,
so that cached results are computed again.
"""

import numpy as np

from fairsure.uncertainty.base import Outputs, State
from fairsure.uncertainty.gaussians import FittedOnHidden

ROWS_AT_ONCE = 512
# A smaller squared distance is only the rounding error between a row and its copy, and counts as 0.
MIN_SQUARED_DISTANCE = 1e-12


class NearestNeighbours(FittedOnHidden):
    """An uncertainty score that is the distance to the k-th nearest training row."""

    name = "knn"
    title = "kNN"
    description = "Distance to the k-th nearest training row, with hidden states at unit length"
    unit = "distance at unit length"
    order = 12
    revision = 2

    k: int = 10
    # At most this many training rows are kept, so that the time is linear in the size of the data.
    most_rows: int = 10_000

    def fit(self, train: Outputs, validation: Outputs) -> State:
        """Keep a fixed random sample of the training rows' hidden states, scaled to length 1."""
        sampled_rows = np.random.default_rng(0).permutation(len(train.hidden))[: self.most_rows]
        return {"reference": _normalise_rows(train.hidden[sampled_rows])}

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        """Return each row's Euclidean distance to the k-th nearest of the rows that `fit` kept.

        All rows are scaled to length 1, so a squared distance is 2 − 2 × the cosine similarity.
        """
        reference = state["reference"]
        kth_largest_index = len(reference) - min(self.k, len(reference))
        kth_cosines = []
        for start in range(0, len(rows.hidden), ROWS_AT_ONCE):
            cosines = _normalise_rows(rows.hidden[start : start + ROWS_AT_ONCE]) @ reference.T
            cosines.partition(kth_largest_index)
            kth_cosines.append(cosines[:, kth_largest_index].copy())
        squared_distances = 2 - 2 * np.concatenate(kth_cosines)
        return np.sqrt(np.where(squared_distances < MIN_SQUARED_DISTANCE, 0, squared_distances))


def _normalise_rows(hidden: np.ndarray) -> np.ndarray:
    """Scale each row to a Euclidean length of 1, in float64. A row of zeros stays as it is."""
    vectors = hidden.astype(np.float64)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-300)
