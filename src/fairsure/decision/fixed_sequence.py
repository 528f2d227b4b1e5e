"""Learn then Test as a fixed sequence: validation rows order the steps, calibration rows test.

Each step is tested at the whole level, and the first failure ends the sequence. Any order is valid
if the calibration rows had no part in it.
"""

from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from scipy.special import log_ndtr

from fairsure.decision.goals import Goals
from fairsure.decision.tally import Tally

AS_SAFE = 0.001  # a step whose chance of passing is lower by less is as safe a start


@dataclass(frozen=True)
class FixedSequence:
    """The steps in the order of testing, with the chance of getting past each."""

    order: np.ndarray
    reach: np.ndarray

    @classmethod
    def planned(
        cls, validation: Tally, factor: float, goals: Goals, target: int
    ) -> "FixedSequence":
        """From the safest step to the `target`, for `factor` times the validation rows."""
        chances = log_chances(validation, factor, goals.level).sum(axis=1)
        safest = np.flatnonzero(chances >= chances.max() - AS_SAFE)
        if all(goal.counts_cells() for goal in goals.promises):
            start = len(chances) - 1  # with nearly all rows reviewed, nearly none is missed
        elif goals.budget and goals.limits_errors:  # which pull against each other
            start = int(safest[np.argmin(abs(safest - target))])
        else:  # of the steps that look as safe, the furthest truly is
            start = int(safest[np.argmax(abs(safest - target))])
        order = np.linspace(start, target, abs(target - start) + 1).round().astype(int)
        return cls(order, np.exp(np.minimum.accumulate(chances[order])))

    @property
    def likely_end(self) -> int:
        """Where it is as likely as not to have stopped, given that it got going."""
        return int(self.order[self.reach >= self.reach[0] / 2][-1])

    def expected(self, values: np.ndarray) -> float:
        """The mean of a value by step at the sequence's end, where a failure counts as 0."""
        return float(self.reach @ np.diff(values[self.order], prepend=0))

    def certify(self, calibration: Tally, level: float) -> list[int]:
        """The steps before the first failure. A step's p-value is that of its worst bound."""
        steps = self.order.tolist()
        return list(takewhile(lambda step: calibration[step].p_values().max() <= level, steps))


def log_chances(validation: Tally, factor: float, level: float) -> np.ndarray:
    """By step and bound, of passing, with the noise of both sets of rows allowed for."""
    return log_ndtr(validation.ask(lambda test: test.forecast(factor, level)))
