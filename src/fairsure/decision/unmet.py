"""Explain goals that cannot be certified: what failed, and what could be had instead.

A *goal* is a promise about a classifier that sends its least certain rows to human review. It comes
to *bounds*, each a limit on one rate of events among trials, such as one group's share of errors.
Held-out *calibration* rows test the bounds at a significance `level`. A `Tally` has their counts
and test results as steps × bounds, where the *steps* are settings of the thresholds, from the least
review to the most. To *certify* a goal is to pass those tests. `tally.ask` calls a function on each
goal's hypothesis test, and joins the results. A test gives the `upper_confidence_limits` of its
rates, and can be `scaled` to a multiple of its counts. A `BoundCount` is one bound's counts.

A bound's `kind` is its type of goal. That type's `highest_rate` converts the user's limit to the
highest allowed rate of events, and back: a precision of 0.9 allows a rate of 0.1. A tally's
`bounds.limits` are such rates, and its `bounds.items` and `bounds.kinds` list the bounds and their
types. A type either `limits_errors` or limits review. `Goals` holds all the user's goals, and its
`limits` are keyed by the names that bounds have as `goal`. Nothing in this file is part of a
guarantee.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import methodcaller

import numpy as np
import pandas as pd

from fairsure.common.errors import full_list
from fairsure.data.splits import in_split
from fairsure.decision.coverage import covered_bounds
from fairsure.decision.goals import Goals
from fairsure.decision.tally import BoundCount, BoundRows, Tally

MAX_SIZE_MULTIPLE = 10_000  # the most times the present calibration rows that are considered
MAX_SUGGESTED_ERROR_RATE = 0.5
MAX_SUGGESTED_REVIEW_SHARE = 0.99
# A suggested limit is raised by this share of itself, since the next test has noise of its own.
SUGGESTION_MARGIN = 0.1


@dataclass(frozen=True)
class AttainableGoals:
    """Looser goals that the calibration rows suggest could be met. This is only an estimate."""

    goals: Goals
    review: float  # the share of rows that would go to review


def failed_bounds(failed_step: Tally, levels: np.ndarray) -> list[BoundCount]:
    """Return the counts of the bounds that fail at one step, with the largest p-value first.

    `failed_step` has only that step, so its arrays are 1 × bounds, and `bound_count` picks one
    bound's counts from it. `levels` has each bound's significance level.

    A bound with too few trials to pass even with no event says how many it `needed`. One that
    compares groups says by what `gap` its rate exceeds the lowest group's.
    """
    p_values = failed_step.p_values()[0]
    rates = failed_step.rates()[0]
    worst_first = np.argsort(-p_values, kind="stable")
    counts = []
    for position in worst_first[(p_values > levels)[worst_first]].tolist():
        count = failed_step.bound_count(position)
        min_trials = _min_trials_to_certify(failed_step.bounds.limits[position], levels[position])
        needed = min_trials if count.trials < min_trials else None
        gap = float(rates[position]) if count.bound.kind.compares_groups else None
        counts.append(replace(count, needed=needed, gap=gap))
    return counts


def estimate_rows_needed(
    calibration: Tally, held_out: Tally, n_calibration_rows: int, level: float
) -> int | None:
    """Estimate, to two digits, how many calibration rows would let some step pass all its bounds.

    The rates of `held_out`, which counts the validation and calibration rows together, are taken
    for the true ones. The result is None if not even `MAX_SIZE_MULTIPLE` times the rows would do.
    """
    calibration_share = calibration.trials[0].sum() / max(held_out.trials[0].sum(), 1)
    for multiple in np.geomspace(1.2, MAX_SIZE_MULTIPLE, 60):
        # A quarter of the level leaves room for the new rows' own sampling noise.
        if _would_pass(held_out, size_ratio=multiple * calibration_share, level=level / 4):
            return int(float(f"{multiple * n_calibration_rows:.2g}"))
    return None


def _would_pass(tally: Tally, size_ratio: float, level: float) -> bool:
    """Say whether some step would pass all its bounds with `size_ratio` times these counts."""
    upper_limits = tally.ask(lambda test: test.scaled(size_ratio).upper_confidence_limits(level))
    return bool((upper_limits <= tally.bounds.limits).all(axis=1).any())


def attainable_goals(
    goals: Goals, tally: Tally, review_shares: np.ndarray, levels: np.ndarray
) -> list[AttainableGoals]:
    """Suggest, for each goal, the least loosening of it alone that would let some step pass.

    If no single goal will do, all are loosened together. `review_shares` is the share of the rows
    that go to review at each step, and `levels` has each bound's significance level.
    """
    bounds = tally.bounds
    upper_limits = np.empty(tally.events.shape)
    for level in np.unique(levels):
        at_level = tally.ask(methodcaller("upper_confidence_limits", level))
        upper_limits[:, levels == level] = at_level[:, levels == level]
    # These are steps × bounds. A bound that fails gets a limit, in whole percent, that would pass.
    with_margin = np.ceil(100 * upper_limits * (1 + SUGGESTION_MARGIN)) / 100
    passing_rates = np.where(upper_limits > bounds.limits, with_margin, bounds.limits)
    loosening_factors = passing_rates / bounds.limits
    max_suggested = [
        MAX_SUGGESTED_ERROR_RATE if goal_type.limits_errors else MAX_SUGGESTED_REVIEW_SHARE
        for goal_type in bounds.kinds
    ]
    is_worth_suggesting = (passing_rates <= np.maximum(max_suggested, bounds.limits)).all(axis=1)

    def loosen(may_loosen: np.ndarray) -> AttainableGoals | None:
        """Loosen only the marked bounds, at the step that needs the least loosening, if any can."""
        is_eligible = (loosening_factors[:, ~may_loosen] == 1).all(axis=1) & is_worth_suggesting
        if not is_eligible.any():
            return None
        # A tie goes to the earliest step, which has the least review.
        step = np.argmin(np.where(is_eligible, loosening_factors.max(axis=1), np.inf))
        looser_bounds = [
            replace(bound, limit=bound.kind.highest_rate(rate))
            for bound, rate in zip(bounds.items, passing_rates[step].tolist(), strict=True)
        ]
        # Each goal's limit becomes the loosest of its bounds'.
        looser_goals = goals.loosened(looser_bounds)
        return AttainableGoals(goals=looser_goals, review=float(review_shares[step]))

    goal_of_bounds = np.array([bound.goal for bound in bounds.items])
    suggestions = [loosen(goal_of_bounds == goal_name) for goal_name in goals.limits]
    if not any(suggestions):
        suggestions = [loosen(np.ones(len(goal_of_bounds), bool))]
    return [suggestion for suggestion in suggestions if suggestion and suggestion.goals != goals]


def _min_trials_to_certify(max_rate: float, level: float) -> int:
    """Return the fewest trials with which an exact binomial test can certify a limit on a rate.

    The best case is no event among n trials, whose p-value is (1 − max_rate)ⁿ.
    """
    return math.ceil(math.log(level) / math.log(1 - max_rate))


def impossible_goal_warnings(goals: Goals, rows: pd.DataFrame) -> Iterator[str]:
    """Yield a warning for each goal that has too few calibration rows for any model to meet it.

    `rows` has the class ("label"), groups and split of all the rows. No model is needed, so this
    can be said before any training. `BoundRows.sizes` counts the independent rows that each bound
    is about. A bound's `title` names those rows, and its `option` is its goal and limit as the user
    types them. `full_list` joins texts into one.
    """
    # This respells the classes that the goals name to match the rows, as "1.0" to "1".
    goals = goals.for_classes(rows["label"].cat.categories)
    # `in_split` gives a mask of a split's rows. "imbalanced" asks for them as they were given, and
    # not for a subsample in which each class has equally many rows of each group.
    validation = rows[in_split(rows, "validation", "imbalanced")]
    calibration = rows[in_split(rows, "calibration", "imbalanced")]
    # The validation rows decide which groups are large enough to have bounds.
    bounds = covered_bounds(goals, validation).bounds
    # For each goal and limit, this has the number of rows in each set of rows that is too small.
    too_small: dict[tuple, dict[str, int]] = defaultdict(dict)
    for bound, size in zip(bounds, BoundRows(bounds, calibration).sizes.tolist(), strict=True):
        needed = _min_trials_to_certify(bound.kind.highest_rate(bound.limit), goals.level)
        if size < needed:
            too_small[bound.kind, bound.option, needed][bound.title] = size
    for (goal_type, option, needed), sizes_by_title in too_small.items():
        smallest_size = max(min(sizes_by_title.values()), 1)
        # This solves (1 − rate)ⁿ = level for the rate, and rounds it up to a whole percent.
        lowest_rate = math.ceil(100 * (1 - goals.level ** (1 / smallest_size))) / 100
        listed = full_list(f"{title} ({size})" for title, size in sizes_by_title.items())
        yield (
            f"{option} cannot be certified, whatever the model: it takes {needed:,} calibration "
            f"rows, and there are fewer of {listed}. "
            f"Those allow {goal_type.highest_rate(lowest_rate):g} at best. "
            "Loosen the goal, or provide more calibration rows."
        )
