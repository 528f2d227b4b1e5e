"""What each cell gets, from a policy or from a model with no review. Shares are in percent."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairsure.decision.evaluation import Evaluation
from fairsure.metrics.shares import Share
from fairsure.report.cells import LEVEL
from fairsure.report.summary.names import DisplayNames, is_complement

SHOWN = 6  # the other cells are folded away, unless they lose


@dataclass(frozen=True)
class CellLine:
    title: str
    group: str
    label: str
    error: str  # "missed" or "wrongly flagged"
    rows: int
    tiny: bool
    is_complement: bool
    missed: float
    low: float
    high: float
    precision: float
    selected: float  # of the group's rows
    # Under a policy: its share of review, and the incumbent's figures with none.
    reviewed: float | None = None
    before: float | None = None
    precision_before: float = math.nan
    selected_before: float = math.nan
    by_unit: float | None = None  # the misses as a guarantee over units counts them

    @property
    def gain(self) -> float:
        return 0.0 if self.before is None else self.before - self.missed

    @property
    def rank(self) -> tuple[bool, bool, float]:
        """The worst-served first."""
        return self.tiny, self.is_complement, -self.missed


@dataclass(frozen=True)
class Gap:
    """A cell beside the rest of its class, in the same attribute."""

    group: str
    label: str
    error: str
    missed: float
    others_missed: float
    p_value: float  # corrected for the number of cells

    @property
    def is_real(self) -> bool:
        return self.p_value <= LEVEL


def _percent(part: float | None, whole: float | None) -> float:
    return 100 * part / whole if part is not None and whole else math.nan


def under_policy(test: Evaluation, names: DisplayNames) -> list[CellLine]:
    sizes = {(group.attribute, group.group): group.rows for group in test.groups}
    counts = np.reshape([(c.accepted_errors, c.rows, c.design_effect) for c in test.cells], (-1, 3))
    lines = []
    for cell, low, high in zip(test.cells, *Share(*counts.T).interval(), strict=True):
        label, before = cell.label or "", cell.incumbent_errors
        size = sizes[cell.attribute, cell.group]
        lines.append(
            CellLine(
                names.cell(cell.attribute, cell.group, label),
                names.group(cell.attribute, cell.group),
                label,
                names.error(label),
                cell.rows,
                cell.tiny,
                is_complement(cell.attribute, cell.group),
                cell.missed,
                low,
                high,
                _percent(cell.accepted - cell.accepted_errors, cell.selected),
                _percent(cell.selected, size),
                _percent(cell.rows - cell.accepted, cell.rows),
                None if before is None else _percent(before, cell.rows),
                _percent(cell.rows - (before or 0), cell.incumbent_selected),
                _percent(cell.incumbent_selected, size),
                _percent(cell.units_missed, cell.units) if cell.units else None,
            )
        )
    return lines


def alone(cells: pd.DataFrame, names: DisplayNames) -> list[CellLine]:
    """`cells` are rows of `Shown.wide`."""
    return [
        CellLine(
            names.cell(cell.attribute, cell.group, cell.label),
            names.group(cell.attribute, cell.group),
            cell.label,
            names.error(cell.label),
            int(cell.rows),
            not cell.compared,
            is_complement(cell.attribute, cell.group),
            100 - cell.tpr,
            100 - cell.tpr_high,
            100 - cell.tpr_low,
            cell.precision,
            cell.selection_rate,
        )
        for cell in cells.itertuples()
    ]


def gaps(cells: pd.DataFrame, names: DisplayNames) -> Iterator[Gap]:
    """The surest first. Of two groups only one is named: the identity, or else the worse off."""
    tested = cells.dropna(subset="tpr_p_value").copy()
    classes = tested.groupby(["attribute", "label"])
    rest = classes[["rows", "true_positives"]].transform("sum") - tested[["rows", "true_positives"]]
    tested["others"] = 100 * rest["true_positives"] / rest["rows"]
    tested["size"] = classes["rows"].transform("size")
    tested["lead"] = tested["tpr"] - tested["others"]
    surest_first = tested.sort_values(["tpr_p_value", "lead"]).itertuples()
    for cell in sorted(surest_first, key=lambda cell: (cell.tpr_p_value > LEVEL, cell.lead > 0)):
        is_second = cell.size == 2 and cell.lead > 0 and cell.group != cell.attribute
        if not (is_second or is_complement(cell.attribute, cell.group)):
            whose = names.group(cell.attribute, cell.group), cell.label, names.error(cell.label)
            yield Gap(*whose, 100 - cell.tpr, 100 - cell.others, cell.tpr_p_value)


def to_show(lines: list[CellLine]) -> tuple[list[CellLine], list[CellLine]]:
    """Those in view, and those folded away. Every loser shows, as does the incumbent's worst."""
    ranked = sorted(lines, key=lambda line: line.rank)
    leading = [line for line in ranked if not (line.tiny or line.is_complement)]
    worst_before = max(leading, key=lambda line: line.before or 0, default=None)
    worst_served = (leading or ranked)[:SHOWN]
    shown: list[CellLine] = []
    folded: list[CellLine] = []
    for line in ranked:
        is_shown = line in worst_served or line.gain < 0 or line is worst_before
        (shown if is_shown else folded).append(line)
    return shown, folded
