"""Divide a file's rows into periods of time, and find when a rate of errors or review rose.

A *period* is a run of consecutive rows, and a *window* is the rows from some row to the end of the
file. A `Tally` has the `events` and `trials` of some rates, such as the wrong decisions among one
group's rows. Its arrays are periods × rates here, or windows × rates.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from fairsure.decision.sequential import Windows
from fairsure.decision.tally import Tally

N_EQUAL_PERIODS = 200
CHANGE_LEVEL = 0.01  # the significance level of the test for a change, shared among the rates
# Trying every period as the start of a change costs about as much as so many separate tests.
EFFECTIVE_TRIES = 10
# The starts whose log-likelihood is within this of the best make a 95% confidence set for the true
# one (Siegmund 1988).
LOG_LIKELIHOOD_MARGIN = 3.7
# A column is sorted if this share of its changes from one row to the next go the same way.
MIN_SORTED_STEP_SHARE = 0.9
# A column of a few values is in blocks if it changes this seldom, as a share of a shuffled one's.
MAX_SHARE_OF_RANDOM_STEPS = 0.05
MIN_STEPS_TO_JUDGE = 50


class Change(NamedTuple):
    """When a rate rose, as positions among the rows."""

    likeliest_row: int
    latest_row: int  # It had begun by this row, with about 95% confidence.


@dataclass(frozen=True)
class Timeline:
    """The periods and windows of a file. Rows that are in no order of time are all one period."""

    n_rows: int
    is_in_time_order: bool

    @cached_property
    def windows(self) -> Windows:
        """The windows in which the rates are tested."""
        return Windows.ending_at(self.n_rows) if self.is_in_time_order else Windows.whole_file()

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each period. Periods are equal, but are cut where a window starts."""
        n_periods = N_EQUAL_PERIODS if self.is_in_time_order else 1
        equal_starts = np.arange(n_periods) * self.n_rows // n_periods
        return np.union1d(equal_starts, self.windows.starts)

    @cached_property
    def period_of_row(self) -> np.ndarray:
        """The number of each row's period, from 0."""
        return np.repeat(np.arange(len(self.starts)), np.diff(self.starts, append=self.n_rows))

    def by_window(self, by_period: Tally) -> Tally:
        """Add up a tally of the periods into one of the windows."""
        first_periods = np.searchsorted(self.starts, self.windows.starts)
        return replace(
            by_period,
            events=_sums_from(by_period.events)[first_periods],
            trials=_sums_from(by_period.trials)[first_periods],
        )

    def find_change(self, tallies: Sequence[Tally]) -> Change | None:
        """Find the latest significant rise in any of these rates, which are tallied by period.

        This is binary segmentation. A likelihood-ratio test compares each rate before and after
        every possible start. If some rates rose, the search is repeated on the rows since then.
        """
        events = np.hstack([tally.events for tally in tallies])
        trials = np.hstack([tally.trials for tally in tallies])
        threshold = np.log(EFFECTIVE_TRIES * events.shape[1] / CHANGE_LEVEL)
        change, first_period = None, 0
        while True:
            log_ratios = _log_likelihood_ratios(events[first_period:], trials[first_period:])
            has_risen = log_ratios.max(axis=0) >= threshold
            if not has_risen.any():
                return change
            evidence = log_ratios[:, has_risen].sum(axis=1)  # by the period that starts the change
            plausible = np.flatnonzero(evidence >= evidence.max() - LOG_LIKELIHOOD_MARGIN)
            likeliest_row = int(self.starts[first_period + evidence.argmax()])
            first_period += int(plausible[-1])
            change = Change(likeliest_row=likeliest_row, latest_row=int(self.starts[first_period]))


def _sums_from(counts: np.ndarray) -> np.ndarray:
    """Return, for each period, the sum of its counts and those of all later periods."""
    return counts[::-1].cumsum(axis=0)[::-1]


def _log_likelihood_ratios(events: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Compare "the rate rose at this period" with "it never changed", as periods × rates.

    The result is the log of the binomial likelihood ratio, and 0 where the rate did not rise.
    """
    events_after, trials_after = _sums_from(events), _sums_from(trials)
    events_before, trials_before = events_after[0] - events_after, trials_after[0] - trials_after
    after = _best_log_likelihood(events_after, trials_after)
    log_ratios = _best_log_likelihood(events_before, trials_before) + after - after[0]
    return np.where(events_after * trials_before > events_before * trials_after, log_ratios, 0)


def _best_log_likelihood(events: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Return the log-likelihood of independent trials at their observed rate of events."""
    non_events = trials - events
    return xlogy(events, events) + xlogy(non_events, non_events) - xlogy(trials, trials)


def find_sorted_column(columns: Iterable[tuple[str, np.ndarray]]) -> str | None:
    """Name the first of these numeric columns that the rows seem to be sorted by, if there is one.

    The order of such a file says nothing about time. A column counts as sorted if its values nearly
    always move one way, or if equal values stand together in a few long blocks.
    """
    for name, values in columns:
        values = values[np.isfinite(values)]
        steps = np.diff(values)
        n_steps = np.count_nonzero(steps)
        n_rises = np.count_nonzero(steps > 0)
        is_monotone = max(n_rises, n_steps - n_rises) >= MIN_SORTED_STEP_SHARE * n_steps
        if is_monotone and n_steps >= MIN_STEPS_TO_JUDGE:
            return name
        if n_steps < MAX_SHARE_OF_RANDOM_STEPS * len(values):
            shares = np.unique(values, return_counts=True)[1] / len(values)
            steps_if_shuffled = len(values) * (1 - np.sum(shares**2))
            is_in_blocks = n_steps < MAX_SHARE_OF_RANDOM_STEPS * steps_if_shuffled
            if is_in_blocks and steps_if_shuffled >= MIN_STEPS_TO_JUDGE:
                return name
    return None
