"""Sequential tests of a rate of events, which stay valid however often a growing file is tested.

The counts are `events` among `trials`, such as wrong decisions among one group's rows. A *window*
is the rows from some row to the present end of the file. A change may have begun at any row, so the
evidence is gathered from many windows.

The tests use *e-processes*: statistics that start at 1 and, while the true rate is within its
limit, do not grow on average. By Ville's inequality, the chance that one ever reaches 1 / level is
at most the level. A weighted mean of e-processes is one too, if its weights were fixed beforehand
and sum to at most 1. Leaving out some of its terms can only lower it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logsumexp

# A rate is tested against these higher ones, each given as its log odds ratio to the limit. They
# are spaced by a constant factor, so a slight excess is found nearly as soon as any test could.
LOG_ODDS_RATIOS = np.geomspace(0.03, 5, 12)
# Windows start at multiples of these numbers of rows. Of each size, the latest few are used.
START_SPACINGS = [4**power for power in range(2, 11)]
STARTS_PER_SPACING = 32
WHOLE_FILE_WEIGHT = 0.5  # The other windows share the rest.


@dataclass(frozen=True)
class Windows:
    """The windows to test a file in, with the weight of each one's evidence.

    Attributes:
        starts: The position of each window's first row, rising from 0 for the whole file.
        weights: A weight for each. It depends on the start alone, and not on the file's length.
    """

    starts: np.ndarray
    weights: np.ndarray

    @classmethod
    def whole_file(cls) -> Self:
        """Build the one window that suits rows which are in no order of time."""
        return cls(starts=np.zeros(1, int), weights=np.ones(1))

    @classmethod
    def ending_at(cls, n_rows: int) -> Self:
        """Choose the windows for a file of this length. They lie closest together near its end.

        The k-th multiple of a spacing has a weight close to 1 / (k log² k), and these sum to 1 over
        all k. So the evidence that a change needs grows only with the logarithm of the history.
        """
        starts, weights = [np.zeros(1, int)], [np.array([WHOLE_FILE_WEIGHT])]
        weight_of_spacing = (1 - WHOLE_FILE_WEIGHT) / len(START_SPACINGS)
        for spacing in START_SPACINGS:
            latest = (n_rows - 1) // spacing
            multiples = np.arange(max(latest - STARTS_PER_SPACING, 0), latest) + 1
            starts.append(multiples * spacing)
            shares = 1 / np.log2(multiples + 1) - 1 / np.log2(multiples + 2)
            weights.append(weight_of_spacing * shares)
        distinct_starts, positions = np.unique(np.concatenate(starts), return_inverse=True)
        return cls(starts=distinct_starts, weights=np.bincount(positions, np.concatenate(weights)))


def log_evidence_above(events: np.ndarray, trials: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return the log of an e-process against "the true rate is at most its limit", for each count.

    It is the binomial likelihood ratio of a higher rate to the limit, averaged over the higher
    rates in `LOG_ODDS_RATIOS` (Robbins's method of mixtures).
    """
    log_ratios = [
        shift * events - trials * np.log1p(limits * np.expm1(shift)) for shift in LOG_ODDS_RATIOS
    ]
    return logsumexp(log_ratios, axis=0) - np.log(len(LOG_ODDS_RATIOS))


def sequential_lower_limit(
    events: np.ndarray, trials: np.ndarray, level: np.ndarray | float
) -> np.ndarray:
    """Return the lower end of a confidence sequence for each rate.

    The chance that it ever exceeds the true rate is at most `level`. It is the highest rate at
    which one term of `log_evidence_above` would alone reach 1 / level, which has a closed form.
    """
    with np.errstate(divide="ignore"):  # A level of 0 gives the limit 0.
        log_threshold = np.log(len(LOG_ODDS_RATIOS)) - np.log(level)
    lower_limits = [
        np.expm1((shift * events - log_threshold) / np.maximum(trials, 1)) / np.expm1(shift)
        for shift in LOG_ODDS_RATIOS
    ]
    return np.max(lower_limits, axis=0).clip(0)
