"""Shares of rows with exact intervals, and the test of a cell against the rest of its class."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from fairsure.metrics.cells import ratio


@dataclass(frozen=True)
class Share:
    """So many `hits` out of so many `rows`; both may be arrays."""

    hits: np.ndarray
    rows: np.ndarray
    design_effect: np.ndarray | float = 1.0  # so many dependent rows say as much as one other

    def __getitem__(self, places: tuple[np.ndarray | int, ...]) -> "Share":
        effects = np.broadcast_to(self.design_effect, self.hits.shape)
        return Share(self.hits[places], self.rows[places], effects[places])

    @property
    def effective(self) -> "Share":
        """The counts of independent rows that would say as much."""
        return Share(self.hits / self.design_effect, self.rows / self.design_effect)

    @property
    def percent(self) -> np.ndarray:
        return 100 * ratio(self.hits, self.rows)

    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Clopper and Pearson's, at 95%, in percent. NaN with no rows."""
        hits, rows = self.effective.hits, self.effective.rows
        percent = np.where(self.rows > 0, 100, np.nan)
        return percent * lower_limit(hits, rows, 0.025), percent * upper_limit(hits, rows, 0.025)


def upper_limit(events: np.ndarray, trials: np.ndarray, tail: float | np.ndarray) -> np.ndarray:
    """Clopper and Pearson's limit: the true rate is higher with at most this chance."""
    return 1 - lower_limit(trials - events, trials, tail)


def lower_limit(events: np.ndarray, trials: np.ndarray, tail: float | np.ndarray) -> np.ndarray:
    return np.where(
        events > 0, betaincinv(np.where(events > 0, events, 1), trials - events + 1, tail), 0
    )


def gap_p_values(rates: list[Share]) -> list[np.ndarray]:
    """By attribute, class and group, the p-value of "this cell is like the rest of its class".

    Fisher's exact test, with Holm's correction over all the cells. NaN where there is no rest.
    """
    from scipy.stats import hypergeom

    raw, tests = [], []
    for counted in (share.effective for share in rates):
        share = Share(np.rint(counted.hits), np.ceil(counted.rows))
        hits, rows = (counts.sum(axis=1, keepdims=True) for counts in (share.hits, share.rows))
        law = (np.maximum(rows, 1), hits, share.rows)
        tail = np.minimum(hypergeom.cdf(share.hits, *law), hypergeom.sf(share.hits - 1, *law))
        tested = (share.rows > 0) & (share.rows < rows)
        raw.append(np.where(tested, np.minimum(2 * tail, 1), np.nan))
        # The two cells of a class with two groups are one test.
        for row in raw[-1]:
            found = row[~np.isnan(row)]
            tests += [found.min()] if len(found) == 2 else list(found)
    ordered = np.sort(tests)
    adjusted = np.minimum(np.maximum.accumulate(ordered * np.arange(len(tests), 0, -1)), 1)
    places = (np.searchsorted(ordered, p * (1 - 1e-9)) for p in raw)  # NaN goes last
    return [np.append(adjusted, np.nan)[place] for place in places]
