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
    log_mixture_martingale,
    max_passing_events,
    name_states,
)
from fairsure.metrics.shares import lower_limit, upper_limit

# The tail probabilities at which a rate's lower confidence limit is computed. They rise from 0 to
# nearly 1, and lie closest together at the two ends.
TAIL_GRID = np.r_[0, ndtr(np.linspace(-4.5, 4.5, 181))]
# The rates at which a confidence sequence can end, shaped to broadcast against steps × cells.
RATE_GRID = np.linspace(0.001, 0.999, 999)[:, None, None]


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
        by_pair = pairwise_p_values(self.events, self.trials, self.limits[0], self.independent)
        is_same_cell = np.eye(len(self.limits))
        return np.where(is_same_cell, 0, by_pair).max(axis=2)

    def breach_p_values(self) -> np.ndarray:
        """Return each cell's p-value of "its rate exceeds no other's by more than the limit".

        A small value shows that the limit is broken. One pair is enough for that, so the smallest
        p-value is multiplied by the number of other cells (Bonferroni), and may exceed 1.
        """
        # With the limit negated, entry [step, i, j] tests "rate j − rate i ≤ limit".
        by_pair = pairwise_p_values(self.events, self.trials, -self.limits[0], self.independent)
        n_cells = len(self.limits)
        return np.where(np.eye(n_cells), 1, by_pair).min(axis=1) * (n_cells - 1)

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

    def states(self, level: float, bounds: int) -> np.ndarray:
        """Say whether each cell's limit is "broken", "holds" or has "too few rows" to tell.

        The rates' confidence sequences are compared, so this may be repeated as rows arrive.
        `bounds` is the number of limits that are monitored in all. Any one "broken" raises an
        alarm, so for that the level is shared among them and the two ends of each (Bonferroni).
        An all-clear needs every pair to pass, so for that only a pair's two ends share the level.
        """
        non_events = self.trials - self.events
        alarm_tail = level / bounds / 2
        gaps_at_least = _largest_differences(
            self._lower_sequence_end(self.events, alarm_tail),
            1 - self._lower_sequence_end(non_events, alarm_tail),
        )
        gaps_at_most = _largest_differences(
            1 - self._lower_sequence_end(non_events, level / 2),
            self._lower_sequence_end(self.events, level / 2),
        )
        # This turns the two masks into the three strings.
        return name_states(is_broken=gaps_at_least > self.limits, holds=gaps_at_most <= self.limits)

    def _lower_sequence_end(self, events: np.ndarray, tail: float) -> np.ndarray:
        """Return the lower end of a confidence sequence for each cell's rate of these events.

        That is the highest rate on the grid that is rejected as too low by Robbins's mixture
        martingale, a likelihood ratio that is averaged over the higher rates. By Ville's
        inequality, the chance that it ever exceeds the true rate is at most `tail`.
        """
        # The martingale averages over the rates above the tested one. The added term makes that
        # one uniform prior on [0, 1] for every tested rate, so that whenever a rate is rejected,
        # all lower ones are too.
        log_ratios = log_mixture_martingale(events, self.trials, RATE_GRID) + np.log(1 - RATE_GRID)
        return np.where(log_ratios >= -np.log(tail), RATE_GRID, 0).max(axis=0)


def _largest_differences(rates: np.ndarray, other_rates: np.ndarray) -> np.ndarray:
    """Return, for each step and cell i, the largest rates[i] − other_rates[j] over cells j ≠ i."""
    differences = rates[:, :, None] - other_rates[:, None]
    is_same_cell = np.eye(rates.shape[1])
    return np.where(is_same_cell, -1, differences).max(axis=2)


def pairwise_p_values(
    events: np.ndarray, trials: np.ndarray, limit: float, independent: bool
) -> np.ndarray:
    """Return the p-values of "rate i − rate j ≥ limit", with cells i and j on the last two axes.

    Cell i gets an exact binomial test against cell j's Clopper-Pearson lower limit plus `limit`.

    - For independent cells, that p-value is averaged over the tail probability of the lower limit.
      This is the melded test of Fay, Proschan and Brittain (2015), whose level has been shown by
      calculation and is not proved in general. The p-value falls as the tail probability rises, so
      summing it at the left end of each grid interval rounds the integral up.
    - Otherwise the result is the least level at which two exact limits, at half that level each,
      are within `limit` of each other. By the union bound that is valid under any dependence.
    """
    lower_limits_j = lower_limit(events[..., None], trials[..., None], TAIL_GRID)[..., None, :, :]
    null_rates_i = (lower_limits_j + limit).clip(0, 1)
    p_values_by_tail = bdtr(events[..., None, None], trials[..., None, None], null_rates_i)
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
