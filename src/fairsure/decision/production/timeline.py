"""Divide a file's rows into periods of time, and find when the rows changed.

A *period* is a run of consecutive rows, and a *window* is the rows from some row to the end of the
file. A `Tally` has the `events` and `trials` of some rates, such as the wrong decisions among one
group's rows. Its arrays are periods × rates here, or windows × rates.
"""

from collections.abc import Callable, Sequence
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


class Change(NamedTuple):
    """When the rows changed, as places in the order of time, from 0."""

    likeliest_row: int
    latest_row: int  # It had begun by this row, with about 95% confidence.


@dataclass(frozen=True)
class Timeline:
    """The periods and windows of a file. Rows that are in no order of time are all one period."""

    order: np.ndarray  # the rows' positions in the file, from the earliest row to the latest
    is_in_time_order: bool

    @property
    def n_rows(self) -> int:
        """The number of rows in the file."""
        return len(self.order)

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
        sizes = np.diff(self.starts, append=self.n_rows)
        periods = np.empty(self.n_rows, int)
        periods[self.order] = np.repeat(np.arange(len(sizes)), sizes)
        return periods

    def period_at(self, place: int) -> int:
        """Return the number of the period that starts at this place in the order of time."""
        return int(np.searchsorted(self.starts, place))

    def rows_since(self, place: int, mask: np.ndarray) -> np.ndarray:
        """Return the positions of the masked rows from this place in time on, earliest first."""
        positions = self.order[place:]
        return positions[mask[positions]]

    def by_window(self, by_period: Tally, since: int = 0) -> Tally:
        """Add up a tally of the periods into one of the windows, none starting before `since`."""
        first_periods = np.searchsorted(self.starts, np.maximum(self.windows.starts, since))
        return replace(
            by_period,
            events=_sums_from(by_period.events)[first_periods],
            trials=_sums_from(by_period.trials)[first_periods],
        )

    def find_rise(self, tallies: Sequence[Tally]) -> Change | None:
        """Find the latest significant rise in any of these rates, which are tallied by period.

        A likelihood-ratio test compares each rate before and after every possible start.
        """
        events = np.hstack([tally.events for tally in tallies])
        trials = np.hstack([tally.trials for tally in tallies])
        threshold = np.log(EFFECTIVE_TRIES * events.shape[1] / CHANGE_LEVEL)

        def weigh_starts(first_period: int) -> np.ndarray | None:
            """Add up the log-likelihood ratios of the rates that rose significantly, if any did."""
            log_ratios = _log_likelihood_ratios(events[first_period:], trials[first_period:])
            has_risen = log_ratios.max(axis=0) >= threshold
            return log_ratios[:, has_risen].sum(axis=1) if has_risen.any() else None

        return self._find_latest_change(weigh_starts)

    def find_shift(
        self, counts: np.ndarray, has_moved: Callable[[np.ndarray], bool]
    ) -> Change | None:
        """Find the latest shift in a histogram, whose `counts` are periods × bins.

        The likeliest start is that of a multinomial likelihood ratio. It counts only if `has_moved`
        says so of the histograms before and after it, which it gets as 2 × bins.
        """

        def weigh_starts(first_period: int) -> np.ndarray | None:
            """Return each start's log-likelihood, if the likeliest is that of a real shift."""
            after = _sums_from(counts[first_period:])
            sides = np.array([after[0] - after, after])  # before and after × periods × bins
            sizes = sides.sum(axis=2)
            log_likelihoods = (xlogy(sides, sides).sum(axis=2) - xlogy(sizes, sizes)).sum(axis=0)
            likeliest = log_likelihoods.argmax()
            is_real = sizes[:, likeliest].all() and has_moved(sides[:, likeliest])
            return log_likelihoods if is_real else None

        return self._find_latest_change(weigh_starts)

    def _find_latest_change(
        self, weigh_starts: Callable[[int], np.ndarray | None]
    ) -> Change | None:
        """Look for a change, and then again in the rows since it, which is binary segmentation.

        `weigh_starts` takes the first period to consider. It returns a log-likelihood for each
        period from there on as the start of a change, or None if there is no change.
        """
        change, first_period = None, 0
        while (evidence := weigh_starts(first_period)) is not None:
            plausible = np.flatnonzero(evidence >= evidence.max() - LOG_LIKELIHOOD_MARGIN)
            likeliest_row = int(self.starts[first_period + evidence.argmax()])
            first_period += int(plausible[-1])
            # A change may lie inside that period, whose first rows would then be from before it.
            next_period = min(first_period + 1, len(self.starts) - 1)
            change = Change(likeliest_row=likeliest_row, latest_row=int(self.starts[next_period]))
        return change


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
