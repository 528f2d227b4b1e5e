"""Build the tables that have a row for each metric and a column for each debiasing method.

Each entry is the mean ± standard deviation over random seeds. Each table shows `panels[0]`. A
`Panel` is one test set of one *setup* (a data set with a model). Its `where` selects its results,
and its `scope` lists the setup's methods and scores and its number of seeds. The `Legend` gives the
display name of a `panel` or a `score`. `results.where("metrics", column=value)` selects from a data
frame with a row per measured value, in which `debiasing` names the method and None matches an empty
column.

- *Standard* is the method with no debiasing.
- A *score* is an uncertainty score. `ENSEMBLE` is the name of the score under which the ensemble of
  a method's seeds is stored. That is one more model, with its own accuracy and fairness.
- *Review* means that a person decides the least certain rows. The *coverage* is the share that the
  model still decides, and the *risk* is its error rate on those. With *no review* it decides all.
- *RC-AUC* is the area under the risk–coverage curve as a sum over rows, and *AURC* is its mean.
- *Fairness* is 100 when each class has the same true-positive rate (TPR) in all groups. *DTO* is
  the distance to the optimum of 100% accuracy and fairness.
- An *attribute* is one way to divide the rows into groups, such as sex. A *label* is a class.
- *OOD* means out of distribution. `scope.ood_scores` are the scores that are measured on OOD data.

`Results` holds such data frames by name, and `select` filters one as `where` does. A `Table` holds
formatted text. A *block* is a list of its rows, with a horizontal line between blocks. `Json` is a
dictionary with string keys.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import pandas as pd

from fairsure.data.group_sizes import with_titles
from fairsure.metrics.conformal import SET_KINDS
from fairsure.report.prediction_sets import describe_calibration, list_subsets
from fairsure.report.table import Table
from fairsure.report.views import ENSEMBLE, Legend, Panel
from fairsure.report.wording import (
    caveats,
    digits_for,
    mean_and_spread,
    method_titles,
    number,
    with_interval,
)
from fairsure.results.comparisons import has_many_groups
from fairsure.results.gather import Results, select
from fairsure.results.measure import REPORTED_COVERAGE_PERCENT
from fairsure.store.files import Json


@dataclass(frozen=True)
class RowSpec:
    """One row of a table: its title, and which measured values it shows."""

    title: str
    metric: str
    score: str | None = None
    attribute: str | None = None
    group: str | None = None
    label: str | None = None
    can_be_bold: bool = False  # in each method's column, the best of these rows is bold
    has_interval: bool = False  # A single seed's value is then shown with its interval.
    is_signed: bool = False  # That value is then shown with its sign.

    @property
    def conditions(self) -> Json:
        """The column values that select this row's results from the frame "metrics".

        An empty `ood_set` selects the mean over the OOD data sets, for a metric that has those.
        """
        return {
            "metric": self.metric,
            "score": self.score,
            "group": self.group,
            "label": self.label,
            "ood_set": None,
            "attribute": self.attribute,
        }


FAIRNESS_ROW = RowSpec("Fairness", "fairness")
ACCURACY_ROW = RowSpec("Accuracy", "accuracy")
DTO_ROW = RowSpec("DTO", "dto")
ONE_DECIMAL_METRICS = {
    "fairness",
    "accuracy",
    "dto",
    "tpr",
    "tpr_gap",
    "roc_auc",
    "calibration_bias",
    "set_coverage",
    "worst_group_accuracy",
}
FRACTION_METRICS = ["aurc", "excess_aurc", "augrc"]  # stored as fractions, and shown in percent
ROW_KEY_COLUMNS = ["metric", "score", "attribute", "group", "label"]


def selective(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of selective classification: fairness, accuracy, DTO and each score's RC-AUC.

    With more than two groups, counted over all attributes, it starts with the largest TPR gap
    between groups, which is then easier to read than fairness.
    """
    panel = panels[0]
    scores = panel.scope.scores
    if has_many_groups(results, panel.scope.setup):
        gap_rows = _list_attribute_rows(results, panel, "Largest TPR gap", "tpr_gap")
        fairness_rows = _list_attribute_rows(results, panel, "Fairness", "fairness")
        blocks = [gap_rows, [*fairness_rows, ACCURACY_ROW, DTO_ROW]]
    else:
        blocks = [[FAIRNESS_ROW, ACCURACY_ROW, DTO_ROW]]
    blocks.append(
        [
            RowSpec(f"RC-AUC {legend.score(score)}", "rc_auc", score=score, can_be_bold=True)
            for score in scores
            if score != ENSEMBLE
        ]
    )
    if ENSEMBLE in scores:
        blocks.append(
            [
                RowSpec("Ensemble fairness", "fairness", score=ENSEMBLE),
                RowSpec("Ensemble accuracy", "accuracy", score=ENSEMBLE),
                RowSpec("Ensemble RC-AUC", "rc_auc", score=ENSEMBLE),
            ]
        )
    caption = (
        "Selective classification. Fairness, accuracy and DTO are with no review, and RC-AUC is "
        "over every amount of it. Lower DTO and RC-AUC are better."
    )
    return _build_method_table(results, legend, panel, caption, blocks, choose_best=min)


