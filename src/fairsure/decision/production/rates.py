"""This module lists the rates that `fairsure monitor` tests on rows from production.

A *policy* is a classifier's decision rule together with checks that send some rows to a person for
review. A row is *missed* if it gets a wrong decision with no review. An *attribute*, such as sex,
divides the rows into *groups*. A *cell* is the rows of one class in one group, and a *label* is the
name of a class. A *unit* is a set of rows that are not independent, such as one patient's.

A *goal* is a limit that the user set on a rate, such as that of missed rows, and a `Bound` is that
limit in one group or cell. A `Decision` is the record of a policy. Its `certificate` has the bounds
that held-out rows proved, or *certified*. Its `test` has the counts on the test rows, as a
`GroupOutcome` for each cell. Those were shown in the *report*, the document that fairsure wrote
when it chose the policy. `rows` has a categorical column "label", and one named "group:<attribute>"
for each attribute. GROUP is that prefix, and `attribute_columns` lists those columns.

A bound has a `limit`, the `attribute`, `group` and `label` of its rows (None for all), and a
`title` that names those rows for display. Its `option` is its goal as the user types it, such as
"--max-miss 0.1". `Goals` holds all the user's goals, and lists them as `promises`. A goal's
`bounds` method makes its bounds for one group. `MaxMiss` is the goal that limits the missed
fraction of each cell, and `goals.miss_limit(label)` is that limit for a class, or None.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairsure.data.groups import EVERYONE, GROUP, attribute_columns, group_display_names
from fairsure.decision.coverage import overall_bounds
from fairsure.decision.evaluation import GroupOutcome
from fairsure.decision.goals import Bound, Goals
from fairsure.decision.goals.max_miss import MaxMiss
from fairsure.decision.record import Decision
from fairsure.metrics.shares import upper_limit

REPORT_HEADING = "Misses no worse than in the policy's report"


@dataclass(frozen=True)
class MonitoredRate:
    """One rate to test against its limit, and the way to print the result."""

    bound: Bound
    heading: str  # rates with the same heading get one verdict together
    remark: str = ""  # printed after the rate's counts
    is_optional: bool = False  # whether it is tested only once it has rows


class _Group(NamedTuple):
    """One group of the production rows."""

    attribute: str
    name: str
    title: str  # the name to display, which may include the attribute


def monitored_rates(decision: Decision, rows: pd.DataFrame) -> list[MonitoredRate]:
    """List all the rates to test on these rows from production, which came after deployment.

    They are the certified bounds, the goals' bounds over all rows (`overall_bounds`, which skips
    limits on the difference between groups) and in the groups that were not certified, and the
    misses of the classes whose misses no goal limits.
    """
    classes = list(rows["label"].cat.categories)
    groups = list(_list_groups(rows))
    # A rate that is too high over all rows is too high in some group. So the bounds over all rows
    # can show that a goal is broken even where the rows' groups are unknown.
    bounds_over_all_rows = overall_bounds(decision.goals, classes)
    guaranteed_bounds = list(dict.fromkeys([*decision.certificate.bounds, *bounds_over_all_rows]))
    rates = [
        *(MonitoredRate(bound, heading=bound.option) for bound in guaranteed_bounds),
        *_rates_outside_certificate(decision.goals, guaranteed_bounds, classes, groups),
        *_rates_without_miss_goal(decision, classes, groups),
    ]
    if [group.name for group in groups] != [EVERYONE]:
        return rates
    # With no group columns all rows are the one group, so each rate would be listed twice.
    return [rate for rate in rates if rate.bound.group is None]


def _list_groups(rows: pd.DataFrame) -> Iterator[_Group]:
    """Yield every group of every attribute that the rows have.

    If there are several attributes, a group's title includes its own, as in "sex: female".
    """
    columns = attribute_columns(rows)
    for column in columns:
        attribute = column.removeprefix(GROUP)
        names = list(rows[column].cat.categories)
        attribute_of_each = [attribute for _ in names]
        titles = group_display_names(attribute_of_each, names, several=len(columns) > 1)
        for name, title in zip(names, titles, strict=True):
            yield _Group(attribute=attribute, name=name, title=title)


def _rates_outside_certificate(
    goals: Goals, guaranteed_bounds: list[Bound], classes: list[str], groups: list[_Group]
) -> Iterator[MonitoredRate]:
    """Yield the goals' bounds in the groups and cells that are new, or were too small to certify.

    `guaranteed_bounds` are tested already, and are skipped. Only the goals that limit wrong
    decisions (`limits_errors`) are used, and not those that limit review, nor the difference
    between groups (`compares_groups`).
    """
    # A title is only for display and may have changed, so bounds are compared without it.
    untitled_guaranteed = {replace(bound, title="") for bound in guaranteed_bounds}
    group_goals = [
        goal for goal in goals.promises if goal.limits_errors and not goal.compares_groups
    ]
    for group, goal in product(groups, group_goals):
        for bound in goal.bounds(classes, group.attribute, group.name, group.title):
            if replace(bound, title="") not in untitled_guaranteed:
                heading = f"{bound.option}, in groups outside the certificate"
                yield MonitoredRate(bound, heading, is_optional=True)


def _rates_without_miss_goal(
    decision: Decision, classes: list[str], groups: list[_Group]
) -> list[MonitoredRate]:
    """List limits on misses, taken from the report, for the classes whose misses no goal limits.

    A cell for which the report gives no limit is held to the highest limit in its class.
    """

    def cell_of(bound: Bound) -> tuple[str | None, str | None, str | None]:
        """Return the attribute, group and class that say which rows a bound is about."""
        return bound.attribute, bound.group, bound.label

    rate_by_cell = {cell_of(rate.bound): rate for rate in _rates_from_report(decision)}
    loosest_by_class: dict[str, float] = {}
    for rate in rate_by_cell.values():
        if label := rate.bound.label:
            loosest_by_class[label] = max(rate.bound.limit, loosest_by_class.get(label, 0))
    fallback_goal = MaxMiss(limits=loosest_by_class)  # It makes no bounds for any other class.
    for group in groups:
        for bound in fallback_goal.bounds(classes, group.attribute, group.name, group.title):
            if cell_of(bound) not in rate_by_cell:
                rate_by_cell[cell_of(bound)] = MonitoredRate(
                    bound, REPORT_HEADING, remark="; the report lacks it", is_optional=True
                )
    return list(rate_by_cell.values())


def _rates_from_report(decision: Decision) -> Iterator[MonitoredRate]:
    """Yield a limit on misses, from the test rows, for each cell and class that no goal limits.

    It is the highest rate that the test rows leave plausible: the upper Clopper-Pearson confidence
    limit. The significance level (`goals.level`, or 1 − confidence) is divided among the limits
    (Bonferroni), so that all hold together. A cell whose test rows were all missed gets none.
    """
    counts_by_bound = _count_test_misses(decision)
    for bound, (size, missed) in counts_by_bound.items():
        if missed < size:
            significance_level = decision.goals.level / len(counts_by_bound)
            limit = float(upper_limit(missed, size, significance_level))
            remark = f"; the report has {100 * missed / size:.1f}%"
            yield MonitoredRate(replace(bound, limit=limit), REPORT_HEADING, remark=remark)


def _count_test_misses(decision: Decision) -> dict[Bound, np.ndarray]:
    """Give [size, misses] on the test rows for the cells and classes whose misses no goal limits.

    The keys are bounds on the misses of those cells and classes, with 1 as a placeholder limit. A
    size is a number of units, or else of rows. `test.title(cell)` is the name to display for the
    cell's group.
    """
    test = decision.test
    if not test:  # There were no test rows.
        return {}
    cells = [cell for cell in test.cells if not decision.goals.miss_limit(cell.label or "")]
    counts_by_bound = {}
    for cell in cells:
        counts = _size_and_misses(cell)
        cell_bound = Bound(
            goal=MaxMiss.name,
            limit=1,
            attribute=cell.attribute,
            group=cell.group,
            label=cell.label,
            title=f"{cell.label} / {test.title(cell)}",
        )
        counts_by_bound[cell_bound] = counts
        # Every attribute divides up the same rows, so a class's total sums over only the first.
        if cell.attribute == cells[0].attribute:
            class_bound = Bound(
                goal=MaxMiss.name, limit=1, label=cell.label, title=f"{cell.label} / all rows"
            )
            counts_by_bound[class_bound] = counts_by_bound.get(class_bound, 0) + counts
    return counts_by_bound


def _size_and_misses(cell: GroupOutcome) -> np.ndarray:
    """Return [size, misses] of one cell of the test rows, in units if it has any, or else in rows.

    `cell.units` and `cell.rows` are counts, and the first is None if the rows are independent.
    `units_missed` is the sum, over the cell's units, of the missed fraction of each one's rows.
    """
    if cell.units:
        return np.array([cell.units, cell.units_missed])
    missed_rows = cell.accepted_errors  # wrong, and not sent to review
    return np.array([cell.rows, missed_rows])
