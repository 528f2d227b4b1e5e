"""Tables of what single models give each group and each cell, with exact intervals."""

from collections.abc import Callable
from itertools import groupby
from operator import itemgetter

import pandas as pd

from fairsure.report.cells import KEYS, ShownModels, gap_verdicts, rate, shown_models
from fairsure.report.table import Table
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import caveats, count, number
from fairsure.results.by_cell import coverage_suffix
from fairsure.results.gather import Results
from fairsure.store.files import Json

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
        f"{legend.panel(panels[0])}. Results by group and class, with no review. {TERMS} "
        "The verdict sets a TPR against that of the attribute's other groups, "
        "corrected for the number of cells."
    )
    columns = ["Model", "Group", "Class", "Verdict", "Rows", "Errors", *RATES, *COUNTS]
    table = Table(caption, columns, [], stubs=4, warnings=caveats(results, legend, panels[0]))
    shown = shown_models(results, legend, panels[0])
    if len(wide := shown.wide()):
        _fill(table, shown, wide.assign(verdict=gap_verdicts(wide)), lambda row: row["verdict"])
    return table


def cells_at(results: Results, legend: Legend, panels: list[Panel], coverage: float) -> Table:
    score = panels[0].scope.main_score
    caption = (
        f"{legend.panel(panels[0])}. Results by group and class among the {100 * coverage:g}% of "
        f"rows that are most certain by {legend.score(score)}. {TERMS}"
    )
    columns = ["Model", "Group", "Class", "Abstained", "Accepted rows", "Errors", *RATES, *COUNTS]
    table = Table(caption, columns, [], stubs=3, warnings=caveats(results, legend, panels[0]))
    shown = shown_models(results, legend, panels[0])
    _fill(
        table,
        shown,
        shown.wide(score, coverage_suffix(coverage)),
        lambda row: rate(row, "abstained"),
    )
    return table


def auc(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    shown = shown_models(results, legend, panels[0])
    wide = shown.wide().assign(
        **{n: lambda w, n=n: w.get(n) for n in ("auc", "bpsn_auc", "bnsp_auc")}
    )
    crossed = wide.dropna(subset=["bpsn_auc", "bnsp_auc"], how="all").set_index(KEYS[:3])
    caption = (
        f"{legend.panel(panels[0])}. ROC-AUC in percent, with no review: how often a row of a "
        "class scores above a row of another. With more than two classes it is their mean."
    )
    columns = ["Model", "Group", "Rows", "AUC"]
    table = Table(caption, columns, [], stubs=2, warnings=caveats(results, legend, panels[0]))
    if len(crossed):
        table.columns += ["BPSN AUC", "BNSP AUC"]
        table.caption += (
            f" BPSN sets the others' “{crossed['label'].iloc[0]}” rows against an identity's other "
            "rows, and is low where the identity is wrongly flagged. BNSP is the reverse, and is "
            "low where it is missed (Borkan et al. 2019)."
        )
    for row in wide[wide["label"] == ""].to_dict("records"):
        key = tuple(row[name] for name in KEYS[:3])
        areas = [row["auc"], *(crossed[name].get(key) for name in ("bpsn_auc", "bnsp_auc"))]
        title = row["title"] + ("" if row["counted"] else " (too few rows)")
        names = shown.names[row["debiasing"]], title
        figures = (number(float("nan") if area is None else area) for area in areas)
        table.rows.append([*names, count(row["rows"]), *figures][: len(table.columns)])
    return table


def _fill(table: Table, shown: ShownModels, wide: pd.DataFrame, own: Callable[[Json], str]) -> None:
    """`own` gives the one column in which the two tables differ."""
    for method, rows in groupby(wide.to_dict("records"), itemgetter("debiasing")):
        table.rules |= {len(table.rows)} - {0}
        for row in rows:
            names = shown.names[method], row["title"], row["label"] or "All classes"
            table.rows.append([*names, own(row), *_numbers(row)])


def _numbers(row: Json) -> list[str]:
    size = count(row["rows"])
    if not row["label"]:
        return [size, rate(row, "error_rate"), *[""] * (len(RATES) + len(COUNTS))]
    counts = (count(row[metric]) for metric in COUNTS.values())
    return [size, "", *(rate(row, metric) for metric in RATES.values()), *counts]
