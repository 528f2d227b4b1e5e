"""How much the headline metrics would move on another test set of the same size."""

import numpy as np

from fairsure.cells import Cells, ratio
from fairsure.metrics.parity import dto, fairness_of
from fairsure.metrics.selective import sorted_ties

# Large test sets get fewer draws, which keeps the time in bounds where intervals are narrow anyway.
ROW_DRAWS, FEWEST_DRAWS = 10_000_000, 100


def resample(
    cells: Cells, errors: np.ndarray, scores: dict[str, np.ndarray], draws: int
) -> dict[tuple[str, str | None], np.ndarray]:
    """Each (metric, score) on every draw. Test sets of one size draw the same rows."""
    n = len(errors)
    rng = np.random.default_rng(0)
    harmonic = np.r_[0, np.cumsum(1 / np.arange(1, n + 1))]
    areas = {name: _Area(errors, uncertainty, harmonic) for name, uncertainty in scores.items()}
    outcomes = 2 * cells.index + errors
    samples: dict[tuple[str, str | None], list[float]] = {}
    for _ in range(min(draws, max(ROW_DRAWS // n, FEWEST_DRAWS))):
        counts = np.bincount(rng.integers(n, size=n), minlength=n).astype(np.uint8)
        table = np.bincount(outcomes, counts, 2 * cells.sizes.size).reshape(*cells.sizes.shape, 2)
        accuracy = 100 * table[..., 0].sum() / n
        fairness = fairness_of(ratio(table[..., 0], table.sum(axis=-1)))
        values: dict[tuple[str, str | None], float] = {
            ("accuracy", None): accuracy,
            ("fairness", None): fairness,
            ("dto", None): dto(accuracy, fairness),
        }
        for name, area in areas.items():
            values["rc_auc", name] = area(counts)
            values["aurc", name] = values["rc_auc", name] / n
        for key, value in values.items():
            samples.setdefault(key, []).append(value)
    return {key: np.array(values) for key, values in samples.items()}


class _Area:
    """RC-AUC when each row counts a given number of times, with no new sort.

    An error at place k adds 1/k + … + 1/n; in a tie it adds the mean of that over the tie.
    """

    def __init__(self, errors: np.ndarray, uncertainty: np.ndarray, harmonic: np.ndarray) -> None:
        order, edges = sorted_ties(uncertainty)
        self.order = order.astype(np.int32)
        places = np.flatnonzero(errors[order])
        self.wrong = order[places]
        tie = np.searchsorted(edges, places, "right")
        self.start, self.end = edges[tie - 1], edges[tie]
        self.tails = np.r_[0, np.cumsum(harmonic[-1] - harmonic[:-1])]

    def __call__(self, counts: np.ndarray) -> float:
        before = np.zeros(len(counts) + 1, np.int32)
        np.cumsum(counts.take(self.order), dtype=np.int32, out=before[1:])
        start, end = before[self.start], before[self.end]
        shares = (self.tails[end] - self.tails[start]) / np.maximum(end - start, 1)
        return float(shares @ counts[self.wrong])


def interval(value: float, sample: np.ndarray) -> tuple[float, float]:
    """The 95% percentile interval, widened where need be to hold the estimate itself.

    Resampling adds noise to every TPR, which fairness counts as unfairness, so near 100 all the
    draws can lie below the estimate.
    """
    sample = sample[np.isfinite(sample)]
    if not len(sample):
        return np.nan, np.nan
    low, high = np.percentile(sample, [2.5, 97.5])
    return float(min(low, value)), float(max(high, value))
