"""This module has binomial proportions with exact confidence intervals, and a test of their gaps.

A *hit* is a row that a proportion counts, such as a right prediction. Where rows are not
independent, the *design effect* is the factor by which that inflates the proportion's variance. An
*attribute* is one way to group the rows, such as by sex, and a *cell* is the rows of one class in
one group. The *effective* sample size is the number of rows divided by the design effect.
`divide_or_nan` divides, and gives NaN for a denominator of 0.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv, gammaln

from fairsure.metrics.cells import divide_or_nan


@dataclass(frozen=True)
class Estimate:
    """A measured value, or an array of them, with the two ends of its 95% interval."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def __getitem__(self, index: Any) -> "Estimate":
        """Select some of the values by a NumPy index."""
        return Estimate(value=self.value[index], low=self.low[index], high=self.high[index])


@dataclass(frozen=True)
class Share:
    """A proportion, or an array of them, as a number of `hits` out of a number of `rows`."""

    hits: np.ndarray
    rows: np.ndarray
    design_effect: np.ndarray | float = 1.0

    def __getitem__(self, index: tuple[np.ndarray | int, ...]) -> "Share":
        """Select some of the proportions by a NumPy index."""
        effects = np.broadcast_to(self.design_effect, self.hits.shape)
        return Share(hits=self.hits[index], rows=self.rows[index], design_effect=effects[index])

    @property
    def effective(self) -> "Share":
        """The same proportion at its effective sample size, as if its rows were independent."""
        return Share(hits=self.hits / self.design_effect, rows=self.rows / self.design_effect)

    @property
    def percent(self) -> np.ndarray:
        """The proportion in percent, or NaN where there are no rows."""
        return 100 * divide_or_nan(self.hits, self.rows)

    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the 95% Clopper–Pearson interval in percent, or NaN where there are no rows.

        It uses the effective sample size, so that dependent rows give a wider interval.
        """
        hits, rows = self.effective.hits, self.effective.rows
        to_percent = np.where(self.rows > 0, 100, np.nan)
        lower = to_percent * lower_limit(hits, rows, tail=0.025)
        upper = to_percent * upper_limit(hits, rows, tail=0.025)
        return lower, upper

    def estimate(self) -> Estimate:
        """Return the proportion in percent, together with its interval."""
        return Estimate(self.percent, *self.interval())


def upper_limit(events: np.ndarray, trials: np.ndarray, tail: float | np.ndarray) -> np.ndarray:
    """Return the Clopper–Pearson upper limit of a binomial rate, at confidence 1 − `tail`."""
    return 1 - lower_limit(trials - events, trials, tail)


def lower_limit(events: np.ndarray, trials: np.ndarray, tail: float | np.ndarray) -> np.ndarray:
    """Return the Clopper–Pearson lower limit of a binomial rate, at confidence 1 − `tail`.

    It is a quantile of a beta distribution, or 0 where there are no events.
    """
    has_events = events > 0
    beta_quantile = betaincinv(np.where(has_events, events, 1), trials - events + 1, tail)
    return np.where(has_events, beta_quantile, 0)


def gap_p_values(rates: list[Share]) -> list[np.ndarray]:
    """Test each cell's gap, the difference between its rate and that of the rest of its class.

    `rates` and the result have an entry for each attribute, as classes × groups. The p-values are
    from Fisher's exact test, which holds for small counts too. Holm's correction over all cells
    limits the chance of any false finding, however the tests depend on each other. A p-value is
    NaN where the cell, or the rest of its class, has no rows.
    """
    raw_p_values = [_fisher_p_values(share) for share in rates]
    distinct_tests = []
    for attribute_p_values in raw_p_values:
        for class_p_values in attribute_p_values:
            tested = class_p_values[~np.isnan(class_p_values)]
            # The two cells of a class with two groups are one test.
            distinct_tests += [tested.min()] if len(tested) == 2 else list(tested)
    ascending = np.sort(distinct_tests)
    holm_factors = np.arange(len(ascending), 0, -1)
    adjusted = np.minimum(np.maximum.accumulate(ascending * holm_factors), 1)
    # Each cell looks up its test by its raw p-value, allowing for rounding. NaN sorts last.
    adjusted_then_nan = np.append(adjusted, np.nan)
    return [adjusted_then_nan[np.searchsorted(ascending, raw * (1 - 1e-9))] for raw in raw_p_values]


def _fisher_p_values(share: Share) -> np.ndarray:
    """Test each cell against the rest of its class by Fisher's exact test, as classes × groups.

    The test uses the effective counts, as whole numbers. Doubling the smaller tail makes it
    two-sided. The p-value is NaN where the cell, or the rest of its class, has no rows.
    """
    hits, rows = np.rint(share.effective.hits), np.ceil(share.effective.rows)
    class_hits = hits.sum(axis=1, keepdims=True)
    class_rows = rows.sum(axis=1, keepdims=True)
    smaller_tail = smaller_hypergeometric_tail(hits, rows, class_hits, class_rows)
    is_testable = (rows > 0) & (rows < class_rows)
    return np.where(is_testable, np.minimum(2 * smaller_tail, 1), np.nan)


def smaller_hypergeometric_tail(
    hits: np.ndarray, rows: np.ndarray, all_hits: np.ndarray, all_rows: np.ndarray
) -> np.ndarray:
    """Return the lesser of the chances of at most, and of at least, so many hits in these rows.

    The rows are drawn at random from `all_rows`, which have `all_hits`. scipy.stats computes the
    same, but takes longer to import than a small audit takes to measure.
    """
    # This is the 2 × 2 table: the hits and the other rows, among those drawn and among the rest.
    table = np.stack(
        np.broadcast_arrays(hits, rows - hits, all_hits - hits, all_rows - all_hits - rows + hits)
    ).astype(float)
    margins = rows, all_rows - rows, all_hits, all_rows - all_hits
    log_margins = sum(gammaln(margin + 1) for margin in margins) - gammaln(all_rows + 1)
    probability = np.exp(log_margins - gammaln(table + 1).sum(axis=0))
    # One tail is summed, term by term, in the direction that leads away from the expected count.
    is_low = hits * all_rows <= rows * all_hits
    falling = np.where(is_low, table[[0, 3]], table[[1, 2]])
    rising = np.where(is_low, table[[1, 2]], table[[0, 3]])
    term, tail = probability, probability
    while (term > 1e-17 * tail).any():
        rising = rising + 1
        term = term * falling.prod(axis=0) / rising.prod(axis=0)
        falling = falling - 1
        tail = tail + term
    return np.minimum(tail, 1 - tail + probability)
