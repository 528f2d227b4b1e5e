"""Tables of what single models give each group and each cell, with exact intervals."""

import pandas as pd

from fairsure.report.cells import gap_verdicts, rate, shown_models
from fairsure.report.tables.formats import Table
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import caveats
from fairsure.results.by_cell import suffix
from fairsure.results.gather import Results

RATES = {"TPR": "tpr", "FPR": "fpr", "Precision": "precision", "Selected": "selection_rate"}
COUNTS = {
    "TP": "true_positives",
    "FN": "false_negatives",
    "FP": "false_positives",
    "TN": "true_negatives",
}
TERMS = (
    "TPR is the percent of a class's rows that are recognised, FPR that of other rows taken for "
    "it, and Selected that of the group's rows predicted to be it. Intervals are exact, at 95%."
)


def cells(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    caption = (
        f"{legend.panel(panels[0])}. Results by group and class. {TERMS} The verdict sets a TPR "
        "against that of the attribute's other groups, corrected for the number of cells."
    )
    columns = ["Model", "Group", "Class", "Verdict", "Rows", "Errors", *RATES, *COUNTS]
    table = Table(caption, columns, [], stubs=4, warnings=caveats(results, legend, panels[0]))
    for model in shown_models(results, legend, panels[0]):
        table.rules |= {len(table.rows)} - {0}
        wide = model.wide()
        for (_, row), verdict in zip(wide.iterrows(), gap_verdicts(wide), strict=True):
            table.rows.append([model.name, *_names(row), verdict, *_numbers(row)])
    return table


def cells_at(results: Results, legend: Legend, panels: list[Panel], coverage: float) -> Table:
    score = panels[0].scope.main_score
    caption = (
        f"{legend.panel(panels[0])}. Results by group and class among the {100 * coverage:g}% of "
        f"rows that are most certain by {legend.score(score)}. {TERMS}"
    )
    columns = ["Model", "Group", "Class", "Abstained", "Accepted rows", "Errors", *RATES, *COUNTS]
    table = Table(caption, columns, [], stubs=3, warnings=caveats(results, legend, panels[0]))
    for model in shown_models(results, legend, panels[0]):
        table.rules |= {len(table.rows)} - {0}
        if score in set(model.metrics["score"]):
            for _, row in model.wide(score, suffix(coverage)).iterrows():
                table.rows.append(
                    [model.name, *_names(row), rate(row, "abstained"), *_numbers(row)]
                )
    return table


def _names(row: pd.Series) -> list[str]:
    return [row["title"], row["label"] or "All classes"]


def _numbers(row: pd.Series) -> list[str]:
    size = f"{row['rows']:,.0f}"
    if not row["label"]:
        return [size, rate(row, "error_rate"), *[""] * (len(RATES) + len(COUNTS))]
    counts = (f"{row[metric]:,.0f}" for metric in COUNTS.values())
    return [size, "", *(rate(row, metric) for metric in RATES.values()), *counts]
