"""Tests of whether a rate is within its limit, from a count of events among independent trials.

A *bound* is an upper limit on one rate, such as the share of one group's rows that a classifier
gets wrong. A *step* is one of several settings of the classifier's thresholds, and each step has
its own counts. `level` is always a significance level, such as 0.05.

The exact binomial test *certifies* a bound, which is to show on a fixed sample that it holds. A
*breach* is the opposite finding, that the rate is over its limit. A sequential test monitors the
bound after deployment, on a sample that keeps growing.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from scipy.special import bdtr, bdtrc, betainc, betaln, xlogy

from fairsure.metrics.shares import upper_limit

# What monitoring has shown of a bound: the rate is under its limit, is over it, or neither yet.
State = Literal["holds", "broken", "too few rows"]
# A forecast loses this many standard errors if the expected sample is too small to pass even with
# no events. It is not ruled out, since more trials may arrive than expected.
TOO_FEW_TRIALS_PENALTY = 2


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

    def states(self, level: float, bounds: int) -> np.ndarray:
        """Return each bound's monitoring `State`, by tests that may be repeated as trials arrive.

        `bounds` is the number of bounds that are monitored in all. Any one "broken" raises an
        alarm, so those tests share the level (Bonferroni). An all-clear needs every bound to hold,
        so each of those tests has the whole level (an intersection-union test).
        """
        non_events = self.trials - self.events
        log_ratio_above = log_mixture_martingale(self.events, self.trials, self.limits)
        # The rate of events is below its limit if that of non-events is above 1 − limit.
        log_ratio_below = log_mixture_martingale(non_events, self.trials, 1 - self.limits)
        return name_states(
            is_broken=log_ratio_above >= np.log(bounds / level),
            holds=log_ratio_below >= np.log(1 / level),
        )


def name_states(is_broken: np.ndarray, holds: np.ndarray) -> np.ndarray:
    """Turn the two monitoring tests' masks into `State` strings, with "broken" if both are set."""
    return np.select([is_broken, holds], ["broken", "holds"], "too few rows")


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


def log_mixture_martingale(
    events: np.ndarray, trials: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """Return the log of a sequential test statistic for "the true rate is above the limit".

    This is Robbins's method of mixtures: the likelihood ratio of a higher rate against the limit,
    averaged uniformly over the rates from the limit to 1. While the true rate is at most the limit,
    that is a non-negative supermartingale which starts at 1. By Ville's inequality, the chance
    that it ever reaches 1 / level is then at most the level, however often one looks.
    """
    non_events = trials - events
    with np.errstate(divide="ignore"):
        # The likelihood's integral from the limit to 1 is an incomplete beta function.
        log_tail_share = np.log(betainc(non_events + 1, events + 1, 1 - limits))
        log_integral = betaln(events + 1, non_events + 1) + log_tail_share
    log_mean_likelihood = log_integral - np.log(1 - limits)
    return log_mean_likelihood - xlogy(events, limits) - xlogy(non_events, 1 - limits)


def _anscombe(events: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Apply Anscombe's arcsine transform to an observed rate.

    The result is nearly normal, with a variance of 1 / (4 trials + 2) whatever the true rate.
    """
    return np.arcsin(np.sqrt(((events + 3 / 8) / (trials + 3 / 4)).clip(0, 1)))
