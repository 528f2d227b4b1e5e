"""Each model with no review, on all its test rows."""

import math
from dataclasses import dataclass

import pandas as pd

from fairsure.report.cells import LEVEL, ShownModels
from fairsure.report.summary.cells import CellLine, Gap, alone, gaps
from fairsure.report.summary.names import DisplayNames
from fairsure.results.gather import select

OVERALL = ["accuracy", "tpr_gap"]
COUNTS = ["rows", "true_positives", "compared"]
BY_CELL = [*COUNTS, "tpr", "precision", "selection_rate", "tpr_p_value"]


@dataclass(frozen=True)
class ModelLine:
    method: str
    name: str
    accuracy: float
    gap: float
    worst: CellLine | None
    worst_is_real: bool  # whether that cell differs from the rest of its class beyond chance

    @property
    def most_missed(self) -> float:
        return self.worst.missed if self.worst else math.nan

    def looks_better_than(self, other: "ModelLine") -> bool:
        is_fairer = self.gap < other.gap or self.most_missed < other.most_missed
        return self.accuracy > other.accuracy or is_fairer


@dataclass(frozen=True)
class Models:
    """The first one leads: it is the incumbent, if there is a policy."""

    lines: list[ModelLine]
    rows: int
    cells: list[CellLine]  # the first one's
    gaps: list[Gap]


def class_sizes(metrics: pd.DataFrame) -> dict[str, float]:
    sizes = select(metrics, metric="rows", group=None, score=None).dropna(subset="label")
    return sizes.groupby("label")["value"].first().to_dict()


def models_of(shown: ShownModels, names: DisplayNames) -> Models:
    overall = select(shown.metrics, metric=OVERALL, score=None, attribute=None)
    overall = overall.pivot_table("value", "debiasing", "metric").reindex(columns=OVERALL)
    counted = select(shown.metrics, metric=[*BY_CELL, "counted"], score=None)
    cells = pd.DataFrame(columns=["debiasing", "attribute", "group", "label", *BY_CELL])
    if (counted["metric"] == "true_positives").any():  # a stored table may have no counts
        cells = ShownModels(shown.names, counted).wide()
        cells = cells.reindex(columns=cells.columns.union(BY_CELL)).dropna(subset="tpr")
        cells = cells[(cells["group"] != "") & (cells["label"] != "")]
    leading = cells[(cells["compared"] == 1) & (cells["group"] != "not " + cells["attribute"])]
    worst = leading.sort_values("tpr", kind="stable").drop_duplicates("debiasing")
    worst_of = dict(zip(worst["debiasing"], alone(worst, names), strict=True))
    real = set(worst.loc[worst["tpr_p_value"] <= LEVEL, "debiasing"])
    lines = [
        ModelLine(method, name, accuracy, gap, worst_of.get(method), method in real)
        for method, name in shown.names.items()
        for accuracy, gap in [overall.loc[method]]
    ]
    first = next(iter(shown.names), None)
    own = cells[cells["debiasing"] == first]
    size = int(sum(class_sizes(select(shown.metrics, debiasing=first)).values()))
    return Models(lines, size, alone(own, names), list(gaps(own, names)) if len(own) else [])
