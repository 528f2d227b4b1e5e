"""Gives intervals for a method's mean over seeds that allow for both sources of chance.

One source is which rows the test set happens to have. `Draws` holds a metric's bootstrap replicates
over those rows, each as a range from `low` to `high`. The other is the random seed of training.

Resampling two to five seeds would give far too narrow an interval. So each replicate is shifted by
a draw from Student's t distribution, scaled by the standard error of the mean over seeds. With many
rows that gives the usual t interval, and with seeds that agree it gives the bootstrap's.
"""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from fairsure.metrics.bootstrap import Draws

# The replicates are repeated until there are so many, since the t distribution has long tails.
N_SHIFTED_DRAWS = 4000


@dataclass(frozen=True)
class MeanOverSeeds:
    """A metric of one method on one test set, or the difference between two such metrics."""

    value_by_seed: dict[int | None, float]
    row_draws: Draws  # the replicates of the mean, with the trained models taken as given

    @classmethod
    def of(cls, runs: pd.DataFrame) -> Self:
        """Average rows of the results' frame "draws", which are one for each seed.

        All seeds resampled the test rows in the same way, so their replicates can be averaged.
        """
        row_draws = Draws(
            low=np.mean(list(runs["low_draws"]), axis=0),
            high=np.mean(list(runs["high_draws"]), axis=0),
        )
        return cls(dict(zip(runs["seed"], runs["value"], strict=True)), row_draws)

    @property
    def value(self) -> float:
        """The mean over seeds."""
        return float(np.mean(list(self.value_by_seed.values())))

    def draws(self, stream: int = 0) -> Draws:
        """Return replicates that vary over both rows and seeds. One seed shows no spread.

        Replicates with different numbers for `stream` vary independently over seeds.
        """
        values = list(self.value_by_seed.values())
        if len(values) == 1:
            return self.row_draws
        standard_error = np.std(values, ddof=1) / np.sqrt(len(values))
        shifts = standard_error * _shuffled_t_quantiles(len(values) - 1, stream)
        return _repeat(self.row_draws, shifts)

    def __sub__(self, other: "MeanOverSeeds") -> "MeanOverSeeds":
        """Return the difference between two metrics on the same test rows.

        It is paired by seed if both have the same seeds, and else their seeds vary independently.
        """
        if self.value_by_seed.keys() == other.value_by_seed.keys():
            differences = {
                seed: value - other.value_by_seed[seed]
                for seed, value in self.value_by_seed.items()
            }
            return MeanOverSeeds(differences, self.row_draws - other.row_draws)
        draws = _repeat(self.draws(stream=0)) - _repeat(other.draws(stream=1))
        return MeanOverSeeds({None: self.value - other.value}, draws)


def _repeat(draws: Draws, shifts: np.ndarray | float = 0) -> Draws:
    """Repeat replicates until there are `N_SHIFTED_DRAWS`, and add a shift to each."""
    return Draws(
        low=np.resize(draws.low, N_SHIFTED_DRAWS) + shifts,
        high=np.resize(draws.high, N_SHIFTED_DRAWS) + shifts,
    )


@cache
def _shuffled_t_quantiles(degrees_of_freedom: int, stream: int) -> np.ndarray:
    """Return evenly spaced quantiles of Student's t, which are steadier than random draws."""
    probabilities = (np.arange(N_SHIFTED_DRAWS) + 0.5) / N_SHIFTED_DRAWS
    return np.random.default_rng(stream).permutation(stdtrit(degrees_of_freedom, probabilities))
