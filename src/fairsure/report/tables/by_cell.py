"""Build the tables of single models' results for each group of people and each cell.

A *cell* is the rows of one class in one group. An *attribute* is one way to divide the rows into
groups, such as sex. A *method* is a debiasing method, named in the column `debiasing`. These tables
show one seed's model for each method, because an exact binomial interval cannot be averaged.

Each table shows `panels[0]`, which is one test set of one data set and model. The `Legend` gives
display names, such as `legend.panel` for that test set and data set. `caveats` gives the warnings
that apply, and `Table.stubs` is the number of leading columns that hold words. `shown_models` picks
the models, whose `names` are their titles by method. Its `wide()` is a data frame with a column per
metric and a row per model, group and class. There, `label` is the class, or "" for all classes,
`title` is the group's display name, `rows` is the number of test rows, and `counted` is 0 if the
group is too small to be compared.

`Results` holds the measurements, and a `Table` holds formatted text. `Json` is a dictionary with
string keys. `number` and `count` format a decimal and a whole number, and `rate` a row's percentage
with its interval. `start_block` puts a horizontal line above the next row. "With no review" means
that the model decides every row, and none is sent to a person. TPR and FPR are the true-positive
and false-positive rates.
"""

from collections.abc import Callable
from itertools import groupby
from operator import itemgetter

import pandas as pd

from fairsure.report.cells import gap_verdicts, rate, shown_models
from fairsure.report.table import Table
from fairsure.report.tables.blocks import start_block
from fairsure.report.views import Legend, Panel
from fairsure.report.wording import caveats, count
from fairsure.results.by_cell import coverage_suffix
from fairsure.results.gather import Results
from fairsure.store.files import Json

# These two map a column's heading to its metric.
RATE_COLUMNS = {"TPR": "tpr", "FPR": "fpr", "Precision": "precision", "Selected": "selection_rate"}
COUNT_COLUMNS = {
    "TP": "true_positives",
    "FN": "false_negatives",
    "FP": "false_positives",
    "TN": "true_negatives",
}
METRIC_HEADINGS = ["Errors", *RATE_COLUMNS, *COUNT_COLUMNS]
RATE_DEFINITIONS = (
    "TPR is the percent of a class's rows that are recognised, FPR that of other rows taken for "
    "it, and Selected that of the group's rows predicted to be it. Intervals are exact, at 95%."
)
BIAS_AUCS = ["bpsn_auc", "bnsp_auc"]
MODEL_AND_GROUP = ["debiasing", "attribute", "group"]


