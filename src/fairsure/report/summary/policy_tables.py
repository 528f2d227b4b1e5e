"""A policy beside the incumbent: what it costs, and what each group gets."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairsure.decision.evaluation import CurvePoint, Evaluation, GroupOutcome
from fairsure.metrics.parity import largest_gap, least_fairness, worst_over_attributes
from fairsure.report.cells import rates_by_attribute
from fairsure.report.summary.cells import CellLine
from fairsure.report.summary.names import DisplayNames
from fairsure.report.table import Table
from fairsure.report.wording import count, number, with_interval

MOST_CLASSES = 5  # that get a line of their own
Misses = Callable[[GroupOutcome], int | None]


def per_thousand(part: float, whole: float) -> str:
    """With the digits that the same share has in percent."""
    return count(10 * float(f"{100 * part / whole:.1f}"))


def ledger(test: Evaluation, incumbent: str, names: DisplayNames) -> Table:
    """Per 1,000 test rows, under the policy and under the incumbent."""
    whole = test.overall
    reviewed = whole.rows - whole.accepted
    sides: dict[str, tuple[int, Misses]] = {
        "The policy": (reviewed, lambda outcome: outcome.accepted_errors),
        "Before": (0, lambda outcome: outcome.incumbent_errors),
    }
    if reviewed and whole.matched_errors is not None:
        sides["Before, with the same review"] = reviewed, lambda outcome: outcome.matched_errors

    def wrong(outcome: GroupOutcome) -> list[str]:
        return [per_thousand(misses(outcome) or 0, whole.rows) for _, misses in sides.values()]

    rows = [["Reviewed", *(per_thousand(size, whole.rows) for size, _ in sides.values())]]
    rows.append(["Wrong decisions", *wrong(whole)])
    by_change = sorted(
        test.classes, key=lambda c: -abs(c.accepted_errors - (c.incumbent_errors or 0))
    )
    for own in sorted(by_change[:MOST_CLASSES], key=lambda c: c.label != names.positive):
        label = own.label or ""
        rows.append([f"“{names.label(label)}” {names.error(label)}", *wrong(own)])
    if rest := by_change[MOST_CLASSES:]:
        sums = (sum(misses(own) or 0 for own in rest) for _, misses in sides.values())
        rows.append(["Other classes missed", *(per_thousand(size, whole.rows) for size in sums)])
    counts = len(rows)
    cells = pd.DataFrame([vars(cell) | {"compared": not cell.tiny} for cell in test.cells])
    missed = [
        [(misses(cell) or 0) / cell.rows for cell in test.cells] for _, misses in sides.values()
    ]
    tprs = list(rates_by_attribute(cells, 1 - np.array(missed)))
    rows.append(
        ["Largest gap, points", *map(number, 100 * worst_over_attributes(largest_gap, tprs))]
    )
    if len(test.by_group) == 2:  # with more groups the paper's sum over them says little
        rows.append(["Fairness, of 100", *map(number, least_fairness(tprs))])
    caption = f"On {whole.rows:,} test rows that set no threshold. A reviewed row counts as right."
    caption += f" “Before” is {incumbent} with no review."
    if len(sides) > 2:
        caption += " With the same review, it hands over the rows that it is least sure of."
    return Table(caption, ["Per 1,000 rows", *sides], rows, rules={counts})


def selection(lines: list[CellLine], names: DisplayNames, incumbent: str | None) -> Table:
    """Each group's precision and selection rate: for the positive class, or else by class."""
    own = [line for line in lines if names.positive in (None, line.label)]
    whose = f"“{names.label(names.positive)}”" if names.positive else "the class"
    caption = (
        f"Selected is the percent of a group's rows that are automatically decided to be {whose}, "
        "and precision the percent of those that are. "
    )
    caption += f"“Before” is {incumbent} with no review." if incumbent else "No row is reviewed."
    table = Table(caption, ["Group", "Selected", "Precision"], [])
    if incumbent:
        table.columns[1:] = ["Selected", "Selected before", "Precision", "Precision before"]
    for line in sorted(own, key=lambda line: (line.tiny, line.is_complement, line.title)):
        figures = [line.selected, line.selected_before, line.precision, line.precision_before]
        title = (line.group if names.positive else line.title) + " (too few rows)" * line.tiny
        table.rows.append([title, *map(number, figures if incumbent else figures[::2])])
    return table


def cell_table(lines: list[CellLine]) -> Table:
    caption = (
        "What the policy gives each cell of its test rows, in percent, with exact 95% intervals. A "
        "miss is a wrong automatic decision. The incumbent's misses are with no review."
    )
    columns = ["Group", "Class", "Test rows", "To review", "Missed", "The incumbent misses"]
    by_unit = any(line.by_unit is not None for line in lines)
    table = Table(caption, columns + ["Missed of the average unit"] * by_unit, [], stubs=2)
    for line in lines:
        figures = line.reviewed, line.before, line.by_unit
        reviewed, *others = (number(math.nan if value is None else value) for value in figures)
        names = [line.group + " (too few rows)" * line.tiny, line.label, count(line.rows)]
        missed = with_interval(line.missed, line.low, line.high)
        table.rows.append([*names, reviewed, missed, *others][: len(table.columns)])
    return table


@dataclass(frozen=True)
class Axis:
    """From 0 to a round number."""

    ticks: list[float]

    @classmethod
    def reaching(cls, most: float) -> "Axis":
        power = 10 ** math.floor(math.log10(max(most, 0.1) / 5))
        step = next(times * power for times in (1, 2, 5, 10) if 5 * times * power >= most)
        return cls([round(n * step, 6) for n in range(max(math.ceil(most / step), 1) + 1)])

    def share(self, value: float) -> float:
        return round(100 * value / self.ticks[-1], 2)


def axes(curve: tuple[CurvePoint, ...]) -> tuple[Axis, Axis]:
    highest = max(max(point.missed, point.incumbent_missed or 0) for point in curve)
    return Axis.reaching(max(point.review for point in curve)), Axis.reaching(highest)
