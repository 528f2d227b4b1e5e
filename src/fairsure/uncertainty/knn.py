import numpy as np

from fairsure.uncertainty.base import Outputs, State
from fairsure.uncertainty.gaussians import FittedOnHidden

ROWS_AT_ONCE = 512
NOISE = 1e-12  # a smaller squared distance is that of a row to its own copy


class NearestNeighbours(FittedOnHidden):
    name = "knn"
    title = "kNN"
    description = "Distance to the k-th nearest training row, with hidden states at unit length"
    unit = "distance at unit length"
    order = 12
    revision = 2

    k: int = 10
    # A fixed sample of the training rows keeps the time linear in the size of the data.
    most_rows: int = 10_000

    def fit(self, train: Outputs, validation: Outputs) -> State:
        kept = np.random.default_rng(0).permutation(len(train.hidden))[: self.most_rows]
        return {"reference": _unit(train.hidden[kept])}

    def score(self, rows: Outputs, state: State) -> np.ndarray:
        reference = state["reference"]
        place = len(reference) - min(self.k, len(reference))
        cosines = []
        for start in range(0, len(rows.hidden), ROWS_AT_ONCE):
            similar = _unit(rows.hidden[start : start + ROWS_AT_ONCE]) @ reference.T
            similar.partition(place)
            cosines.append(similar[:, place].copy())
        squares = 2 - 2 * np.concatenate(cosines)
        return np.sqrt(np.where(squares < NOISE, 0, squares))


def _unit(hidden: np.ndarray) -> np.ndarray:
    wide = hidden.astype(np.float64)
    return wide / np.linalg.norm(wide, axis=1, keepdims=True).clip(1e-300)
