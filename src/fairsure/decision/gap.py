"""Tests of whether the error rates of several groups differ by no more than a limit.

A *cell* is the rows of one class in one group. Each cell has so many `events` (wrong automatic
decisions) among so many `trials` (its rows), and its *gap* is how far its rate of events exceeds
the lowest of the other cells'. The last axis of the counts runs over the cells. An axis before it
runs over *steps*, which are settings of the classifier's thresholds. `level` is a significance
level. The cells are not `independent` if one unit, such as a patient, may have rows in several.

`BinomialTest` is the exact test of single rates against their limits. Its `scaled` multiplies the
counts by a ratio of sample sizes. `lower_limit` and `upper_limit` are a rate's Clopper-Pearson
limits at a tail probability. To *certify* a limit is to show that it holds, and a *breach* is the
opposite finding.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, ndtr

from fairsure.decision.binomial import (
    TOO_FEW_TRIALS_PENALTY,
    BinomialTest,
    max_passing_events,
)
from fairsure.decision.sequential import sequential_lower_limit
from fairsure.metrics.shares import lower_limit, upper_limit

# The tail probabilities at which a rate's lower confidence limit is computed. They rise from 0 to
# nearly 1, and lie closest together at the two ends.
TAIL_GRID = np.r_[0, ndtr(np.linspace(-4.5, 4.5, 181))]


class GapTest(BinomialTest):
    """The test of the gaps among the cells of one class, under one way of grouping the rows.

    It inherits the counts `events` and `trials`, which are steps × cells, as is every result.
    `limits` has an entry for each cell, and all are the same: the largest gap that is allowed.
    """

    def rates(self) -> np.ndarray:
        """Return how far each cell's observed rate is above the lowest of all the cells'."""
        cell_rates = super().rates()
        return cell_rates - cell_rates.min(axis=1, keepdims=True)

    def p_values(self) -> np.ndarray:
        """Return each cell's p-value of "its rate exceeds some other's by the limit or more".

        That is the largest p-value against any other cell. Every pair must pass, so this needs no
        correction for their number (an intersection-union test).
        """
        return self._largest_p_values(of_all_cells=True)

    def decisive_p_values(self) -> np.ndarray:
        """Return `p_values`, with 0 for the cells that cannot have the largest."""
        return self._largest_p_values(of_all_cells=False)

    def _largest_p_values(self, of_all_cells: bool) -> np.ndarray:
        """Test cells against those that may be the best served, and keep each one's worst result.

        A pair's p-value rises with the first cell's events and with the second's non-events. So
        only cells at the extremes need comparing, which saves most of the pairs among many cells.
        """
        p_values = np.zeros(self.events.shape)
        for step, (events, trials) in enumerate(zip(self.events, self.trials, strict=True)):
            best_served = _extreme_cells(trials - events, events)
            cells = np.arange(len(events))
            if not of_all_cells:
                cells = _extreme_cells(events, trials - events)
            by_pair = pairwise_p_values(
                events, trials, self.limits[0], self.independent, cells, best_served
            )
            p_values[step, cells] = np.where(cells[:, None] == best_served, 0, by_pair).max(axis=1)
        return p_values

    def breach_p_values(self) -> np.ndarray:
        """Return each cell's p-value of "its rate exceeds no other's by more than the limit".

        A small value shows that the limit is broken. One pair is enough for that, so the smallest
        p-value is multiplied by the number of other cells (Bonferroni), and may exceed 1.
        """
        p_values = np.ones(self.events.shape)
        cells = np.arange(len(self.limits))
        for step, (events, trials) in enumerate(zip(self.events, self.trials, strict=True)):
            # Only a cell that surely has a low rate can show that another's is far higher.
            surely_low = _extreme_cells(trials - events, events)
            # With the limit negated, entry [i, j] tests "rate j − rate i ≤ limit".
            by_pair = pairwise_p_values(
                events, trials, -self.limits[0], self.independent, surely_low, cells
            )
            p_values[step] = np.where(surely_low[:, None] == cells, 1, by_pair).min(axis=0)
        return p_values * (len(cells) - 1)

    def upper_confidence_limits(self, level: float) -> np.ndarray:
        """Return roughly the lowest limit on each cell's gap that these counts would certify."""
        return _estimate_gaps(self.events, self.trials, level, self.independent).upper_limits

    def forecast(self, size_ratio: float, level: float) -> np.ndarray:
        """Estimate by how many standard errors a new sample would pass the test at this level.

        The new sample has `size_ratio` times these trials. `max_passing_events` gives the most
        events with which a binomial test passes, or −1 if a cell is too small to pass even with
        none. Such a cell gets a penalty, in standard errors. The forecast guides which steps to
        test, and no guarantee rests on it.
        """
        expected = self.scaled(size_ratio)
        gaps = _estimate_gaps(expected.events, expected.trials, level, self.independent)
        # The present sample's variance is `size_ratio` times the new one's, and the two add up.
        z_scores = (self.limits - gaps.upper_limits) / np.sqrt(gaps.variances * (1 + size_ratio))
        is_too_small = max_passing_events(expected.trials, self.limits, level) < 0
        return np.where(is_too_small, z_scores - TOO_FEW_TRIALS_PENALTY, z_scores)

    def is_broken(self, weights: np.ndarray, level: float) -> np.ndarray:
        """Mark, as 1 × cells, the gaps that sequential tests show to be above the limit.

        For monitoring, the steps are *windows*: the rows from ever later ones to the end of a file.
        In each, the cells' confidence sequences are compared. The level is divided among the
        windows by their `weights`, and between the two ends of a sequence (Bonferroni).
        """
        lower, upper = self._confidence_sequences(level * weights[:, None] / 2)
        return _largest_differences(lower, upper).max(axis=0, keepdims=True) > self.limits

    def _limiting_trials(self) -> np.ndarray:
        """Give every cell the trials of the smallest, since a gap is known no better than that."""
        return np.broadcast_to(self.trials.min(axis=1, keepdims=True), self.trials.shape)

    def _is_shown_below(self, level: float) -> np.ndarray:
        """Mark the gaps that the cells' confidence sequences show to be within the limit.

        Every pair must pass, so only a pair's two ends share the level.
        """
        lower, upper = self._confidence_sequences(level / 2)
        return _largest_differences(upper, lower) <= self.limits

    def _confidence_sequences(self, tail: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Return lower and upper limits on the rates, each ever wrong with the chance `tail`."""
        lower = sequential_lower_limit(self.events, self.trials, tail)
        return lower, 1 - sequential_lower_limit(self.trials - self.events, self.trials, tail)


def _largest_differences(rates: np.ndarray, other_rates: np.ndarray) -> np.ndarray:
    """Return, for each step and cell i, the largest rates[i] − other_rates[j] over cells j ≠ i."""
    lowest, second_lowest = np.split(np.sort(other_rates, axis=1)[:, :2], 2, axis=1)
    return rates - np.where(other_rates == lowest, second_lowest, lowest)


def _extreme_cells(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """Return the positions of the cells that at most one other beats in both of these counts.

    One cell beats another if it has at least its `high` count and at most its `low` count, with
    ties going by position. A cell that is beaten once is kept, as the stand-in for the cell that
    beats it, which is not compared with itself.
    """
    order = np.lexsort([low, -high])  # Each cell can be beaten only by those before it.
    sorted_low = low[order]
    times_beaten = np.tril(sorted_low <= sorted_low[:, None], k=-1).sum(axis=1)
    return order[times_beaten < 2]


def pairwise_p_values(
    events: np.ndarray,
    trials: np.ndarray,
    limit: float,
    independent: bool,
    cells_i: np.ndarray | slice = slice(None),
    cells_j: np.ndarray | slice = slice(None),
) -> np.ndarray:
    """Return the p-values of "rate i − rate j ≥ limit", with cells i and j on the last two axes.

    `cells_i` and `cells_j` select the cells to compare, which by default are all.

    Cell i gets an exact binomial test against cell j's Clopper-Pearson lower limit plus `limit`.

    - For independent cells, that p-value is averaged over the tail probability of the lower limit.
      This is the melded test of Fay, Proschan and Brittain (2015), whose level has been shown by
      calculation and is not proved in general. The p-value falls as the tail probability rises, so
      summing it at the left end of each grid interval rounds the integral up.
    - Otherwise the result is the least level at which two exact limits, at half that level each,
      are within `limit` of each other. By the union bound that is valid under any dependence.
    """
    events_j, trials_j = events[..., None, cells_j, None], trials[..., None, cells_j, None]
    lower_limits_j = lower_limit(events_j, trials_j, TAIL_GRID)
    null_rates_i = (lower_limits_j + limit).clip(0, 1)
    events_i, trials_i = events[..., cells_i, None, None], trials[..., cells_i, None, None]
    p_values_by_tail = bdtr(events_i, trials_i, null_rates_i)
    if independent:
        return p_values_by_tail @ np.diff(TAIL_GRID, append=1)
    return np.minimum(2 * np.maximum(TAIL_GRID, p_values_by_tail).min(axis=-1), 1)


class _GapEstimates(NamedTuple):
    """An approximate upper confidence limit on each cell's gap, and the gap's variance."""

    upper_limits: np.ndarray
    variances: np.ndarray


def _estimate_gaps(
    events: np.ndarray, trials: np.ndarray, level: float, independent: bool
) -> _GapEstimates:
    """Compare each cell with its reference: the other cell with the lowest lower confidence limit.

    The margins of the two cells' Clopper-Pearson limits are squared and added if the cells are
    independent, as in Newcombe's interval. Otherwise each has half the level, and they are simply
    added. This approximates the limit at which `pairwise_p_values` would pass.
    """
    tail = level if independent else level / 2
    rates = events / np.maximum(trials, 1)
    lower_limits = lower_limit(events, trials, tail)
    upper_limits = upper_limit(events, trials, tail)
    lowest, second_lowest = np.split(np.argsort(lower_limits, axis=-1)[..., :2], 2, axis=-1)
    references = np.where(np.arange(events.shape[-1]) == lowest, second_lowest, lowest)

    def at_reference(values: np.ndarray) -> np.ndarray:
        """Replace each cell's value by that of its reference cell."""
        return np.take_along_axis(values, references, axis=-1)

    margins = upper_limits - rates, at_reference(rates - lower_limits)
    gap_margins = np.hypot(*margins) if independent else np.add(*margins)
    gaps = rates - at_reference(rates)
    # Half an event is added, so that a cell with no events still has some variance.
    smoothed_rates = (events + 0.5) / (trials + 1)
    variances = smoothed_rates * (1 - smoothed_rates) / (trials + 1)
    return _GapEstimates(
        upper_limits=gaps + gap_margins, variances=variances + at_reference(variances)
    )
