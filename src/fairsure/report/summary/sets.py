"""Finds whom one model's conformal prediction sets cover least, for a sentence in the summary."""

from dataclasses import dataclass

import pandas as pd

from fairsure.report.prediction_sets import Subset, least_covered_first
from fairsure.report.summary.names import DisplayNames


@dataclass(frozen=True)
class SetCoverage:
    """The coverage of LAC's sets, in percent."""

    overall: float
    cell: str  # a phrase for the rows of the cell that is covered least
    cell_rows: int
    in_cell: float
    in_cell_by_class: float  # with a threshold for each class


def read_set_coverage(
    metrics: pd.DataFrame, subsets: list[Subset], names: DisplayNames
) -> SetCoverage | None:
    """Read it from one model's rows of the long table, or return None if that has no sets."""
    if not subsets or subsets[0].select(metrics, "set_coverage", "lac").empty:
        return None
    cell = least_covered_first(metrics, subsets, "lac")[0]
    return SetCoverage(
        overall=subsets[0].select(metrics, "set_coverage", "lac")["value"].item(),
        cell=names.cases(cell.label or "") + names.in_group(cell.attribute, cell.group),
        cell_rows=cell.rows,
        in_cell=cell.select(metrics, "set_coverage", "lac")["value"].item(),
        in_cell_by_class=cell.select(metrics, "set_coverage", "lac_by_class")["value"].item(),
    )
