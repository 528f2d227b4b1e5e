"""Paths of thresholds, from the least review to the most, planned on validation rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_ndtr

from fairsure.decision.candidates import PolicyResult
from fairsure.decision.fixed_sequence import FixedSequence, log_chances
from fairsure.decision.goals import Goals
from fairsure.decision.policy import Policy
from fairsure.decision.tally import BoundRows
from fairsure.decision.thresholds import ceilings, just_below, thresholds_at
from fairsure.metrics.counts import Outcomes

STEPS, STEPS_IN_BUDGET = 100, 60
STEPS_A_CLASS = 200  # among which a class's threshold is sought
# The chances of passing that a class goes through, as standard errors.
SAFETY = log_ndtr(np.r_[-np.geomspace(30, 3, 15), np.linspace(-2.5, 3, 45)])
BUDGET_SHARES = (0.3, 0.5, 0.7, 0.8, 0.9, 0.96)  # that a policy which overrules may aim to use


@dataclass(frozen=True)
class ThresholdPath:
    policy: Policy  # with no thresholds
    review: np.ndarray  # steps × thresholds; none ever rises
    target: int  # the step to get as near to as the test allows
    overrule: np.ndarray | None = None  # likewise

    def at(self, step: int) -> Policy:
        overrules = self.overrule is not None and (self.overrule[step] != self.overrule[0]).any()
        overrule = self.overrule[step] if self.overrule is not None and overrules else None
        return self.policy.with_thresholds(self.review[step], overrule)

    def outcomes(self, rows: PolicyResult) -> Outcomes:
        doubts, stopped, steps = rows.decisions.doubts, rows.decisions.stopped, len(self.review)
        reviewed_from = np.where(stopped, 0, _first_above(doubts, self.review))
        outcomes = Outcomes(rows.decisions.predictions, reviewed_from, steps)
        if self.overrule is None:
            return outcomes
        return replace(
            outcomes,
            overruled_from=np.where(stopped, steps, _first_above(doubts, self.overrule)),
            overruled_to=(doubts - self.overrule[-1]).argmax(axis=1),
        )


def _first_above(doubts: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """For each row, the first step at which one of its doubts is above its threshold."""
    pairs = zip(thresholds.T, doubts.T, strict=True)
    return np.min([np.searchsorted(-falling, -own, "right") for falling, own in pairs], axis=0)


@dataclass(frozen=True)
class PathPlanner:
    """For the calibration rows, which are `factor` times the validation rows."""

    goals: Goals
    cohorts: BoundRows  # of the validation rows
    factor: float

    def sequence(self, outcomes: Outcomes, target: int) -> FixedSequence:
        return FixedSequence.planned(self.cohorts.tally(outcomes), self.factor, self.goals, target)

    def reviewing(self, policy: Policy, rows: PolicyResult, highest: np.ndarray) -> ThresholdPath:
        """First each class gets the review that its cells need. The rest goes where errors cost."""
        needed = np.minimum(self._needed(policy, rows, highest), highest)
        base = -np.log(self.goals.class_costs(rows.classes)) if policy.evidence else np.zeros(1)
        shares = np.arange(1, STEPS) / STEPS
        if budget := self.goals.budget:
            shares = np.union1d(shares[shares > budget], np.linspace(0, budget, STEPS_IN_BUDGET))
        spent = (
            thresholds_at((rows.decisions.doubts - base).max(axis=1), 1 - shares)[:, None] + base
        )
        review = np.vstack([needed, np.minimum(needed[-1], spent)])
        review = review[np.r_[True, np.diff(review, axis=0).any(axis=1)]]
        return ThresholdPath(policy, review, len(review) - 1 if budget else 0)

    def _needed(self, policy: Policy, rows: PolicyResult, highest: np.ndarray) -> np.ndarray:
        """Thresholds at which each class is ever likelier to pass the bounds on its cells."""
        if not policy.evidence or not any(goal.bounds_each_class for goal in self.goals.promises):
            return highest[None]
        grid, first = np.tile(highest, (STEPS_A_CLASS + 1, 1)), np.zeros(len(rows.labels), int)
        missed = rows.errors & ~rows.decisions.stopped
        for code in np.unique(rows.labels[missed]):
            own = missed & (rows.labels == code)
            values = rows.own_doubts[own]
            grid[1:-1, code] = thresholds_at(values, np.linspace(1, 0, STEPS_A_CLASS - 1))
            grid[-1, code] = just_below(values.min(), rows.decisions.doubts[:, code])
            grid[:, code] = np.minimum.accumulate(grid[:, code])
            first[own] = _first_above(values[:, None], grid[:, [code]])
        # A missed row counts as caught only by its own class's threshold, and others by any.
        others = np.where(rows.decisions.stopped, 0, _first_above(rows.decisions.doubts, grid))
        outcomes = Outcomes(rows.decisions.predictions, np.where(missed, first, others), len(grid))
        bounds, tally = self.cohorts.bounds, self.cohorts.tally(outcomes)
        chances = log_chances(tally, self.factor, self.goals.level)
        needed = np.tile(highest, (len(SAFETY) + 1, 1))
        for code, name in enumerate(rows.classes):
            pairs = zip(bounds.kinds, bounds.items, strict=True)
            cells = [kind.is_guarded_by(bound, name) for kind, bound in pairs]
            best_so_far = np.maximum.accumulate(chances[:, cells].sum(axis=1))
            places = np.searchsorted(best_so_far, np.minimum(SAFETY, best_so_far[-1]))
            needed[1:, code] = grid[places, code]
        return needed

    def overruling(self, policy: Policy, rows: PolicyResult) -> Iterator[ThresholdPath]:
        """Paths on which a budget's worth of rows is reviewed, and those beyond them change class.

        With two classes they pass through every decision threshold, in both directions.
        """
        top, costs = ceilings(policy, rows), self.goals.class_costs(rows.classes)
        needed = self._needed(policy, rows, top)
        bases = [np.where(needed[-1] < top, needed[-1], np.inf)]
        if len(top) == 2:
            bases = list(np.where(np.eye(2), 0, np.inf))
        for base in bases:
            leads = (rows.decisions.doubts - base).max(axis=1)
            if not len(leads := leads[np.isfinite(leads)]):
                continue
            claimed = np.linspace(0, 1, STEPS + 1)

            def claiming(
                shares: np.ndarray, base: np.ndarray = base, leads: np.ndarray = leads
            ) -> np.ndarray:
                cuts = np.where(shares > 0, thresholds_at(leads, (1 - shares).clip(max=1)), np.inf)
                return np.minimum(cuts[:, None] + base, top)

            for share in BUDGET_SHARES:
                width = share * (self.goals.budget or 0) * len(rows.labels) / len(leads)
                path = ThresholdPath(policy, claiming(claimed), 0, claiming(claimed - width))
                misses = rows.by_class(path.outcomes(rows)).missed
                yield replace(path, target=int(np.argmin(misses @ costs)))
