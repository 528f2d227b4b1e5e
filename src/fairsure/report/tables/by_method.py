"""Tables with a column per method and a row per metric, as mean ± spread over seeds."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from fairsure.data.group_sizes import with_titles
from fairsure.report.table import Table
from fairsure.report.views import ENSEMBLE, Legend, Panel
from fairsure.report.wording import caveats, digits_for, mean_and_spread, method_titles, number
from fairsure.results.comparisons import has_many_groups
from fairsure.results.gather import Results, select
from fairsure.results.measure import COVERAGE
from fairsure.store.files import Json


@dataclass(frozen=True)
class Line:
    title: str
    metric: str
    score: str | None = None
    group: str | None = None
    label: str | None = None
    competes: bool = False  # for the bold of its column
    attribute: str | None = None

    @property
    def where(self) -> Json:
        named = {"metric": self.metric, "score": self.score, "group": self.group}
        return named | {"label": self.label, "ood_set": None, "attribute": self.attribute}


HEADLINE = [Line("Fairness", "fairness"), Line("Accuracy", "accuracy"), Line("DTO", "dto")]
PERCENT = {"fairness", "accuracy", "dto", "tpr", "tpr_gap", "roc_auc"}


def selective(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    scores = panels[0].scope.scores
    single = [name for name in scores if name != ENSEMBLE]
    lines = [Line(f"RC-AUC {legend.score(s)}", "rc_auc", s, competes=True) for s in single]
    blocks = [HEADLINE, lines]
    if has_many_groups(results, panels[0].scope.setup):
        gaps = _by_attribute(results, panels[0], "Largest TPR gap", "tpr_gap")
        fairness = _by_attribute(results, panels[0], "Fairness", "fairness")
        blocks[:1] = [gaps, [*fairness, *HEADLINE[1:]]]
    if ENSEMBLE in scores:
        own = {"fairness": "fairness", "accuracy": "accuracy", "RC-AUC": "rc_auc"}
        blocks.append(
            [Line(f"Ensemble {title}", metric, ENSEMBLE) for title, metric in own.items()]
        )
    caption = (
        "Selective classification. Fairness, accuracy and DTO are with no review, and RC-AUC is "
        "over every amount of it. Lower DTO and RC-AUC are better."
    )
    return _by_method(results, legend, panels[0], caption, blocks, min)


def ood(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    scope = panels[0].scope
    lines = [
        Line(f"ROC-AUC {legend.score(s)}", "roc_auc", s, competes=s != ENSEMBLE)
        for s in scope.ood_scores
    ]
    blocks = [HEADLINE, lines]
    if scope.extra_metrics:
        blocks.append(
            [Line(f"FPR at 95% TPR {legend.score(s)}", "fpr_at_95", s) for s in scope.ood_scores]
        )
    caption = (
        "Out-of-distribution detection, averaged over the OOD sets. Higher ROC-AUC is better. "
        "Fairness, accuracy and DTO are with no review. Mean Δ is the "
        "debiased methods' mean minus Standard."
    )
    table = _by_method(results, legend, panels[0], caption, blocks, max)
    if scope.compares_with_standard:
        metrics = results.where("metrics", **panels[0].where)
        table.columns.append("Mean Δ")
        for row, line in zip(table.rows, (line for block in blocks for line in block), strict=True):
            means = select(metrics, **line.where).groupby("debiasing")["value"].mean()
            means = means.reindex(scope.network_methods)
            change = means.drop("standard").mean(skipna=False) - means["standard"]
            row.append(number(change, signed=True))
    return table


def tpr(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    overall: list[Line] = []
    each: list[Line] = []
    for rate in _by_group(results, panels[0], "tpr").itertuples():
        title = f"{rate.title}, {rate.label or 'mean of classes'}"
        line = Line(title, "tpr", group=rate.group, label=rate.label, attribute=rate.attribute)
        (each if rate.label else overall).append(line)
    caption = "True-positive rate in percent, by group and class, with no review."
    return _by_method(results, legend, panels[0], caption, [overall, each])


def more_metrics(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    gaps = _by_attribute(results, panels[0], "Equalised-odds gap", "equalised_odds_gap")
    gaps += _by_attribute(results, panels[0], "Demographic-parity gap", "demographic_parity_gap")
    blocks = [gaps + _with_groups(results, panels[0], "Calibration error", "ece")]
    titles = {"AURC": "aurc", "Excess AURC": "excess_aurc", "AUGRC": "augrc"}
    titles[f"Risk at {COVERAGE}% coverage"] = f"risk_at_{COVERAGE}"
    for title, metric in titles.items():
        blocks.append(
            [Line(f"{title}, {legend.score(s)}", metric, s) for s in panels[0].scope.scores]
        )
    caption = (
        "Further metrics; lower is better. All are in percent, and the gaps are with no review."
    )
    return _by_method(results, legend, panels[0], caption, blocks)


def calibration(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    panel = panels[0]
    blocks = [_with_groups(results, panel, "Error as trained", "ece")]
    caption = (
        "Calibration error: the mean gap between confidence and accuracy, in points, over 15 "
        "bins. Lower is better, and noise alone raises it in a small group."
    )
    if len(results.where("metrics", **panel.where, metric="temperature")):
        scaled = _with_groups(results, panel, "Error with the temperature", "ece_scaled")
        blocks += [[Line("Temperature", "temperature")], scaled]
        caption += (
            " One temperature for all groups is fitted on the validation rows. Above 1, the model "
            "was too confident there."
        )
    else:
        caption += " A temperature needs validation rows, and every class's probability."
    return _by_method(results, legend, panel, caption, blocks)


def _with_groups(results: Results, panel: Panel, title: str, metric: str) -> list[Line]:
    """The metric of all rows, and of each group's."""
    groups = _by_group(results, panel, metric).itertuples()
    each = (
        Line(f"{title}, {r.title}", metric, group=r.group, attribute=r.attribute) for r in groups
    )
    return [Line(title, metric), *each]


