"""Which rates `monitor` watches in later rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd

from fairsure.data.groups import GROUP, attribute_columns, group_display_names
from fairsure.decision.coverage import overall_bounds
from fairsure.decision.goals import Bound
from fairsure.decision.goals.max_miss import MaxMiss
from fairsure.decision.record import Decision
from fairsure.metrics.shares import upper_limit

AS_REPORTED = "Misses no worse than in the policy's report"


@dataclass(frozen=True)
class MonitoredRate:
    bound: Bound
    heading: str  # those with the same one get a verdict together
    remark: str = ""
    is_optional: bool = False  # whether it is watched only once it has rows


def monitored_rates(decision: Decision, rows: pd.DataFrame) -> list[MonitoredRate]:
    """The certified bounds, the same for every other group and for all rows, and the report's."""
    classes, goals = list(rows["label"].cat.categories), decision.goals
    # Where a rate is too high over all rows, it is in some group. That needs no groups to see.
    certified = dict.fromkeys([*decision.certificate.bounds, *overall_bounds(goals, classes)])
    rates = [MonitoredRate(bound, bound.option) for bound in certified]
    covered = {replace(bound, title="") for bound in certified}
    in_groups = [goal for goal in goals.promises if goal.limits_errors and not goal.compares_groups]
    for group, goal in product(_groups_in(rows), in_groups):
        for bound in goal.bounds(classes, *group):
            if replace(bound, title="") not in covered:
                heading = f"{bound.option}, in groups outside the certificate"
                rates.append(MonitoredRate(bound, heading, is_optional=True))
    reported = {
        (r.bound.attribute, r.bound.group, r.bound.label): r for r in _as_reported(decision)
    }
    # A cell that the report lacks is held to the loosest limit in its class.
    by_limit = sorted((rate.bound for rate in reported.values()), key=lambda bound: bound.limit)
    loosest = MaxMiss(limits={bound.label or "": bound.limit for bound in by_limit})
    for bound in (b for group in _groups_in(rows) for b in loosest.bounds(classes, *group)):
        lacking = MonitoredRate(bound, AS_REPORTED, "; the report lacks it", is_optional=True)
        reported.setdefault((bound.attribute, bound.group, bound.label), lacking)
    return rates + list(reported.values())


def _groups_in(rows: pd.DataFrame) -> Iterator[tuple[str, str, str]]:
    """The attribute, name and title of each group."""
    columns = attribute_columns(rows)
    for column in columns:
        attribute, groups = column.removeprefix(GROUP), list(rows[column].cat.categories)
        names = group_display_names([attribute] * len(groups), groups, several=len(columns) > 1)
        yield from ((attribute, *pair) for pair in zip(groups, names, strict=True))


def _as_reported(decision: Decision) -> Iterator[MonitoredRate]:
    """Where no goal limits a class's misses: the most that the report's test rows allow for."""
    if not (test := decision.test):
        return
    cells = [cell for cell in test.cells if not decision.goals.miss_limit(cell.label or "")]
    counts = {}  # of rows or units, and of their misses
    for cell in cells:
        title = f"{cell.label} / {test.title(cell)}"
        by_unit = (cell.units, cell.units_missed)
        by_row = (cell.rows, cell.accepted_errors)
        own = np.array(by_unit if cell.units else by_row)
        counts[Bound(MaxMiss.name, 1, cell.attribute, cell.group, cell.label, title)] = own
        if cell.attribute == cells[0].attribute:
            whole = Bound(MaxMiss.name, 1, label=cell.label, title=f"{cell.label} / all rows")
            counts[whole] = counts.get(whole, 0) + own
    for bound, (size, missed) in counts.items():
        if missed < size:
            limit = float(upper_limit(missed, size, decision.goals.level / len(counts)))
            remark = f"; the report has {100 * missed / size:.1f}%"
            yield MonitoredRate(replace(bound, limit=limit), AS_REPORTED, remark)