def cells(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of rates and confusion counts by group and class, over all test rows.

    A cell's verdict says whether its true-positive rate is significantly lower or higher than in
    the attribute's other groups, by Fisher's exact test with Holm's correction over the cells.
    `gap_verdicts` gives those verdicts.
    """
    panel = panels[0]
    table = Table(
        caption=f"{legend.panel(panel)}. Results by group and class, with no review. "
        f"{RATE_DEFINITIONS} The verdict sets a TPR against that of the attribute's other groups, "
        "corrected for the number of cells.",
        columns=["Model", "Group", "Class", "Verdict", "Rows", *METRIC_HEADINGS],
        rows=[],
        stubs=4,
        warnings=caveats(results, legend, panel),
    )
    models = shown_models(results, legend, panel)
    metrics = models.wide()
    if len(metrics):
        metrics = metrics.assign(verdict=gap_verdicts(metrics))
        _add_rows(table, models.names, metrics, format_fourth_column=itemgetter("verdict"))
    return table


def cells_at(results: Results, legend: Legend, panels: list[Panel], coverage: float) -> Table:
    """Build the table of rates and confusion counts by group and class, among the accepted rows.

    The model accepts the fraction `coverage` of the rows, those that are most certain by
    `main_score`, the uncertainty score that the report shows where it has room for one. It abstains
    on the others, and the metric "abstained" says how often in each cell.
    """
    panel = panels[0]
    score = panel.scope.main_score
    table = Table(
        caption=f"{legend.panel(panel)}. Results by group and class among the {100 * coverage:g}% "
        f"of rows that are most certain by {legend.score(score)}. {RATE_DEFINITIONS}",
        columns=["Model", "Group", "Class", "Abstained", "Accepted rows", *METRIC_HEADINGS],
        rows=[],
        stubs=3,
        warnings=caveats(results, legend, panel),
    )
    models = shown_models(results, legend, panel)
    metrics = models.wide(score, coverage_suffix(coverage))  # reads metrics such as "tpr_at_80"
    _add_rows(table, models.names, metrics, format_fourth_column=lambda row: rate(row, "abstained"))
    return table


def auc(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of each classifier's ROC-AUC, overall and by group.

    If there are identities (yes/no attributes, such as "muslim"), it also has the bias AUCs of
    Borkan et al. (2019): BPSN, for "background positive, subgroup negative", and its reverse BNSP.
    BPSN is the AUC on the non-members' positive rows and the members' negative rows.
    """
    panel = panels[0]
    models = shown_models(results, legend, panel)
    metrics = models.wide()
    bias_aucs = {
        tuple(row[column] for column in MODEL_AND_GROUP): row
        for row in metrics.to_dict("records")
        if any(pd.notna(row.get(metric)) for metric in BIAS_AUCS)
    }
    table = Table(
        caption=f"{legend.panel(panel)}. ROC-AUC in percent, with no review: how often a row of a "
        "class scores above a row of another. With more than two classes it is their mean. "
        "Intervals are at 95%.",
        columns=["Model", "Group", "Rows", "AUC"],
        rows=[],
        stubs=2,
        warnings=caveats(results, legend, panel),
    )
    if bias_aucs:
        positive_class = next(iter(bias_aucs.values()))["label"]  # They are stored under it.
        table.columns += ["BPSN AUC", "BNSP AUC"]
        table.caption += (
            f" BPSN sets the others' “{positive_class}” rows against an identity's other "
            "rows, and is low where the identity is wrongly flagged. BNSP is the reverse, and is "
            "low where it is missed (Borkan et al. 2019)."
        )
    for row in metrics[metrics["label"] == ""].to_dict("records"):
        auc_texts = [rate(row, "auc")]
        if bias_aucs:
            bias_row = bias_aucs.get(tuple(row[column] for column in MODEL_AND_GROUP), {})
            auc_texts += [rate(bias_row, metric) for metric in BIAS_AUCS]
        group_title = row["title"] if row["counted"] else f"{row['title']} (too few rows)"
        model_title = models.names[row["debiasing"]]
        table.rows.append([model_title, group_title, count(row["rows"]), *auc_texts])
    return table


def _add_rows(
    table: Table,
    model_titles: dict[str, str],
    metrics: pd.DataFrame,
    format_fourth_column: Callable[[Json], str],
) -> None:
    """Add a table row for each row of `metrics`, with one block of rows for each model.

    The fourth column is the only one in which the tables `cells` and `cells_at` differ.
    """
    for method, model_rows in groupby(metrics.to_dict("records"), itemgetter("debiasing")):
        start_block(table)
        for row in model_rows:
            class_title = row["label"] if row["label"] else "All classes"
            titles = [model_titles[method], row["title"], class_title]
            table.rows.append([*titles, format_fourth_column(row), *_format_metrics(row)])


def _format_metrics(row: Json) -> list[str]:
    """Format the size, rates and confusion counts of one row of `wide()`.

    A row for all classes has only the error rate, and a row for one class has all but that. The
    other entries are blank. `rate` writes a percentage with its interval, and `count` writes a
    whole number.
    """
    size = count(row["rows"])
    if not row["label"]:
        blanks = [""] * (len(RATE_COLUMNS) + len(COUNT_COLUMNS))
        return [size, rate(row, "error_rate"), *blanks]
    rates = [rate(row, metric) for metric in RATE_COLUMNS.values()]
    confusion_counts = [count(row[metric]) for metric in COUNT_COLUMNS.values()]
    return [size, "", *rates, *confusion_counts]