def _by_attribute(results: Results, panel: Panel, title: str, metric: str) -> list[Line]:
    """The metric, and where there are several attributes, its value for each."""
    names = results.where("metrics", **panel.where, metric=metric)["attribute"].dropna().unique()
    each = [Line(f"{title}, by {name}", metric, attribute=name) for name in names]
    return [Line(title + ", at worst" * bool(each), metric), *each]


def _by_group(results: Results, panel: Panel, metric: str) -> pd.DataFrame:
    """The groups and classes that have the metric, with titles."""
    rows = results.where("metrics", **panel.where, metric=metric).dropna(subset="group")
    keys = ["label", "attribute", "group"]
    return with_titles(rows[keys].fillna("").drop_duplicates().sort_values(keys))


def _by_method(
    results: Results,
    legend: Legend,
    panel: Panel,
    caption: str,
    blocks: list[list[Line]],
    best: Callable[[list[float]], float] = min,
) -> Table:
    scope, titles = panel.scope, method_titles(results, legend, panel)
    lines = [line for block in blocks for line in block]
    metrics = results.where(
        "metrics", **panel.where, ood_set=None, metric=list({x.metric for x in lines})
    )
    is_fraction = metrics["metric"].isin(["aurc", "excess_aurc", "augrc"])
    metrics = metrics.assign(value=metrics["value"].mask(is_fraction, 100 * metrics["value"]))
    named = ["metric", "score", "attribute", "group", "label"]
    keys = [*named, "debiasing"]
    rows_of, values = metrics[keys].fillna("").groupby(keys).indices, metrics["value"].to_numpy()
    digits = {
        m: 1 if m in PERCENT else digits_for(v) for m, v in metrics.groupby("metric")["value"]
    }
    seeds = f"Mean ± spread over {scope.seeds} seeds." if scope.seeds > 1 else "One seed."
    caption = f"{legend.panel(panel)}. {caption} {seeds}"
    table = Table(caption, ["Metric", *titles.values()], [[line.title] for line in lines])
    table.rules = {lines.index(block[0]) for block in blocks[1:] if block}
    table.warnings = caveats(results, legend, panel)
    flagged = results.flagged(**panel.where)
    for column, method in enumerate(scope.methods, 1):
        rivals = {}
        for row, line in enumerate(lines):
            key = (*(line.where[name] or "" for name in named), method)
            found, places = values[rows_of.get(key, [])], digits.get(line.metric, 1)
            expected = 1 if line.score == ENSEMBLE else scope.seeds
            table.rows[row].append(mean_and_spread(found, expected, places))
            if line.competes and len(found) and method not in flagged:
                rivals[row] = round(found.mean(), places)
        if len(set(rivals.values())) > 1:
            top = best(list(rivals.values()))
            table.bold |= {(row, column) for row, value in rivals.items() if value == top}
    if table.bold:
        table.caption += " Each method's best score is bold."
    return table
