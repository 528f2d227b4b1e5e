"""Tests of whether a rate is within its limit, from a count of events among independent trials.

A *bound* is an upper limit on one rate, such as the share of one group's rows that a classifier
gets wrong. A *step* is one of several settings of the classifier's thresholds, and each step has
its own counts. `level` is always a significance level, such as 0.05.

The exact binomial test *certifies* a bound, which is to show on a fixed sample that it holds. A
*breach* is the opposite finding, that the rate is over its limit. A sequential test monitors the
bound after deployment, on a sample that keeps growing.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import bdtr, bdtrc, logsumexp

from fairsure.decision.sequential import log_evidence_above
from fairsure.metrics.shares import upper_limit

# A forecast loses this many standard errors if the expected sample is too small to pass even with
# no events. It is not ruled out, since more trials may arrive than expected.
TOO_FEW_TRIALS_PENALTY = 2
# Monitoring says that a bound holds by the latest trials alone: as many as would have this number
# of events at its limit. For a limit of 10% that is 10,000 trials.
RECENT_EVENTS = 1000
# It does not if the rate is above the limit in any later trials that would have this number.
LATEST_EVENTS = 100


@dataclass(frozen=True)
class BinomialTest:
    """The counts behind some bounds. The counts and every method's result are steps × bounds."""

    events: np.ndarray
    trials: np.ndarray
    limits: np.ndarray  # by bound, the highest rate of events that is allowed
    # False if the counts of two bounds may be dependent, as when one patient adds to both. This
    # matters only to a subclass that compares bounds with each other.
    independent: bool = True

    def rates(self) -> np.ndarray:
        """Return the observed rate of events, which is 0 where there are no trials."""
        return self.events / np.maximum(self.trials, 1)

    def p_values(self) -> np.ndarray:
        """Return the exact one-sided p-values of "the true rate is at or above its limit".

        That is the binomial probability of so few events if the rate were at its limit. A higher
        rate makes so few events less likely still, so a small value certifies the bound.
        """
        return bdtr(self.events, self.trials, self.limits)

    def decisive_p_values(self) -> np.ndarray:
        """Return `p_values`. To save time, a subclass may give 0 for all but the largest."""
        return self.p_values()

    def breach_p_values(self) -> np.ndarray:
        """Return the exact one-sided p-values of "the true rate is at or below its limit".

        That is the binomial probability of at least so many events if the rate were at its limit.
        A small value shows that the bound is broken.
        """
        return bdtrc(self.events - 1, self.trials, self.limits)

    def upper_confidence_limits(self, level: float) -> np.ndarray:
        """Return the one-sided Clopper-Pearson limits, the lowest that these counts certify.

        `upper_limit` gives that exact upper limit of a binomial rate, at confidence 1 − `level`.
        """
        return upper_limit(self.events, self.trials, level)

    def scaled(self, size_ratio: float) -> Self:
        """Return the test of a sample with the same rates and `size_ratio` times the trials."""
        events = np.rint(size_ratio * self.events).astype(int)
        trials = np.rint(size_ratio * self.trials).astype(int)
        return replace(self, events=events, trials=trials)

    def forecast(self, size_ratio: float, level: float) -> np.ndarray:
        """Estimate by how many standard errors a new sample would pass the test at this level.

        The new sample has `size_ratio` times these trials. The result is a z-score that allows for
        the noise of both samples. It guides which steps to test, and no guarantee rests on it.
        """
        new_trials = self.scaled(size_ratio).trials
        allowed = max_passing_events(new_trials, self.limits, level)
        # The half event is a continuity correction.
        margin = _anscombe(allowed + 0.5, new_trials) - _anscombe(self.events, self.trials)
        z_scores = margin / np.sqrt(1 / (4 * new_trials + 2) + 1 / (4 * self.trials + 2))
        return np.where(allowed < 0, z_scores - TOO_FEW_TRIALS_PENALTY, z_scores)

    def is_broken(self, weights: np.ndarray, level: float) -> np.ndarray:
        """Mark, as 1 × bounds, the rates that a sequential test shows to be above their limits.

        For monitoring, the steps are *windows*: the trials from ever later rows to the end of a
        file, with the whole file first. `weights` has the prior weight of each. However often this
        is repeated as the file grows, the chance of a false alarm for one bound is at most `level`.
        """
        # This is the log of a likelihood ratio, of higher rates against the limit.
        by_window = log_evidence_above(self.events, self.trials, self.limits)
        return logsumexp(by_window, axis=0, b=weights[:, None], keepdims=True) >= -np.log(level)

    def holds(self, level: float) -> np.ndarray:
        """Mark, as 1 × bounds, the rates that the latest trials show to be within their limits.

        The steps are windows, as for `is_broken`. A long good history must not vouch for the
        present, so the test is on the shortest window that has enough trials, or else on all.
        """
        events_at_limit = self._limiting_trials() * self.limits
        recent_window = (np.sum(events_at_limit >= RECENT_EVENTS, axis=0) - 1).clip(0)
        is_recent = np.arange(len(self.trials))[:, None] >= recent_window
        is_rising = is_recent & (events_at_limit >= LATEST_EVENTS) & (self.rates() > self.limits)
        is_below = np.take_along_axis(self._is_shown_below(level), recent_window[None], axis=0)
        return is_below & ~is_rising.any(axis=0)

    def _limiting_trials(self) -> np.ndarray:
        """Return the numbers of trials that decide how precisely each rate is known."""
        return self.trials

    def _is_shown_below(self, level: float) -> np.ndarray:
        """Mark the rates that a sequential test shows to be below their limits, in each window."""
        # The rate of events is below its limit if that of non-events is above 1 − limit.
        non_events = self.trials - self.events
        return log_evidence_above(non_events, self.trials, 1 - self.limits) >= -np.log(level)


def max_passing_events(trials: np.ndarray, limits: np.ndarray, level: float) -> np.ndarray:
    """Return the most events with which the binomial test passes, or −1 if it never does.

    The last axis of `trials` runs over the bounds, as `limits` does.
    """
    from scipy.stats import binom

    allowed = np.empty_like(trials)
    for limit in np.unique(limits):
        has_limit = limits == limit
        # The quantile is computed only once for each distinct number of trials.
        distinct_trials, inverse = np.unique(trials[..., has_limit], return_inverse=True)
        allowed[..., has_limit] = (binom.ppf(level, distinct_trials, limit) - 1)[inverse]
    return allowed


def _anscombe(events: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Apply Anscombe's arcsine transform to an observed rate.

    The result is nearly normal, with a variance of 1 / (4 trials + 2) whatever the true rate.
    """
    return np.arcsin(np.sqrt(((events + 3 / 8) / (trials + 3 / 4)).clip(0, 1)))
