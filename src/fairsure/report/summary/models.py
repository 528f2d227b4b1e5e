"""Summarises each model's results on all its test rows, with no row sent to human review.

A *cell* is the rows of one class in one group, and an *attribute* is one way to group rows, such as
sex. A cell's *miss rate* is the percent of its rows that are predicted wrongly, which is 100 minus
its true-positive rate (TPR). `ShownModels` holds one trained model of each debiasing method, with
their rows of the long table of metrics. That table has one row for each value, and its column
"debiasing" names the method and "label" the class. Its metric "compared" is 0 for a cell with too
few rows to be compared. `select` keeps the rows with given values, where None asks for an empty
one, so `score=None` leaves out the metrics that depend on an uncertainty score.

A `CellLine` has one cell's display names and rates, and `lines_with_no_review` makes one from each
row of a table. A `Gap` sets a cell's miss rate beside that of the rest of its class. `DisplayNames`
says what to call the classes and groups. The metric "tpr_gap" is the largest difference between two
groups' TPRs in one class, in percentage points.
"""

import math
from dataclasses import dataclass

import pandas as pd

from fairsure.report.cells import SIGNIFICANCE_LEVEL, ShownModels
from fairsure.report.summary.cells import CellLine, Gap, find_gaps, lines_with_no_review
from fairsure.report.summary.names import DisplayNames
from fairsure.results.gather import select

OVERALL_METRICS = ["accuracy", "tpr_gap"]
CELL_METRICS = [
    "rows",
    "true_positives",
    "compared",
    "tpr",
    "precision",
    "selection_rate",  # the percent of the group's rows that are predicted to be the class
    "tpr_p_value",  # tests the cell's TPR against that of the other groups in its class
]


@dataclass(frozen=True)
class ModelLine:
    """One model's results, which make one line of the summary's table of models."""

    method: str
    name: str  # for display
    accuracy: float  # in percent
    largest_gap: float  # between two groups' TPRs in one class, in points
    worst_cell: CellLine | None  # the one with the highest miss rate, if any has enough rows
    is_worst_cell_significant: bool  # whether it differs significantly from the rest of its class

    @property
    def worst_miss_rate(self) -> float:
        """The miss rate of the worst cell, or NaN if no cell has enough rows."""
        return self.worst_cell.miss_rate if self.worst_cell else math.nan

    def looks_better_than(self, other: "ModelLine") -> bool:
        """Whether it beats `other` in accuracy, in its largest gap or in its worst cell.

        That is, it has a higher accuracy, a smaller gap, or a lower highest miss rate.
        """
        return (
            self.accuracy > other.accuracy
            or self.largest_gap < other.largest_gap
            or self.worst_miss_rate < other.worst_miss_rate
        )


@dataclass(frozen=True)
class Models:
    """The results of all the models, with more detail on the first.

    If a model was chosen for deployment, the first is the one that the user would otherwise run.
    """

    lines: list[ModelLine]
    test_rows: int  # how many the first model was tested on
    cells: list[CellLine]  # the first model's results by cell
    gaps: list[Gap]  # the first model's cells, each beside the rest of its class


def count_class_rows(metrics: pd.DataFrame) -> dict[str, float]:
    """Read the number of test rows of each class from the long table of metrics.

    Each model has such a row for a class, and the first one is taken.
    """
    class_rows = select(metrics, metric="rows", group=None, score=None).dropna(subset="label")
    return class_rows.groupby("label")["value"].first().to_dict()


def summarise_models(shown: ShownModels, names: DisplayNames) -> Models:
    """Summarise each of the shown models, and add the first one's results by cell.

    `shown.names` maps each method to its display name, in the order of display. `attribute=None`
    selects the overall values, and `find_gaps` yields the `Gap` records, the significant ones
    first.
    """
    overall = select(shown.metrics, metric=OVERALL_METRICS, score=None, attribute=None)
    overall = overall.pivot_table("value", "debiasing", "metric").reindex(columns=OVERALL_METRICS)
    cells = _metrics_by_cell(shown)
    worst_cells = _find_worst_cells(cells)
    worst_lines = lines_with_no_review(worst_cells, names)
    worst_line_by_method = dict(zip(worst_cells["debiasing"], worst_lines, strict=True))
    is_significant = worst_cells["tpr_p_value"] <= SIGNIFICANCE_LEVEL
    significant_methods = set(worst_cells.loc[is_significant, "debiasing"])
    lines = [
        ModelLine(
            method=method,
            name=name,
            accuracy=float(overall.loc[method, "accuracy"]),
            largest_gap=float(overall.loc[method, "tpr_gap"]),
            worst_cell=worst_line_by_method.get(method),
            is_worst_cell_significant=method in significant_methods,
        )
        for method, name in shown.names.items()
    ]
    first_method = next(iter(shown.names), None)
    first_cells = cells[cells["debiasing"] == first_method]
    class_sizes = count_class_rows(select(shown.metrics, debiasing=first_method))
    return Models(
        lines=lines,
        test_rows=int(sum(class_sizes.values())),
        cells=lines_with_no_review(first_cells, names),
        gaps=list(find_gaps(first_cells, names)) if len(first_cells) else [],
    )


def _metrics_by_cell(shown: ShownModels) -> pd.DataFrame:
    """Build a table with a row for each model and cell that has a TPR, and a column per metric.

    It is empty if the results have no counts by cell, as those of an earlier release of fairsure
    may not. `ShownModels.wide` pivots the long table into this form.
    """
    # `ShownModels.wide` also reads "counted", which is 0 for a group with too few rows.
    metrics = select(shown.metrics, metric=[*CELL_METRICS, "counted"], score=None)
    if not (metrics["metric"] == "true_positives").any():
        return pd.DataFrame(columns=["debiasing", "attribute", "group", "label", *CELL_METRICS])
    table = ShownModels(names=shown.names, metrics=metrics).wide()
    table = table.reindex(columns=table.columns.union(CELL_METRICS)).dropna(subset="tpr")
    # An empty group or class marks a total over all of them.
    return table[(table["group"] != "") & (table["label"] != "")]


def _find_worst_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """Keep each model's cell with the lowest TPR.

    It passes over cells with too few rows, and over groups such as "not muslim", which are the
    non-members of a yes/no attribute and are there only for comparison.
    """
    eligible = cells[(cells["compared"] == 1) & (cells["group"] != "not " + cells["attribute"])]
    return eligible.sort_values("tpr", kind="stable").drop_duplicates("debiasing")
