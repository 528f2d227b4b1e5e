"""Tests of the difference between the misses of two cells. The last axis runs over the cells."""

import numpy as np
from scipy.special import bdtr, ndtr

from fairsure.decision.binomial import BinomialTest, log_evidence_above, most_events, state_of
from fairsure.metrics.shares import lower_limit, upper_limit

TAILS = np.r_[0, ndtr(np.linspace(-4.5, 4.5, 181))]  # where a rate's lower limits are worked out
RATES = np.linspace(0.001, 0.999, 999)[:, None, None]  # among which a confidence sequence ends


class GapTest(BinomialTest):
    """The bounds are the cells of one class in one attribute, and they share one limit."""

    def rates(self) -> np.ndarray:
        return super().rates() - super().rates().min(axis=1, keepdims=True)

    def p_values(self) -> np.ndarray:
        pairs = p_values(self.events, self.trials, self.limits[0], self.independent)
        return np.where(np.eye(len(self.limits)), 0, pairs).max(axis=2)

    def breach_p_values(self) -> np.ndarray:
        pairs = p_values(self.events, self.trials, -self.limits[0], self.independent)
        return np.where(np.eye(len(self.limits)), 1, pairs).min(axis=1) * (len(self.limits) - 1)

    def upper_ends(self, level: float) -> np.ndarray:
        return excess(self.events, self.trials, level, self.independent)[0]

    def forecast(self, factor: float, level: float) -> np.ndarray:
        expected = self.scaled(factor)
        ends, variances = excess(expected.events, expected.trials, level, self.independent)
        errors = (self.limits - ends) / np.sqrt(variances * (1 + factor))
        return np.where(most_events(expected.trials, self.limits, level) < 0, errors - 2, errors)

    def states(self, level: float, bounds: int) -> np.ndarray:
        """Compare the ends of a confidence sequence around each cell's rate."""

        def lowest(events: np.ndarray, share: float) -> np.ndarray:
            # With one prior for all rates, the evidence against a lower one is never weaker.
            evidence = log_evidence_above(events, self.trials, RATES) + np.log(1 - RATES)
            return np.where(evidence >= -np.log(share), RATES, 0).max(axis=0)

        def widest_gap(rates: np.ndarray, others: np.ndarray) -> np.ndarray:
            gaps = rates[:, :, None] - others[:, None]
            return np.where(np.eye(len(self.limits)), -1, gaps).max(axis=2)

        strict, non_events = level / bounds / 2, self.trials - self.events
        least = widest_gap(lowest(self.events, strict), 1 - lowest(non_events, strict))
        most = widest_gap(1 - lowest(non_events, level / 2), lowest(self.events, level / 2))
        return state_of(least > self.limits, most <= self.limits)


def p_values(events: np.ndarray, trials: np.ndarray, limit: float, independent: bool) -> np.ndarray:
    """For each pair of cells, of "the first's rate exceeds the second's by the limit or more".

    Independent cells get the melded test of Fay, Proschan and Brittain (2015), with its integral
    rounded up. Cells that may share units get an exact limit each, at half the level.
    """
    lows = lower_limit(events[..., None], trials[..., None], TAILS)[..., None, :, :]
    beyond = bdtr(events[..., None, None], trials[..., None, None], (lows + limit).clip(0, 1))
    if independent:
        return beyond @ np.diff(TAILS, append=1)
    return np.minimum(2 * np.maximum(TAILS, beyond).min(axis=-1), 1)


def excess(
    events: np.ndarray, trials: np.ndarray, level: float, independent: bool
) -> tuple[np.ndarray, np.ndarray]:
    """For each cell's gap to the best-served other: about the least limit to pass, and variance."""
    tail, rates = level if independent else level / 2, events / np.maximum(trials, 1)
    lows, highs = lower_limit(events, trials, tail), upper_limit(events, trials, tail)
    best, second = np.split(np.argsort(lows, axis=-1)[..., :2], 2, axis=-1)
    rivals = np.where(np.arange(events.shape[-1]) == best, second, best)

    def of_rival(values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, rivals, axis=-1)

    margins = highs - rates, of_rival(rates - lows)
    gaps, smoothed = rates - of_rival(rates), (events + 0.5) / (trials + 1)
    variances = smoothed * (1 - smoothed) / (trials + 1)
    margin = np.hypot(*margins) if independent else np.add(*margins)
    return gaps + margin, variances + of_rival(variances)
