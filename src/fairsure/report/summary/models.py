"""Summarises each model's results on all its test rows, with no row sent to human review.

A *cell* is the rows of one class in one group, and an *attribute* is one way to group rows, such as
sex. A cell's *miss rate* is the percent of its rows that are predicted wrongly, which is 100 minus
its true-positive rate (TPR). `ShownModels` holds one trained model of each debiasing method, with
their rows of the long table of metrics. That table has one row for each value, and its column
"debiasing" names the method and "label" the class. Its metric "compared" is 0 for a cell with too
few rows to be compared. `select` keeps the rows with given values, where None asks for an empty
one, so `score=None` leaves out the metrics that depend on an uncertainty score.

A `CellLine` has one cell's display names and rates, and a `Gap` is a pair of them.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from fairsure.report.cells import ShownModels
from fairsure.report.summary.cells import CellLine, lines_with_no_review
from fairsure.report.summary.gaps import Gap, find_gaps
from fairsure.report.summary.names import DisplayNames
from fairsure.results.gather import select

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
    """One model's results on all its test rows."""

    method: str
    name: str  # for display
    accuracy: float  # in percent
    cells: list[CellLine]

    @cached_property
    def gaps(self) -> list[Gap]:
        """The gaps between its groups. The first is the one to tell a reader about."""
        return find_gaps(self.cells)


@dataclass(frozen=True)
class Models:
    """The results of all the models. The first is the one that the user would run anyway."""

    lines: list[ModelLine]
    test_rows: int  # how many the first model was tested on


def count_class_rows(metrics: pd.DataFrame) -> dict[str, float]:
    """Read the number of test rows of each class from the long table of metrics.

    Each model has such a row for a class, and the first one is taken.
    """
    class_rows = select(metrics, metric="rows", group=None, score=None).dropna(subset="label")
    return class_rows.groupby("label")["value"].first().to_dict()


def summarise_models(shown: ShownModels, names: DisplayNames) -> Models:
    """Read each shown model's accuracy and its results by cell."""
    accuracies = select(shown.metrics, metric="accuracy", score=None, attribute=None)
    accuracy_by_method = accuracies.groupby("debiasing")["value"].first()
    cells_by_method = defaultdict(list)
    cells = _metrics_by_cell(shown)
    for method, line in zip(cells["debiasing"], lines_with_no_review(cells, names), strict=True):
        cells_by_method[method].append(line)
    lines = [
        ModelLine(method, name, float(accuracy_by_method[method]), cells_by_method[method])
        for method, name in shown.names.items()
    ]
    class_sizes = count_class_rows(select(shown.metrics, debiasing=lines[0].method))
    return Models(lines=lines, test_rows=int(sum(class_sizes.values())))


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
