"""Builds the summary's tables, and its plot's axes, which compare a policy with the incumbent.

A *policy* is a model's decision rule, with the checks that send uncertain rows to a person for
*review*. A reviewed row counts as right, and the other rows are *accepted*. A *miss* is a row that
gets a wrong automatic decision. The *incumbent* is the baseline model that the user would run
without a policy.

An *attribute* is one way to group rows, such as sex, and a *cell* is the rows of one class (its
`label`) in one group. A *tiny* cell has too few rows to be compared. An `Evaluation` holds a
policy's counts of test rows, with a `GroupOutcome` for all rows and for each class, group and cell.
A `CellLine` holds one cell's rates in percent, and `DisplayNames` says what to call the classes. A
`GroupOutcome` counts its `rows`, those `accepted`, the policy's misses (`accepted_errors`) and the
incumbent's (`incumbent_errors`). "With no review" means that the model decides every row. A `Table`
holds formatted text. `number` and `count` format a decimal and a whole number.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from fairsure.decision.evaluation import CurvePoint, Evaluation, GroupOutcome
from fairsure.report.summary.cells import CellLine
from fairsure.report.summary.names import DisplayNames, is_complement
from fairsure.report.table import Table
from fairsure.report.wording import MISSING, count, number, with_interval

MAX_LISTED_CLASSES = 5  # the comparison table sums any further classes in one row
MAX_AXIS_STEPS = 5
MIN_AXIS_SCALE_PERCENT = 0.1  # smaller values get the same steps as this one
TOO_FEW_ROWS = " (too few rows)"


@dataclass(frozen=True)
class Scenario:
    """One way to decide the test rows, which is one column of the comparison table."""

    title: str
    reviewed_rows: int
    read_misses: Callable[[GroupOutcome], int | None]  # picks its count from the stored counts

    def count_misses(self, outcomes: list[GroupOutcome]) -> int:
        """Add up this scenario's misses in these classes or cells. A missing count is 0."""
        return sum(self.read_misses(outcome) or 0 for outcome in outcomes)


def per_thousand(rows: float, total_rows: float) -> str:
    """Format a share as a count per 1,000.

    It is first rounded as a percentage, so that 158 per 1,000 always goes with 15.8% elsewhere.
    """
    return count(10 * float(f"{100 * rows / total_rows:.1f}"))


def comparison_table(
    test: Evaluation, baseline: str, names: DisplayNames, has_all_test_rows: bool
) -> Table:
    """Compare the policy with the incumbent: reviews and misses per 1,000 rows, then by cell.

    `baseline` is what the reader knows the incumbent as, such as "the model alone". Unless the
    policy `has_all_test_rows`, the incumbent's worst rate is left out, since the report gives
    that once, on all the rows.
    """
    scenarios = _list_scenarios(test.overall, baseline)
    rows_of_counts = _review_and_miss_rows(test, scenarios, names)
    worst_cell_row = ["Worst error rate in a group, %", *map(number, worst_rates(test))]
    if not has_all_test_rows:
        worst_cell_row[2] = MISSING
    caption = f"On {test.overall.rows:,} test cases. A reviewed case counts as right."
    if any(cell.tiny for cell in test.cells):
        caption += " The worst rate leaves out the groups with too few cases."
    if len(scenarios) > 2:
        caption += f" Simple review takes the cases that {baseline} is least certain of."
    return Table(
        caption=caption,
        columns=["Per 1,000 cases", *(scenario.title for scenario in scenarios)],
        rows=[*rows_of_counts, worst_cell_row],
        rules={len(rows_of_counts)},
    )


def _list_scenarios(overall: GroupOutcome, baseline: str = "the incumbent") -> list[Scenario]:
    """List the policy, the incumbent with no review, and the incumbent with as much review.

    In the last, the incumbent's least confident rows are reviewed, and its misses are stored as
    `matched_errors`. It is left out if that count is missing, or if the policy reviews nothing.
    """
    reviewed_rows = overall.rows - overall.accepted
    scenarios = [
        Scenario("This policy", reviewed_rows, lambda outcome: outcome.accepted_errors),
        Scenario(baseline[0].upper() + baseline[1:], 0, lambda outcome: outcome.incumbent_errors),
    ]
    if reviewed_rows and overall.matched_errors is not None:
        title = "Simple review"
        scenarios.append(Scenario(title, reviewed_rows, lambda outcome: outcome.matched_errors))
    return scenarios


def _review_and_miss_rows(
    test: Evaluation, scenarios: list[Scenario], names: DisplayNames
) -> list[list[str]]:
    """Build the table's rows of counts per 1,000: reviews, all misses, and misses by class.

    The classes whose misses the policy changes most get a row each, with the positive class first.
    There is a positive class (`names.positive`) only if there are exactly two.
    """
    total_rows = test.overall.rows

    def misses_row(title: str, outcomes: list[GroupOutcome]) -> list[str]:
        """Build one table row, with each scenario's misses in these outcomes together."""
        misses = [scenario.count_misses(outcomes) for scenario in scenarios]
        return [title, *(per_thousand(missed_rows, total_rows) for missed_rows in misses)]

    reviews = [per_thousand(scenario.reviewed_rows, total_rows) for scenario in scenarios]
    rows = [["Reviewed", *reviews], misses_row("Wrong decisions", [test.overall])]
    most_changed_first = sorted(
        test.classes,
        key=lambda outcome: -abs(outcome.accepted_errors - (outcome.incumbent_errors or 0)),
    )
    listed_classes = most_changed_first[:MAX_LISTED_CLASSES]
    for outcome in sorted(listed_classes, key=lambda outcome: outcome.label != names.positive):
        label = outcome.label or ""
        error = names.error(label)
        is_clear_alone = names.positive and len(names.outcomes) == 2  # as "wrongly approved" is
        title = error.capitalize() if is_clear_alone else f"{names.decision(label)} {error}"
        rows.append(misses_row(title, [outcome]))
    if other_classes := most_changed_first[MAX_LISTED_CLASSES:]:
        rows.append(misses_row("Other classes missed", other_classes))
    return rows


