"""Work out how often reviewers may err before a policy stops paying off, or stops meeting a goal.

A certificate is about automatic decisions, and counts a reviewed row as right. Here the reviewers
err on the same share of every cell's reviewed rows, and a wrong review gives any other class with
equal chance. The figures are from the test rows, and are no part of a guarantee.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fairsure.decision.evaluation import Evaluation
from fairsure.decision.goals import Bound
from fairsure.decision.tally import BoundList
from fairsure.metrics.counts import CellCounts

PERCENTS = np.arange(101)[:, None]  # the rates of reviewers' errors that are tried


@dataclass(frozen=True)
class BreakEven:
    """The highest rates of reviewers' errors that can be borne, in whole percent.

    A rate is None if even reviewers who are always right fall short, and 100 if any will do.
    """

    against_incumbent: int | None  # Up to this, there are no more errors than from the model alone.
    by_goal: dict[str, int | None]  # Up to these, final decisions meet each goal on errors.

    @classmethod
    def of(cls, test: Evaluation, bounds: list[Bound]) -> Self:
        """Compute the rates from a policy's counts of test rows, and the bounds that it keeps."""
        overall = test.overall
        final_errors = 100 * overall.accepted_errors + PERCENTS * (overall.rows - overall.accepted)
        by_goal = {}
        for goal in dict.fromkeys(bound.goal for bound in bounds if bound.kind.limits_errors):
            goal_bounds = test.with_rows([bound for bound in bounds if bound.goal == goal])
            if goal_bounds:
                tally = BoundList(goal_bounds).tally(_count_final_decisions(test, goal_bounds))
                by_goal[goal] = _last_percent(tally.rates() <= tally.highest_allowed())
        return cls(_last_percent(final_errors <= 100 * (overall.incumbent_errors or 0)), by_goal)

    @property
    def for_all_goals(self) -> int | None:
        """The rate up to which every goal on errors is met."""
        rates = [rate for rate in self.by_goal.values() if rate is not None]
        return min(rates, default=100) if len(rates) == len(self.by_goal) else None


def _count_final_decisions(test: Evaluation, bounds: list[Bound]) -> CellCounts:
    """Count each bound's rows once reviewers have decided, as percents of error × bounds.

    The counts are in hundredths of a row, so that they stay whole numbers.
    """
    counts = test.counts(bounds)
    group_counts = test.counts(bounds, of_all_classes=True)
    reviewed_in_other_classes = group_counts.reviewed - counts.reviewed
    wrongly_given = PERCENTS * reviewed_in_other_classes // max(len(test.classes) - 1, 1)
    missed = 100 * counts.missed + PERCENTS * counts.reviewed
    return CellCounts(
        rows=np.broadcast_to(100 * counts.rows, missed.shape),
        reviewed=np.zeros_like(missed),
        missed=missed,
        decided=100 * counts.decided + (100 - PERCENTS) * counts.reviewed + wrongly_given,
    )


def _last_percent(holds: np.ndarray) -> int | None:
    """Return the percent up to which every column of a mask holds, or None if it fails at 0."""
    n_holding = int(np.logical_and.accumulate(holds.all(axis=1)).sum())
    return n_holding - 1 if n_holding else None
