"""Plan, on validation rows, the thresholds that the calibration rows will test.

A *policy* sends a row to a person for *review* if one of the row's `review_scores` is above its
threshold. A policy with `evidence` has a score and a threshold for each class: the score is a
weighted log-probability of that class, and is −∞ for the predicted class. Any other policy has
one uncertainty score and one threshold. Some rows, such as out-of-distribution ones, are
`always_reviewed`. A `PolicyResult` has all of this in its `decisions`, for rows whose true `labels`
are positions in `classes`. It also marks the wrong predictions (`errors`), and has each row's score
for its true class (`true_class_scores`).

A *miss* is a wrong automatic decision. The user's *goals* come to *bounds*, each a limit on one
rate, such as the misses of one class in one group. The goals may also set a *budget*, the largest
share of all rows that may be reviewed, and the *cost* of an error on each class. `goals.promises`
lists those that are set, and `goals.level` is their significance level. `BoundRows` finds the rows
that each bound is about, and its `tally` counts the bound's events and trials.

A *path* is a list of *steps*, each a setting of the thresholds, in which no threshold ever rises.
`Outcomes` has each row's predicted class, and the step from which it is reviewed.
The plan only affects how much the later tests can show, and not whether they are valid.

`quantile_thresholds(values, shares)` gives a threshold just above each of those quantiles, and
`just_below` one between a value and the next lower. `max_thresholds` are the highest that a path
may use.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr

from fairsure.decision.candidates import PolicyResult
from fairsure.decision.fixed_sequence import FixedSequence, log_pass_chances
from fairsure.decision.goals import Goals
from fairsure.decision.policy import Policy
from fairsure.decision.tally import BoundRows
from fairsure.decision.thresholds import just_below, quantile_thresholds
from fairsure.metrics.counts import Outcomes

N_STEPS = 100  # from none of the rows to all of them
N_STEPS_WITHIN_BUDGET = 60  # from no review to the whole budget
N_GRID_STEPS = 200  # among which each class's thresholds are sought
# The rising log chances of passing its bounds that each class is taken through, one at each step.
# They are those of z-scores from −30 to 3.
LOG_PASS_CHANCE_TARGETS = log_ndtr(np.r_[-np.geomspace(30, 3, 15), np.linspace(-2.5, 3, 45)])


@dataclass(frozen=True)
class ThresholdPath:
    """A policy with the list of thresholds to try for it."""

    policy: Policy  # with no thresholds of its own
    review_thresholds: np.ndarray  # steps × thresholds
    target: int  # the most desirable step, which the tests will get as near to as they can

    def policy_at(self, step: int) -> Policy:
        """Return the policy with the thresholds of this step."""
        return self.policy.with_thresholds(self.review_thresholds[step])

    def outcomes(self, result: PolicyResult) -> Outcomes:
        """Find the step from which each row is reviewed. The number of steps stands for never."""
        decisions = result.decisions
        reviewed_from = _first_step_above(decisions.review_scores, self.review_thresholds)
        return Outcomes(
            predictions=decisions.predictions,
            reviewed_from=np.where(decisions.always_reviewed, 0, reviewed_from),
            steps=len(self.review_thresholds),
        )


def _first_step_above(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return the first step at which any score of each row is above its threshold.

    `scores` is rows × thresholds, and `thresholds` is steps × thresholds. A row whose scores are
    never above gets the number of steps.
    """
    # Negating the falling thresholds puts them in the rising order that a binary search needs.
    first_steps = [
        np.searchsorted(-falling_thresholds, -column_scores, "right")
        for falling_thresholds, column_scores in zip(thresholds.T, scores.T, strict=True)
    ]
    return np.min(first_steps, axis=0)