def worst_rates(test: Evaluation) -> list[float]:
    """Return the highest miss rate of any cell that is large enough, in each scenario."""
    cells = [
        cell for cell in test.cells if not (cell.tiny or is_complement(cell.attribute, cell.group))
    ]
    return [
        max((100 * scenario.count_misses([cell]) / cell.rows for cell in cells), default=math.nan)
        for scenario in _list_scenarios(test.overall)
    ]


def selection_table(
    cells: list[CellLine], names: DisplayNames, incumbent_name: str | None
) -> Table:
    """Tabulate each group's selection rate and precision, beside the incumbent's if one is named.

    They are given for the positive class if there are exactly two classes, and otherwise for each
    class. A *complement* is the non-members of a yes/no attribute, such as "not muslim".
    Complements, and then tiny cells, come last.
    """
    class_name = f"“{names.label(names.positive)}”" if names.positive else "the class"
    caption = (
        "Selected is the percent of a group's cases that are automatically decided to be "
        f"{class_name}, and precision the percent of those that are. "
    )
    if incumbent_name:
        caption += f"“Before” is {incumbent_name}, with no review."
        columns = ["Group", "Selected", "Selected before", "Precision", "Precision before"]
    else:
        columns = ["Group", "Selected", "Precision"]
    listed = [cell for cell in cells if names.positive in (None, cell.label)]
    rows = []
    for cell in sorted(listed, key=lambda cell: (cell.is_tiny, cell.is_complement, cell.title)):
        title = cell.group if names.positive else cell.title
        if cell.is_tiny:
            title += TOO_FEW_ROWS
        if incumbent_name:
            rates = [
                cell.selection_rate,
                cell.incumbent_selection_rate,
                cell.precision,
                cell.incumbent_precision,
            ]
        else:
            rates = [cell.selection_rate, cell.precision]
        rows.append([title, *map(number, rates)])
    return Table(caption=caption, columns=columns, rows=rows)


def cell_table(cells: list[CellLine]) -> Table:
    """Tabulate each cell's review rate and miss rate under the policy, beside the incumbent's.

    Where rows come in *units* that are not independent, such as one patient's rows, a last column
    has the mean over units of each unit's miss rate. The policy's miss rate is shown with the low
    and high ends of its interval.
    """
    caption = (
        "What each cell of the policy's test rows gets, in percent, with exact 95% intervals. A "
        "miss is a wrong automatic decision. The incumbent's misses are with no review."
    )
    columns = ["Group", "Class", "Test rows", "To review", "Missed", "The incumbent misses"]
    has_units = any(cell.unit_miss_rate is not None for cell in cells)
    if has_units:
        columns.append("Missed of the average unit")
    rows = []
    for cell in cells:
        row = [
            cell.group + TOO_FEW_ROWS if cell.is_tiny else cell.group,
            cell.label,
            count(cell.rows),
            _format_optional(cell.review_rate),
            with_interval(cell.miss_rate, cell.miss_rate_low, cell.miss_rate_high),
            _format_optional(cell.incumbent_miss_rate),
        ]
        if has_units:
            row.append(_format_optional(cell.unit_miss_rate))
        rows.append(row)
    return Table(caption=caption, columns=columns, rows=rows, stubs=2)  # two columns hold words


def _format_optional(value: float | None) -> str:
    """Format a number, or show a dash for None."""
    return number(math.nan if value is None else value)


@dataclass(frozen=True)
class Axis:
    """A plot's axis, with evenly spaced ticks from 0 to a round number."""

    ticks: list[float]

    @classmethod
    def covering(cls, largest_value: float) -> "Axis":
        """Build an axis that reaches this value, in steps of 1, 2 or 5 times a power of ten."""
        smallest_step = max(largest_value, MIN_AXIS_SCALE_PERCENT) / MAX_AXIS_STEPS
        power_of_ten = 10 ** math.floor(math.log10(smallest_step))
        step = next(
            factor * power_of_ten
            for factor in (1, 2, 5, 10)
            if MAX_AXIS_STEPS * factor * power_of_ten >= largest_value
        )
        step_count = max(math.ceil(largest_value / step), 1)
        return cls([round(index * step, 6) for index in range(step_count + 1)])

    def position(self, value: float) -> float:
        """Return where a value lies on the axis, in percent of the axis's length."""
        return round(100 * value / self.ticks[-1], 2)


@dataclass(frozen=True)
class CurveAxes:
    """The axes of the plot of misses (`y`) against review (`x`), both in percent of all rows."""

    x: Axis
    y: Axis


def fit_curve_axes(curve: tuple[CurvePoint, ...]) -> CurveAxes:
    """Choose axes that hold the policy's and the incumbent's misses at each amount of review.

    A `CurvePoint` is one uncertainty threshold. It has the percents of all test rows that go to
    `review`, that are `missed`, and that the incumbent misses with as much review.
    """
    most_review = max(point.review for point in curve)
    most_misses = max(max(point.missed, point.incumbent_missed or 0) for point in curve)
    return CurveAxes(x=Axis.covering(most_review), y=Axis.covering(most_misses))
