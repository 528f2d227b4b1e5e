"""Computes each cell's test results for the summary, under a policy or under a model alone.

An *attribute* is one way to group rows, such as sex, and a *cell* is the rows of one class (its
`label`) in one group. A *tiny* cell has too few rows to be compared. An *identity* is a yes/no
attribute such as "muslim": its members' group has the attribute's name, and its *complement* is the
group "not muslim", which exists only so that the members can be compared with it.

A *policy* is a model's decision rule, with the checks that send uncertain rows to a person for
*review*. The other rows are *accepted*. A *miss* is a row that gets a wrong automatic decision. The
*incumbent* is the baseline model that the user would run without a policy, and with no review.
TPR is the true-positive rate. All rates are in percent.

An `Evaluation` holds a policy's counts of test rows, with a `GroupOutcome` for each group and cell.
That counts its `rows`, those `accepted`, its misses (`accepted_errors`) and the incumbent's
(`incumbent_errors`). `DisplayNames` says what to call the cells, groups and errors. A *line* is a
`CellLine`. "With no review" means that the model decides every row. `SIGNIFICANCE_LEVEL` is 0.05.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairsure.decision.evaluation import Evaluation, GroupOutcome
from fairsure.metrics.shares import Share, gap_p_values
from fairsure.report.cells import SIGNIFICANCE_LEVEL, rates_by_attribute
from fairsure.report.summary.names import DisplayNames, is_complement

WORST_CELLS_SHOWN = 6  # the bar chart always shows this many of the cells with the most misses


@dataclass(frozen=True)
class CellLine:
    """One cell's display names and test results, which make one line of a table or chart."""

    title: str  # names the class and the group
    group: str  # the group's display name
    attribute: str
    in_group: str  # a phrase such as " in the group “female”"
    label: str
    error_word: str  # what to call its misses, such as "missed" or "wrongly flagged"
    rows: int
    is_tiny: bool
    is_complement: bool
    is_favourable: bool  # whether its class is the good outcome, so that a miss harms the person
    miss_rate: float
    miss_rate_low: float  # the two ends of its exact 95% interval
    miss_rate_high: float
    precision: float  # of the group's automatic decisions for this class
    selection_rate: float  # those decisions, as a share of the group's rows
    # This tests its miss rate against that of the rest of its class, and allows for the number of
    # cells. It is NaN if the cell is not compared.
    p_value: float
    # The rest are set only under a policy.
    review_rate: float | None = None
    incumbent_miss_rate: float | None = None
    incumbent_precision: float = math.nan
    incumbent_selection_rate: float = math.nan
    # Where rows come in units that are not independent, such as one patient's rows, this is the
    # mean of the units' miss rates. It is what a guarantee over units limits.
    unit_miss_rate: float | None = None

    @property
    def gain(self) -> float:
        """The gain over the incumbent: its miss rate minus this one, or 0 if that is unknown."""
        if self.incumbent_miss_rate is None:
            return 0.0
        return self.incumbent_miss_rate - self.miss_rate

    @property
    def is_significant(self) -> bool:
        """Whether its miss rate differs significantly from that of the rest of its class."""
        return self.p_value <= SIGNIFICANCE_LEVEL

    def rows_at(self, percent: float) -> int:
        """Convert one of its rates back into a number of rows."""
        return round(percent * self.rows / 100)

    @property
    def sort_key(self) -> tuple[bool, bool, float]:
        """A sort key: the highest miss rate first, with complements and then tiny cells last."""
        return self.is_tiny, self.is_complement, -self.miss_rate


@dataclass(frozen=True)
class BarChart:
    """The layout of the chart that has a bar for each cell's miss rate."""

    visible: list[CellLine]
    folded: list[CellLine]  # hidden until the reader opens them
    axis_end: float  # the miss rate that fills the chart's width


def _percent(count: float | None, total: float | None) -> float:
    """Return `count` in percent of `total`, or NaN if either is missing or the total is 0."""
    return 100 * count / total if count is not None and total else math.nan


def lines_under_policy(test: Evaluation, names: DisplayNames) -> list[CellLine]:
    """Turn a policy's counts of test rows into each cell's rates.

    The miss rate gets Clopper and Pearson's exact binomial interval. Where rows are not
    independent, such as one patient's, the counts are first divided by the design effect, which
    widens the interval. That is the factor by which their dependence inflates the variance. A
    `Share` is a count out of a total, with that factor.
    """
    group_sizes = {(group.attribute, group.group): group.rows for group in test.groups}
    misses = Share(
        np.array([cell.accepted_errors for cell in test.cells], float),
        np.array([cell.rows for cell in test.cells], float),
        np.array([cell.design_effect for cell in test.cells], float),
    )
    lows, highs = misses.interval()
    p_values = _test_gaps(test.cells)
    return [
        _line_under_policy(cell, group_sizes[cell.attribute, cell.group], (low, high), p, names)
        for cell, low, high, p in zip(test.cells, lows, highs, p_values, strict=True)
    ]


