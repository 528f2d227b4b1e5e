"""When goals cannot be met: what stood in the way, and what could be had."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairsure.common.errors import full_list
from fairsure.data.splits import in_split
from fairsure.decision.coverage import covered_bounds
from fairsure.decision.goals import Goals
from fairsure.decision.tally import BoundCount, BoundRows, Tally

MOST_TIMES_THE_ROWS = 10_000
LOOSEST = 0.5  # a limit on errors that is still worth suggesting
SLACK = 0.1  # added to an attainable limit, as a share of it: the next test has its own noise


@dataclass(frozen=True)
class AttainableGoals:
    """Looser goals that the calibration rows suggest could be met. It is an estimate."""

    goals: Goals
    review: float


def obstacles(failed: Tally, level: float) -> list[BoundCount]:
    """The bounds that failed a test at this level, the worst first."""
    p_values, rates, counts = failed.p_values()[0], failed.rates()[0], []
    for place in np.argsort(-p_values, kind="stable")[: np.sum(p_values > level)].tolist():
        count, needed = failed.count_of(place), rows_for(failed.bounds.limits[place], level)
        gap = float(rates[place]) if count.bound.kind.compares_groups else None
        counts.append(replace(count, needed=needed if count.trials < needed else None, gap=gap))
    return counts


def rows_needed(calibration: Tally, seen: Tally, size: int, level: float) -> int | None:
    """Roughly how many calibration rows would pass if the rates `seen` held; None if none would."""
    share = calibration.trials[0].sum() / max(seen.trials[0].sum(), 1)
    for times in np.geomspace(1.2, MOST_TIMES_THE_ROWS, 60):
        ends = seen.ask(lambda test: test.scaled(times * share).upper_ends(level / 4))  # noqa: B023
        if (ends <= seen.bounds.limits).all(axis=1).any():
            return int(float(f"{times * size:.2g}"))
    return None


def attainable(
    goals: Goals, tally: Tally, reviews: np.ndarray, level: float
) -> list[AttainableGoals]:
    """For each goal, the least loosening of it alone that would do; failing that, of them all.

    `reviews` is the share of the rows that is reviewed at each step.
    """
    bounds, ends = tally.bounds, tally.ask(lambda test: test.upper_ends(level))
    rates = np.where(ends > bounds.limits, np.ceil(100 * ends * (1 + SLACK)) / 100, bounds.limits)
    excess, names = rates / bounds.limits, np.array([bound.goal for bound in bounds.items])
    loosest = [LOOSEST if kind.limits_errors else 0.99 for kind in bounds.kinds]
    is_useful = (rates <= np.maximum(loosest, bounds.limits)).all(axis=1)
    options: list[AttainableGoals] = []
    for free in [*(names == name for name in goals.limits), np.ones(len(names), bool)]:
        fits = (excess[:, ~free] == 1).all(axis=1) & is_useful
        if fits.any() and not (options and free.all()):
            step = np.argmin(np.where(fits, excess.max(axis=1), np.inf))  # at the least review
            looser = (
                replace(bound, limit=bound.kind.highest_rate(rate))
                for bound, rate in zip(bounds.items, rates[step].tolist(), strict=True)
            )
            options.append(AttainableGoals(goals.loosened(looser), float(reviews[step])))
    return [option for option in options if option.goals != goals]


def rows_for(rate: float, level: float) -> int:
    """The fewest trials that can certify a rate, which they do only with no event among them."""
    return math.ceil(math.log(level) / math.log(1 - rate))


def impossible_goal_warnings(goals: Goals, rows: pd.DataFrame) -> Iterator[str]:
    """The goals that no model could meet with the calibration rows among these prepared rows."""
    goals = goals.for_classes(rows["label"].cat.categories)
    validation, calibration = (
        rows[in_split(rows, split, "imbalanced")] for split in ("validation", "calibration")
    )
    bounds = covered_bounds(goals, validation).bounds
    too_small: dict[tuple, dict[str, int]] = defaultdict(dict)
    for bound, size in zip(bounds, BoundRows(bounds, calibration).sizes.tolist(), strict=True):
        if size < (needed := rows_for(bound.kind.highest_rate(bound.limit), goals.level)):
            too_small[bound.kind, bound.option, needed][bound.title] = size
    for (kind, option, needed), sizes in too_small.items():
        least = math.ceil(100 * (1 - goals.level ** (1 / max(min(sizes.values()), 1)))) / 100
        yield (
            f"{option} cannot be certified, whatever the model: it takes {needed:,} calibration "
            f"rows, and there are fewer of {full_list(f'{t} ({n})' for t, n in sizes.items())}. "
            f"Those allow {kind.highest_rate(least):g} at best."
        )