@dataclass(frozen=True)
class PathPlanner:
    """Plans paths from a policy's results on the validation rows."""

    goals: Goals
    bound_rows: BoundRows  # the bounds, with the validation rows that are counted for each
    size_ratio: float  # the number of calibration rows divided by that of validation rows

    def plan_sequence(self, outcomes: Outcomes, target: int) -> FixedSequence:
        """Order a path's steps for fixed-sequence testing, from the safest to the `target` step.

        `outcomes` says what becomes of each validation row at each step. The safest step is the one
        likeliest to pass its tests. The `FixedSequence` holds the order, with those chances.
        """
        tally = self.bound_rows.tally(outcomes)
        return FixedSequence.plan(tally, self.size_ratio, self.goals, target)

    def plan_review_path(
        self, policy: Policy, validation: PolicyResult, max_thresholds: np.ndarray
    ) -> ThresholdPath:
        """Plan a path that starts at `max_thresholds` and only adds review.

        First each class gets the review that its bounds need. Further review goes to the rows
        where an error would cost most. The target is the first step, which has the least review,
        or the last step if there is a budget, since a budget is meant to be used.
        """
        for_bounds = self._thresholds_for_bounds(policy, validation, max_thresholds)
        return self.continue_by_cost(policy, validation, np.minimum(for_bounds, max_thresholds))

    def continue_by_cost(
        self, policy: Policy, validation: PolicyResult, first_steps: np.ndarray
    ) -> ThresholdPath:
        """Plan a path that takes these steps, and then adds review where errors would cost most."""
        further = np.minimum(first_steps[-1], self._thresholds_by_cost(policy, validation))
        thresholds = np.vstack([first_steps, further])
        differs_from_previous = np.r_[True, np.diff(thresholds, axis=0).any(axis=1)]
        thresholds = thresholds[differs_from_previous]
        target = len(thresholds) - 1 if self.goals.budget else 0
        return ThresholdPath(policy=policy, review_thresholds=thresholds, target=target)

    def _thresholds_by_cost(self, policy: Policy, validation: PolicyResult) -> np.ndarray:
        """Return thresholds that review a rising share of the rows, as steps × thresholds.

        With evidence, rows are taken in the order of a class's evidence plus the log of its cost,
        which estimates the log of an error's expected cost. A budget has finer steps within it.
        """
        if policy.evidence:
            class_offsets = -np.log(self.goals.class_costs(validation.classes))
        else:
            class_offsets = np.zeros(1)
        review_shares = np.arange(1, N_STEPS) / N_STEPS
        if budget := self.goals.budget:
            within_budget = np.linspace(0, budget, N_STEPS_WITHIN_BUDGET)
            review_shares = np.union1d(review_shares[review_shares > budget], within_budget)
        priorities = (validation.decisions.review_scores - class_offsets).max(axis=1)
        return quantile_thresholds(priorities, 1 - review_shares)[:, None] + class_offsets

    def _thresholds_for_bounds(
        self, policy: Policy, validation: PolicyResult, max_thresholds: np.ndarray
    ) -> np.ndarray:
        """Return steps × thresholds along which each class is ever likelier to pass its bounds.

        The first step is `max_thresholds`. At each later one, a class takes its highest threshold
        whose forecast log chance of passing the tests reaches the next of
        `LOG_PASS_CHANCE_TARGETS`, or else its best forecast. There is only the first step unless
        the policy has a threshold for each class, and some goal a bound for each class.
        """
        has_class_bounds = any(goal.bounds_each_class for goal in self.goals.promises)
        if not policy.evidence or not has_class_bounds:
            return max_thresholds[None]
        grid = _threshold_grid(validation, max_thresholds)
        tally = self.bound_rows.tally(_grid_outcomes(validation, grid))
        # This forecasts the log chance that the calibration rows pass each test, as steps × bounds.
        log_chances = log_pass_chances(tally, self.size_ratio, self.goals.level)
        bounds = self.bound_rows.bounds
        thresholds = np.tile(max_thresholds, (len(LOG_PASS_CHANCE_TARGETS) + 1, 1))
        for label, class_name in enumerate(validation.classes):
            # A class's threshold serves the bounds on its own misses, and those on the precision
            # of the other classes. `is_guarded_by` says which it serves. `items` lists the bounds,
            # and `kinds` has each one's type of goal.
            serves_bound = [
                goal_type.is_guarded_by(bound, class_name)
                for goal_type, bound in zip(bounds.kinds, bounds.items, strict=True)
            ]
            best_so_far = np.maximum.accumulate(log_chances[:, serves_bound].sum(axis=1))
            reachable_targets = np.minimum(LOG_PASS_CHANCE_TARGETS, best_so_far[-1])
            thresholds[1:, label] = grid[np.searchsorted(best_so_far, reachable_targets), label]
        return thresholds


def _threshold_grid(validation: PolicyResult, max_thresholds: np.ndarray) -> np.ndarray:
    """Return falling thresholds for each class, as steps × classes.

    They start at `max_thresholds` and pass through the quantiles of a class's evidence among its
    own rows that were predicted wrongly. The last step sends all those rows to review.
    """
    grid = np.tile(max_thresholds, (N_GRID_STEPS + 1, 1))
    can_be_missed = validation.errors & ~validation.decisions.always_reviewed
    for label in np.unique(validation.labels[can_be_missed]):
        evidence = validation.true_class_scores[can_be_missed & (validation.labels == label)]
        grid[1:-1, label] = quantile_thresholds(evidence, np.linspace(1, 0, N_GRID_STEPS - 1))
        grid[-1, label] = just_below(evidence.min(), validation.decisions.review_scores[:, label])
        grid[:, label] = np.minimum.accumulate(grid[:, label])
    return grid


def _grid_outcomes(validation: PolicyResult, grid: np.ndarray) -> Outcomes:
    """Find the step of a grid of thresholds, steps × classes, from which each row is reviewed.

    A wrong row counts as reviewed only by the threshold of its true class, so that each class's
    misses depend on its own threshold alone. Any other row is reviewed by any class's threshold.
    """
    decisions = validation.decisions
    by_any_class = _first_step_above(decisions.review_scores, grid)
    reviewed_from = np.where(decisions.always_reviewed, 0, by_any_class)
    can_be_missed = validation.errors & ~decisions.always_reviewed
    for label in np.unique(validation.labels[can_be_missed]):
        is_wrong_in_class = can_be_missed & (validation.labels == label)
        evidence = validation.true_class_scores[is_wrong_in_class]
        reviewed_from[is_wrong_in_class] = _first_step_above(evidence[:, None], grid[:, [label]])
    return Outcomes(predictions=decisions.predictions, reviewed_from=reviewed_from, steps=len(grid))