def _test_gaps(cells: list[GroupOutcome]) -> np.ndarray:
    """Test each cell's misses against the rest of its class, as a model's cells are tested."""
    frame = pd.DataFrame([vars(cell) | {"compared": not cell.tiny} for cell in cells])
    columns = frame[["accepted_errors", "rows", "design_effect"]].assign(position=frame.index)
    # Each attribute has an array of those four columns × classes × groups.
    arrays = list(rates_by_attribute(frame, columns.to_numpy(float).T)) if cells else []
    shares = [
        Share(np.nan_to_num(misses), np.nan_to_num(rows), np.nan_to_num(effects, nan=1))
        for misses, rows, effects, _ in arrays
    ]
    p_values = np.full(len(cells), np.nan)
    for (*_, positions), by_cell in zip(arrays, gap_p_values(shares), strict=True):
        is_compared = ~np.isnan(positions)
        p_values[positions[is_compared].astype(int)] = by_cell[is_compared]
    return p_values


def _line_under_policy(
    cell: GroupOutcome,
    group_size: int,
    miss_interval: tuple[float, float],
    p_value: float,
    names: DisplayNames,
) -> CellLine:
    """Turn one cell's counts into rates, under the policy and under the incumbent.

    `cell.selected` counts the rows of the whole group that are automatically decided to be of this
    class. `cell.units` counts the cell's units, such as patients, if its rows are not independent,
    and `cell.units_missed` is the sum of each unit's share of missed rows. `cell.missed` is the
    miss rate, and `cell.incumbent_selected` is the incumbent's `selected`.
    """
    label = cell.label or ""
    incumbent_miss_rate = None
    if cell.incumbent_errors is not None:
        incumbent_miss_rate = _percent(cell.incumbent_errors, cell.rows)
    incumbent_right = cell.rows - (cell.incumbent_errors or 0)
    return CellLine(
        title=names.cell(cell.attribute, cell.group, label),
        group=names.group(cell.attribute, cell.group),
        attribute=cell.attribute or "",
        in_group=names.in_group(cell.attribute, cell.group),
        label=label,
        is_favourable=label == names.favourable,
        p_value=p_value,
        error_word=names.error(label),
        rows=cell.rows,
        is_tiny=cell.tiny,
        is_complement=is_complement(cell.attribute, cell.group),
        miss_rate=cell.missed,
        miss_rate_low=miss_interval[0],
        miss_rate_high=miss_interval[1],
        precision=_percent(cell.accepted - cell.accepted_errors, cell.selected),
        selection_rate=_percent(cell.selected, group_size),
        review_rate=_percent(cell.rows - cell.accepted, cell.rows),
        incumbent_miss_rate=incumbent_miss_rate,
        incumbent_precision=_percent(incumbent_right, cell.incumbent_selected),
        incumbent_selection_rate=_percent(cell.incumbent_selected, group_size),
        unit_miss_rate=_percent(cell.units_missed, cell.units) if cell.units else None,
    )


def lines_with_no_review(cells: pd.DataFrame, names: DisplayNames) -> list[CellLine]:
    """Turn a model's metrics with no review, one row for each cell, into lines.

    The miss rate is then 100 minus the TPR. The column "compared" is 0 for a tiny cell. "tpr_low"
    and "tpr_high" are the ends of the TPR's 95% interval.
    """
    return [
        CellLine(
            title=names.cell(cell.attribute, cell.group, cell.label),
            group=names.group(cell.attribute, cell.group),
            attribute=cell.attribute,
            in_group=names.in_group(cell.attribute, cell.group),
            label=cell.label,
            is_favourable=cell.label == names.favourable,
            p_value=cell.tpr_p_value,
            error_word=names.error(cell.label),
            rows=int(cell.rows),
            is_tiny=not cell.compared,
            is_complement=is_complement(cell.attribute, cell.group),
            miss_rate=100 - cell.tpr,
            miss_rate_low=100 - cell.tpr_high,
            miss_rate_high=100 - cell.tpr_low,
            precision=cell.precision,
            selection_rate=cell.selection_rate,
        )
        for cell in cells.itertuples()
    ]


def lay_out_bars(cells: list[CellLine]) -> BarChart:
    """Choose which cells the bar chart shows at first, and how far its axis reaches.

    It shows those with the highest miss rates, every cell with more misses than under the
    incumbent, and the incumbent's worst cell. The axis reaches at least 1%, and holds all bars and
    intervals except those of tiny cells that are folded away.
    """
    worst_first = sorted(cells, key=lambda cell: cell.sort_key)
    main_cells = [cell for cell in worst_first if not (cell.is_tiny or cell.is_complement)]
    incumbents_worst = max(main_cells, key=lambda cell: cell.incumbent_miss_rate or 0, default=None)
    worst_cells = (main_cells if main_cells else worst_first)[:WORST_CELLS_SHOWN]
    visible = []
    folded = []
    for cell in worst_first:
        if cell in worst_cells or cell.gain < 0 or cell is incumbents_worst:
            visible.append(cell)
        else:
            folded.append(cell)
    on_axis = visible + [cell for cell in folded if not cell.is_tiny]
    bar_ends = [max(cell.miss_rate_high, cell.incumbent_miss_rate or 0) for cell in on_axis]
    return BarChart(visible=visible, folded=folded, axis_end=max([1, *bar_ends]))
