"""Tests of the difference between the misses of two cells. The last axis runs over the cells."""

import numpy as np
from scipy.special import bdtr, betaincinv, ndtr

TAILS = np.r_[0, ndtr(np.linspace(-4.5, 4.5, 181))]  # where a rate's lower limits are worked out


def upper_limit(events: np.ndarray, trials: np.ndarray, tail: float | np.ndarray) -> np.ndarray:
    """Clopper and Pearson's: the true rate is higher with at most this chance."""
    return 1 - lower_limit(trials - events, trials, tail)


def lower_limit(events: np.ndarray, trials: np.ndarray, tail: float | np.ndarray) -> np.ndarray:
    return np.where(events > 0, betaincinv(np.maximum(events, 1), trials - events + 1, tail), 0)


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
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For forecasts, of each cell's rate less that of the best-served other cell: its value, about
    the least limit that the test would pass, and its variance.
    """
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
    return gaps, gaps + margin, variances + of_rival(variances)
