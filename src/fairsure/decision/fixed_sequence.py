"""Certify thresholds by fixed-sequence testing, as in Learn then Test (Angelopoulos et al. 2021).

A classifier sends its least certain rows to a person for review. A *path* lists settings of its
thresholds, called *steps*, which are numbered from the least review to the most. The user's *goals*
come to a list of *bounds*, each an upper limit on one rate, such as one group's error rate or the
share of rows in review. A `Tally` has the counts of events and trials for each step and bound, and
`tally[step]` is one step's. To *certify* a step is to show by a test that it keeps its bounds.

Validation rows put the steps in order. Calibration rows then test them in that order, each at the
whole significance level, until the first failure. A step that breaks a bound can be certified only
if the first such step in the order passes its test, and the chance of that is at most the level.
So any order is valid if the calibration rows had no part in it. A poor order only loses power.

`goals.promises` lists the goals that are set, and `goals.level` is their significance level.
`goals.budget` is any limit on the share of rows in review, and `goals.limits_errors` says whether
some goal limits wrong decisions.
"""

from dataclasses import dataclass
from itertools import takewhile
from typing import Self

import numpy as np
from scipy.special import log_ndtr

from fairsure.decision.goals import Goals
from fairsure.decision.tally import Tally

# A step counts as one of the safest if its log chance of passing is within this of the highest.
SAFEST_LOG_CHANCE_TOLERANCE = 0.001


@dataclass(frozen=True)
class FixedSequence:
    """The order in which steps will be tested, with a forecast of how far the tests will get."""

    order: np.ndarray  # the steps' numbers
    pass_chances: np.ndarray  # for each entry of `order`, of passing it and all before it

    @classmethod
    def plan(cls, validation: Tally, size_ratio: float, goals: Goals, target: int) -> Self:
        """Order the steps from the one that is safest to pass to `target`, the most desirable one.

        `size_ratio` is the number of calibration rows divided by that of validation rows.
        """
        # The forecast treats a step's bounds as independent. It treats the steps, which count the
        # same rows, as so dependent that passing the hardest one so far means passing them all.
        log_chances = log_pass_chances(validation, size_ratio, goals.level).sum(axis=1)
        start = _first_step(log_chances, goals, target)
        order = np.linspace(start, target, abs(target - start) + 1).round().astype(int)
        return cls(order=order, pass_chances=np.exp(np.minimum.accumulate(log_chances[order])))

    @property
    def median_last_step(self) -> int:
        """The furthest step with at least an even chance of passing, if the first one passes."""
        return int(self.order[self.pass_chances >= self.pass_chances[0] / 2][-1])

    def expected_at_end(self, values_by_step: np.ndarray) -> float:
        """Return the expected value at the last step that passes, counting 0 if none does.

        `values_by_step` has any one figure for each step, such as its share of rows not reviewed.
        """
        return float(self.pass_chances @ np.diff(values_by_step[self.order], prepend=0))


def count_passing(calibration: Tally, order: np.ndarray, level: float) -> int:
    """Test the steps in this order at this significance level, and count those before any failure.

    A step's p-value is the largest of its bounds'. Every bound must pass, so this needs no
    correction for their number (an intersection-union test).
    """
    return len(list(takewhile(lambda step: calibration[step].passes(level), order.tolist())))


def _first_step(log_chances: np.ndarray, goals: Goals, target: int) -> int:
    """Choose the step to test first, from each step's log chance of passing all its bounds."""
    # `counts_cells` marks a goal on wrong automatic decisions as a share of all the rows of a class
    # in a group. With nearly all rows in review, that share is nearly 0.
    if all(goal.counts_cells() for goal in goals.promises):
        return len(log_chances) - 1
    safest = np.flatnonzero(log_chances >= log_chances.max() - SAFEST_LOG_CHANCE_TOLERANCE)
    distances = abs(safest - target)
    # A budget for review and a limit on errors pull against each other, so neither end is safe.
    if goals.budget and goals.limits_errors:
        return int(safest[np.argmin(distances)])
    # Of the steps that look equally safe, the furthest from the target has the widest margin.
    return int(safest[np.argmax(distances)])


def log_pass_chances(validation: Tally, size_ratio: float, level: float) -> np.ndarray:
    """Forecast the log chance that the calibration rows pass each test, as steps × bounds.

    The calibration rows are `size_ratio` times as many as the validation rows. The forecast is a
    normal approximation that allows for the sampling noise of both.
    """
    # `ask` calls this on each goal's hypothesis test, and joins the results. A forecast is the
    # number of standard errors by which a bound is expected to pass.
    z_scores = validation.ask(lambda test: test.forecast(size_ratio, level))
    return log_ndtr(z_scores)
