"""This module finds whom one model's conformal prediction sets cover least, for the summary."""

from dataclasses import dataclass

from fairsure.report.cells import ShownModels
from fairsure.report.prediction_sets import Subset, describe_calibration, least_covered_first
from fairsure.report.summary.names import DisplayNames
from fairsure.results.gather import select


@dataclass(frozen=True)
class SetCoverage:
    """The coverage of one model's sets by LAC, in percent."""

    model: str  # its display name
    overall: float
    cell: str  # a phrase for the rows of the cell that is covered least
    cell_rows: int
    in_cell: float
    in_cell_by_class: float  # with a threshold for each class
    calibration: str  # a sentence about the rows that calibrated the sets


def read_set_coverage(
    shown: ShownModels, subsets: list[Subset], names: DisplayNames, level: float
) -> SetCoverage | None:
    """Read the coverage of the first of the shown models that has sets, if any does."""
    methods_with_sets = set(select(shown.metrics, metric="set_coverage")["debiasing"])
    method = next((method for method in shown.names if method in methods_with_sets), None)
    if method is None:
        return None
    metrics = select(shown.metrics, debiasing=method)
    cell = least_covered_first(metrics, subsets, "lac")[0]
    return SetCoverage(
        model=shown.names[method],
        overall=subsets[0].select(metrics, "set_coverage", "lac")["value"].item(),
        cell=names.cases(cell.label or "") + names.in_group(cell.attribute, cell.group),
        cell_rows=int(cell.select(metrics, "set_rows", "lac")["value"].item()),
        in_cell=cell.select(metrics, "set_coverage", "lac")["value"].item(),
        in_cell_by_class=cell.select(metrics, "set_coverage", "lac_by_class")["value"].item(),
        calibration=describe_calibration(metrics, level),
    )