def ood(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of how well each score detects OOD rows, below fairness and accuracy.

    If the setup has Standard and a debiased version of the same network, a last column shows the
    mean effect of debiasing. `scope.extra_metrics` says whether the false-positive rate (FPR) at
    95% TPR was measured.
    """
    panel = panels[0]
    scope = panel.scope
    # Bold marks one model's best score. The ensemble is another model, so it is never bold.
    roc_auc_rows = [
        RowSpec(
            f"ROC-AUC {legend.score(score)}", "roc_auc", score=score, can_be_bold=score != ENSEMBLE
        )
        for score in scope.ood_scores
    ]
    blocks = [[FAIRNESS_ROW, ACCURACY_ROW, DTO_ROW], roc_auc_rows]
    if scope.extra_metrics:
        blocks.append(
            [
                RowSpec(f"FPR at 95% TPR {legend.score(score)}", "fpr_at_95", score=score)
                for score in scope.ood_scores
            ]
        )
    caption = (
        "Out-of-distribution detection, averaged over the OOD sets. Higher ROC-AUC is better. "
        "Fairness, accuracy and DTO are with no review. Mean Δ is the "
        "debiased methods' mean minus Standard."
    )
    table = _build_method_table(results, legend, panel, caption, blocks, choose_best=max)
    if scope.compares_with_standard:
        _add_mean_change_column(table, results, panel, blocks)
    return table


def _add_mean_change_column(
    table: Table, results: Results, panel: Panel, blocks: list[list[RowSpec]]
) -> None:
    """Add a column with each row's mean over the debiased methods, minus its value for Standard.

    Only the methods that train the neural network (`network_methods`) count, since other
    classifiers, such as boosted trees, differ from Standard by more than debiasing. If any of those
    methods has no result, the entry has none.
    """
    metrics = results.where("metrics", **panel.where)
    specs = [spec for block in blocks for spec in block]
    table.columns.append("Mean Δ")
    for row, spec in zip(table.rows, specs, strict=True):
        means = select(metrics, **spec.conditions).groupby("debiasing")["value"].mean()
        means = means.reindex(panel.scope.network_methods)
        change = means.drop("standard").mean(skipna=False) - means["standard"]
        row.append(number(change, signed=True))


def tpr(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of each group's TPR: first its mean over the classes, then for each class."""
    panel = panels[0]
    mean_rows = []
    class_rows = []
    for entry in _find_groups_and_classes(results, panel, "tpr").itertuples():
        class_title = entry.label if entry.label else "mean of classes"
        spec = RowSpec(
            title=f"{entry.title}, {class_title}",
            metric="tpr",
            attribute=entry.attribute,
            group=entry.group,
            label=entry.label,
        )
        if entry.label:
            class_rows.append(spec)
        else:
            mean_rows.append(spec)
    caption = "True-positive rate in percent, by group and class, with no review."
    blocks = [mean_rows, class_rows]
    if not legend.is_paper:  # The paper's own tables keep their rows.
        blocks.append([RowSpec("Worst-group accuracy", "worst_group_accuracy")])
        caption += " The worst-group accuracy is each seed's lowest, leaving out tiny cells."
    return _build_method_table(results, legend, panel, caption, blocks)


def more_metrics(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of other fairness gaps, calibration, and other summaries of the risk.

    Excess AURC is the AURC above that of a perfect ranking. AUGRC is the area under the generalised
    risk–coverage curve, which divides the accepted errors by all rows. "ece" is the expected
    calibration error. `REPORTED_COVERAGE_PERCENT` is 80.
    """
    panel = panels[0]
    model_rows = [
        *_list_attribute_rows(results, panel, "Equalised-odds gap", "equalised_odds_gap"),
        *_list_attribute_rows(results, panel, "Demographic-parity gap", "demographic_parity_gap"),
        *_list_group_rows(results, panel, "Calibration error", "ece"),
    ]
    score_metrics = {
        "AURC": "aurc",
        "Excess AURC": "excess_aurc",
        "AUGRC": "augrc",
        f"Risk at {REPORTED_COVERAGE_PERCENT}% coverage": f"risk_at_{REPORTED_COVERAGE_PERCENT}",
    }
    blocks = [model_rows]
    for title, metric in score_metrics.items():
        blocks.append(
            [
                RowSpec(f"{title}, {legend.score(score)}", metric, score=score)
                for score in panel.scope.scores
            ]
        )
    caption = (
        "Further metrics; lower is better. All are in percent, and the gaps are with no review."
    )
    return _build_method_table(results, legend, panel, caption, blocks)


def calibration(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of expected calibration errors ("ece"), overall and by group.

    If a temperature was fitted, the table repeats them after temperature scaling. Those are stored
    as "ece_scaled".
    """
    panel = panels[0]
    blocks = [_list_group_rows(results, panel, "Error as trained", "ece")]
    caption = (
        "Calibration error: the mean gap between confidence and accuracy, in points, over 15 "
        "bins. Lower is better, and noise alone raises it in a small group."
    )
    if bias_rows := _list_bias_rows(results, panel):
        blocks.append(bias_rows)
        caption += (
            " Over-predicted is a class's mean probability minus its true share, in points, so "
            "below 0 it is under-predicted. For one seed it has its 95% interval."
        )
    if len(results.where("metrics", **panel.where, metric="temperature")):
        blocks.append([RowSpec("Temperature", "temperature")])
        blocks.append(_list_group_rows(results, panel, "Error with the temperature", "ece_scaled"))
        caption += (
            " One temperature for all groups is fitted on the validation rows. Above 1, the model "
            "was too confident there."
        )
    else:
        caption += " A temperature needs validation rows, and every class's probability."
    return _build_method_table(results, legend, panel, caption, blocks)


def set_coverage(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of how often each kind of conformal prediction set holds the true class."""
    caption = (
        "The percent of rows whose prediction set holds their true class. The sets are calibrated "
        f"to cover {100 * (panels[0].scope.conformal or 0):g}% of all rows or, by class, of each "
        "class. No group or cell has that promise. For one seed, the 95% interval takes the "
        "thresholds as given."
    )
    return _build_set_table(results, legend, panels[0], "set_coverage", caption)


def set_size(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of the mean size of each kind of conformal prediction set."""
    caption = "The mean number of classes in a prediction set, which can be empty."
    return _build_set_table(results, legend, panels[0], "set_size", caption)


def _build_set_table(
    results: Results, legend: Legend, panel: Panel, metric: str, caption: str
) -> Table:
    """Build a table with a block for each kind of set, and a line for each `Subset` of rows."""
    subsets = list_subsets(results, panel)
    metrics = results.where("metrics", **panel.where)
    caption += f" {describe_calibration(metrics, panel.scope.conformal or 0)}"
    blocks = [
        [
            RowSpec(
                title=f"{kind.title}: {subset.title} ({subset.rows:,} rows)",
                metric=metric,
                score=name,
                attribute=subset.attribute,
                group=subset.group,
                label=subset.label,
                has_interval=metric == "set_coverage",
            )
            for subset in subsets
        ]
        for name, kind in SET_KINDS.items()
    ]
    return _build_method_table(results, legend, panel, caption, blocks)


def _list_bias_rows(results: Results, panel: Panel) -> list[RowSpec]:
    """List a table row for each class's signed calibration error, overall and in each group."""
    metric = "calibration_bias"
    rows = []
    for label, groups in _find_groups_and_classes(results, panel, metric).groupby("label"):
        overall = RowSpec(
            f"“{label}” over-predicted", metric, label=label, has_interval=True, is_signed=True
        )
        rows.append(overall)
        for entry in groups.itertuples():
            title = f"{overall.title}, {entry.title}"
            rows.append(replace(overall, title=title, attribute=entry.attribute, group=entry.group))
    return rows


def _list_group_rows(results: Results, panel: Panel, title: str, metric: str) -> list[RowSpec]:
    """List a table row for the metric's overall value, and then one for each group."""
    group_rows = [
        RowSpec(f"{title}, {entry.title}", metric, attribute=entry.attribute, group=entry.group)
        for entry in _find_groups_and_classes(results, panel, metric).itertuples()
    ]
    return [RowSpec(title, metric), *group_rows]


def _list_attribute_rows(results: Results, panel: Panel, title: str, metric: str) -> list[RowSpec]:
    """List a table row for the overall metric, and one per attribute if there are several.

    The overall value is then that of the worst attribute, and its title says so.
    """
    metric_rows = results.where("metrics", **panel.where, metric=metric)
    attribute_rows = [
        RowSpec(f"{title}, by {attribute}", metric, attribute=attribute)
        for attribute in metric_rows["attribute"].dropna().unique()
    ]
    overall_title = f"{title}, at worst" if attribute_rows else title
    return [RowSpec(overall_title, metric), *attribute_rows]


def _find_groups_and_classes(results: Results, panel: Panel, metric: str) -> pd.DataFrame:
    """Return the sorted combinations of class and group for which a metric was measured.

    The columns are `label` ("" for all classes), `attribute`, `group`, and the group's `title`.
    `with_titles` adds that display name.
    """
    metric_rows = results.where("metrics", **panel.where, metric=metric).dropna(subset="group")
    columns = ["label", "attribute", "group"]
    return with_titles(metric_rows[columns].fillna("").drop_duplicates().sort_values(columns))


def _build_method_table(
    results: Results,
    legend: Legend,
    panel: Panel,
    caption: str,
    blocks: list[list[RowSpec]],
    choose_best: Callable[[list[float]], float] = min,
) -> Table:
    """Build a table with these blocks of rows, and a column for each of the panel's methods.

    In each column, `choose_best` picks the rounded mean to show in bold, unless all are equal. A
    *flagged* method, one with a run that diverged or predicts nearly only one class, has none.
    `method_titles` gives the methods' display names, `caveats` the warnings about these results,
    and `digits_for` a number of decimals. The *spread* is the standard deviation.
    """
    scope = panel.scope
    specs = [spec for block in blocks for spec in block]
    metrics = _select_metrics_in_percent(results, panel, specs)
    decimals_by_metric = {
        metric: 1 if metric in ONE_DECIMAL_METRICS else digits_for(values)  # more for small values
        for metric, values in metrics.groupby("metric")["value"]
    }
    # Indexing once is much faster than filtering the frame for each entry. "" stands for empty.
    key_columns = [*ROW_KEY_COLUMNS, "debiasing"]
    positions_by_key = metrics[key_columns].fillna("").groupby(key_columns).indices
    all_values = metrics["value"].to_numpy()
    all_intervals = metrics[["low", "high"]].to_numpy()

    seeds_sentence = f"Mean ± spread over {scope.seeds} seeds." if scope.seeds > 1 else "One seed."
    table = Table(
        caption=f"{legend.panel(panel)}. {caption} {seeds_sentence}",
        columns=["Metric", *method_titles(results, legend, panel).values()],
        rows=[[spec.title] for spec in specs],
        rules={specs.index(block[0]) for block in blocks[1:] if block},  # rows with a line above
        warnings=caveats(results, legend, panel),
    )
    flagged_methods = results.flagged(**panel.where)
    for column, method in enumerate(scope.methods, start=1):
        competing_means = {}
        for row, spec in enumerate(specs):
            key = (*(spec.conditions[name] or "" for name in ROW_KEY_COLUMNS), method)
            seed_values = all_values[positions_by_key.get(key, [])]
            decimals = decimals_by_metric.get(spec.metric, 1)
            # `mean_and_spread` appends the number of values if there are fewer than expected.
            expected_seeds = 1 if spec.score == ENSEMBLE else scope.seeds
            text = mean_and_spread(seed_values, expected_seeds, decimals)
            if spec.has_interval and len(seed_values) == 1:
                ((low, high),) = all_intervals[positions_by_key[key]]
                text = with_interval(seed_values[0], low, high, decimals, signed=spec.is_signed)
            table.rows[row].append(text)
            if spec.can_be_bold and len(seed_values) and method not in flagged_methods:
                competing_means[row] = round(seed_values.mean(), decimals)
        if len(set(competing_means.values())) > 1:
            best = choose_best(list(competing_means.values()))
            table.bold |= {(row, column) for row, mean in competing_means.items() if mean == best}
    if table.bold:
        table.caption += " Each method's best score is bold."
    return table


def _select_metrics_in_percent(
    results: Results, panel: Panel, specs: list[RowSpec]
) -> pd.DataFrame:
    """Select the panel's results for these table rows' metrics, and turn fractions into percent.

    `ood_set=None` leaves out the results on single OOD data sets, and keeps their mean.
    """
    metric_names = list({spec.metric for spec in specs})
    metrics = results.where("metrics", **panel.where, ood_set=None, metric=metric_names)
    is_fraction = metrics["metric"].isin(FRACTION_METRICS)
    return metrics.assign(value=metrics["value"].mask(is_fraction, 100 * metrics["value"]))
