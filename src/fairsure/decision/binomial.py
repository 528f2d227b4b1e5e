"""The exact binomial test of a rate against its limit, with its forecast and its monitoring."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import bdtr, bdtrc, betainc, betaln, xlogy

from fairsure.metrics.shares import upper_limit

State = Literal["holds", "broken", "too few rows"]


@dataclass(frozen=True)
class BinomialTest:
    """The counts are steps × bounds, as is every result."""

    events: np.ndarray
    trials: np.ndarray
    limits: np.ndarray  # by bound, the highest rate of events that is allowed
    independent: bool = True  # False where two bounds may share a unit

    def rates(self) -> np.ndarray:
        """What each bound limits, as these rows have it."""
        return self.events / np.maximum(self.trials, 1)

    def p_values(self) -> np.ndarray:
        """The chance of so few events if the rate were at its limit."""
        return bdtr(self.events, self.trials, self.limits)

    def breach_p_values(self) -> np.ndarray:
        """The chance of so many events if the rate were at its limit."""
        return bdtrc(self.events - 1, self.trials, self.limits)

    def upper_ends(self, level: float) -> np.ndarray:
        """The least limits that these counts would certify."""
        return upper_limit(self.events, self.trials, level)

    def scaled(self, factor: float) -> "BinomialTest":
        """What the same rates would give on that many times the rows."""
        events, trials = (np.rint(factor * n).astype(int) for n in (self.events, self.trials))
        return type(self)(events, trials, self.limits, self.independent)

    def forecast(self, factor: float, level: float) -> np.ndarray:
        """By how many standard errors `factor` times these rows would pass the test."""
        trials = self.scaled(factor).trials
        allowed = most_events(trials, self.limits, level)
        margin = _anscombe(allowed + 0.5, trials) - _anscombe(self.events, self.trials)
        errors = margin / np.sqrt(1 / (4 * trials + 2) + 1 / (4 * self.trials + 2))
        # With too few rows it fails even with no events, unless more rows arrive than expected.
        return np.where(allowed < 0, errors - 2, errors)

    def states(self, level: float, bounds: int) -> np.ndarray:
        """Each bound's `State`, however often one looks. So many `bounds` share the level."""
        events, trials, limits = self.events, self.trials, self.limits
        return state_of(
            log_evidence_above(events, trials, limits) >= np.log(bounds / level),
            log_evidence_above(trials - events, trials, 1 - limits) >= np.log(1 / level),
        )


def state_of(is_broken: np.ndarray, holds: np.ndarray) -> np.ndarray:
    return np.select([is_broken, holds], ["broken", "holds"], "too few rows")


def most_events(trials: np.ndarray, limits: np.ndarray, level: float) -> np.ndarray:
    """The most events with which the test passes, or −1 if it fails even with none."""
    from scipy.stats import binom

    allowed = np.empty_like(trials)
    for limit in np.unique(limits):
        sizes, places = np.unique(trials[..., limits == limit], return_inverse=True)
        allowed[..., limits == limit] = (binom.ppf(level, sizes, limit) - 1)[places]
    return allowed


def log_evidence_above(events: np.ndarray, trials: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """A mixture martingale: the likelihood ratio against the limit, averaged over higher rates."""
    others = trials - events
    with np.errstate(divide="ignore"):
        mass = betaln(events + 1, others + 1) + np.log(betainc(others + 1, events + 1, 1 - limits))
    return mass - np.log(1 - limits) - xlogy(events, limits) - xlogy(others, 1 - limits)


def _anscombe(events: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Anscombe's transform: a rate becomes near normal, with variance 1 / (4 trials + 2)."""
    return np.arcsin(np.sqrt(((events + 3 / 8) / (trials + 3 / 4)).clip(0, 1)))
