"""How much the headline metrics would move on another test set of the same size."""

from collections import defaultdict

import numpy as np

from fairsure.cells import Cells, ratio
from fairsure.metrics.parity import fairness_of
from fairsure.metrics.selective import sorted_ties

# Large test sets get fewer draws, which keeps the time in bounds where intervals are narrow anyway.
ROW_DRAWS, FEWEST_DRAWS = 10_000_000, 100
ROW_DRAWS_AT_ONCE = 200_000


def resample(
    cells: Cells, errors: np.ndarray, scores: dict[str, np.ndarray], draws: int
) -> dict[tuple[str, str | None], np.ndarray]:
    """Each (metric, score) on every draw. Test sets of one size draw the same rows."""
    n = len(errors)
    rng = np.random.default_rng(0)
    harmonic = np.r_[0, np.cumsum(1 / np.arange(1, n + 1))]
    tails = np.r_[0, np.cumsum(harmonic[-1] - harmonic[:-1])]
    areas = {name: _Area(errors, uncertainty, tails) for name, uncertainty in scores.items()}
    outcomes = 2 * cells.index + errors
    draws, block = min(draws, max(ROW_DRAWS // n, FEWEST_DRAWS)), max(ROW_DRAWS_AT_ONCE // n, 1)
    parts = defaultdict(list)
    for start in range(0, draws, block):
        picks = rng.integers(n, size=(min(block, draws - start), n))
        counts = np.array([np.bincount(rows, minlength=n) for rows in picks], np.uint8)
        for drawn in counts:
            table = np.bincount(outcomes, drawn, 2 * cells.sizes.size)
            right, wrong = table.reshape(*cells.sizes.shape, 2).transpose(2, 0, 1)
            parts["accuracy", ""].append(100 * right.sum() / n)
            parts["fairness", ""].append(fairness_of(ratio(right, right + wrong)))
        for name, area in areas.items():
            parts["rc_auc", name].extend(area(counts))
    samples = {(metric, score or None): np.array(part) for (metric, score), part in parts.items()}
    samples["dto", None] = np.hypot(
        100 - samples["accuracy", None], 100 - samples["fairness", None]
    )
    return samples | {("aurc", name): samples["rc_auc", name] / n for name in scores}


class _Area:
    """RC-AUC when each row counts a given number of times, with no new sort.

    An error at place k adds 1/k + … + 1/n, and `tails` is the running sum of that. In a tie an
    error adds the mean over the tie's places.
    """

    def __init__(self, errors: np.ndarray, uncertainty: np.ndarray, tails: np.ndarray) -> None:
        self.order, edges = sorted_ties(uncertainty)
        places = np.flatnonzero(errors[self.order])
        tie = np.searchsorted(edges, places, "right")
        self.wrong, self.start, self.end = self.order[places], edges[tie - 1], edges[tie]
        self.tails = tails

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        """From draws × rows to a value per draw."""
        before = np.zeros((len(counts), len(self.tails)), np.int32)
        np.cumsum(counts.take(self.order, axis=1), axis=1, dtype=np.int32, out=before[:, 1:])
        start, end = before[:, self.start], before[:, self.end]
        shares = (self.tails[end] - self.tails[start]) / np.maximum(end - start, 1)
        return (shares * counts[:, self.wrong]).sum(axis=1)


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
