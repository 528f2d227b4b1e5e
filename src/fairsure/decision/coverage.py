"""Which of the goals' bounds can be certified, by the sizes of the groups and cells."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from fairsure.data.groups import attributes_of, group_display_names
from fairsure.decision.goals import Bound, Goals


@dataclass(frozen=True)
class CoveredBounds:
    bounds: list[Bound]  # to certify
    uncovered: list[Bound]  # on too few rows to certify, though they can refute a policy
    left_out: list[str]  # the titles of the groups and cells that have too few rows


def covered_bounds(goals: Goals, validation: pd.DataFrame) -> CoveredBounds:
    """Validation rows decide what is covered, so that the calibration rows decide nothing."""
    attributes, classes = attributes_of(validation), list(validation["label"].cat.categories)
    promises = [goal for goal in goals.promises if goal.limits_errors]
    bounds, uncovered, left_out = [], [], []
    for attribute in attributes:
        groups = attribute.groups
        names = group_display_names(
            [attribute.name] * len(groups), groups, several=len(attributes) > 1
        )
        is_compared = dict(zip(classes, attribute.large_cell_sizes > 0, strict=True))
        for (code, title), goal in product(enumerate(names), promises):
            for bound in goal.bounds(classes, attribute.name, groups[code], title):
                has_rows = is_compared[bound.label] if bound.label else attribute.is_large_group
                if has_rows[code] and not (goal.compares_groups and has_rows.sum() < 2):
                    bounds.append(bound)
                    continue
                remark = " (in the gap)" if has_rows[code] else ""
                left_out.append(bound.title + remark if attribute.is_large_group[code] else title)
                if not goal.compares_groups:
                    uncovered.append(bound)
    # Rows outside the covered cells, and a class with no such cell, are bounded over all rows.
    is_covered = np.any(
        [a.is_large_cell[a.cells.labels, a.cells.groups] for a in attributes], axis=0
    )
    bounded = {(bound.goal, bound.label) for bound in bounds} if is_covered.all() else set()
    bounds += [b for b in overall_bounds(goals, classes) if (b.goal, b.label) not in bounded]
    return CoveredBounds(bounds, uncovered, list(dict.fromkeys(left_out)))


def overall_bounds(goals: Goals, classes: list[str]) -> list[Bound]:
    """The goals' bounds over all rows, which need no groups."""
    promises = (goal for goal in goals.promises if not goal.compares_groups)
    return [bound for goal in promises for bound in goal.bounds(classes)]
