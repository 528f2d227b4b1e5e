"""Build the tables that compare methods, scores and groups, and give a verdict on each comparison.

A `Panel` is one test set of one *setup* (a data set with a model). Its `where` selects its results,
and its `scope` lists the setup's methods and scores. The `Legend` gives display names, `caveats`
gives the warnings that apply, and `Table.stubs` is the number of leading columns that hold words.
`results.where(name, column=value)` selects rows of a named data frame, where None matches an empty
column. The frame "metrics" has a row for each measured value.

- A *method* is a debiasing method, named in the column `debiasing`. *Standard* is no debiasing. A
  *flagged* method has a run whose training diverged, or that predicts nearly only one class.
- A *score* is an uncertainty score. *SR* (softmax response) is 1 − the top probability, and the
  *main score* is the one to show where there is room for only one.
- *Review* means that the model abstains on the least certain rows, and a person decides them. The
  *coverage* is the percent of rows that it *accepts*, and the *risk* is its error rate on those.
- *RC-AUC* is the area under the risk–coverage curve as a sum over rows, and *AURC* is its mean.
- *Fairness* is 100 when each class has the same true-positive rate (TPR) in all groups. *DTO* is
  the distance to the optimum of 100% accuracy and fairness.
- `interval_verdict` calls a difference better or worse, or a tie if its interval holds 0.

`Results` holds those frames, and `select` filters one as `where` does. A test set's name is its
`eval_split`. An *attribute* is a way to group rows, such as sex, and `attribute=None` selects
overall values. A `Table` holds formatted text. `start_block` puts a horizontal line above the next
row. `method_titles` maps each method to its display name. `number` formats a value, `with_interval`
writes "value [low, high]", and `digits_for` chooses how many decimals to show. "With no review"
means that the model decides every row, and none is sent to a person.
"""

from typing import NamedTuple

import pandas as pd

from fairsure.report.findings import judge
from fairsure.report.table import Table
from fairsure.report.tables.blocks import start_block
from fairsure.report.views import ENSEMBLE, Legend, Panel
from fairsure.report.wording import (
    caveats,
    digits_for,
    method_titles,
    number,
    quantity,
    with_interval,
)
from fairsure.results.comparisons import coverage_of_widest_gap, has_many_groups, interval_verdict
from fairsure.results.gather import Results, select
from fairsure.results.measure import REPORTED_COVERAGE_PERCENT


class _ComparedMetric(NamedTuple):
    """A metric on which the methods are compared with Standard."""

    title: str
    name: str  # as it is stored in the column `metric`
    score: str | None = None


def differences(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of each method's mean results and their differences from Standard.

    The intervals allow for the choice of test rows and of seeds, and are paired because all methods
    share both. *Learners* are classifiers other than the neural network (`scope.learner_runs`).
    They differ from Standard by more than debiasing, so they get no difference and no verdict. The
    metric "<name>_mean" is a mean over seeds, and "<name>_vs_standard" its difference from
    Standard's. In an audit, the incumbent takes the place of Standard. A *cell* is the rows of one
    class in one group.
    """
    panel = panels[0]
    scope = panel.scope
    standard = scope.standard
    standard_title = legend.method(standard) if standard else "Standard"
    table = Table(
        caption=f"{legend.panel(panel)}. Means over seeds, with 95% intervals over test rows and "
        "seeds. RC-AUC is over every amount of review, and the others are with none. "
        f"Differences are from {standard_title}; one whose interval holds 0 is a tie. With "
        "one seed, a verdict is about those trained models alone. Noise in small cells counts as "
        "unfairness, and the intervals allow for it, so they can lie to the fairer side of the "
        "value.",
        columns=["Metric", "Method", "Verdict", "Value", f"Minus {standard_title}"],
        rows=[],
        stubs=3,
        warnings=caveats(results, legend, panel),
    )
    if scope.learner_runs:
        table.caption += (
            " Other learners differ from it by more than debiasing, and get no verdict."
        )
    overall_metrics = results.where("metrics", **panel.where, attribute=None)
    flagged_methods = results.flagged(**panel.where)
    titles = method_titles(results, legend, panel)
    for metric in _list_compared_metrics(results, legend, panel):
        start_block(table)
        score_metrics = select(overall_metrics, score=metric.score)
        means = select(score_metrics, metric=f"{metric.name}_mean")
        changes = select(score_metrics, metric=f"{metric.name}_vs_standard")
        decimals = digits_for(means["value"]) if metric.name == "rc_auc" else 1
        mean_by_method = {row.debiasing: row for row in means.itertuples()}
        change_by_method = {row.debiasing: row for row in changes.itertuples()}
        for method, method_title in titles.items():
            if method not in mean_by_method:
                continue
            mean = mean_by_method[method]
            mean_text = with_interval(mean.value, mean.low, mean.high, decimals)
            verdict = change_text = ""
            if method in change_by_method and method not in scope.learner_runs:
                change = change_by_method[method]
                change_text = with_interval(
                    change.value, change.low, change.high, decimals, signed=True
                )
                if method in flagged_methods or standard in flagged_methods:
                    verdict = "flagged"
                else:
                    verdict = interval_verdict(metric.name, change.low, change.high)
            table.rows.append([metric.title, method_title, verdict, mean_text, change_text])
    return table


def _list_compared_metrics(results: Results, legend: Legend, panel: Panel) -> list[_ComparedMetric]:
    """List the metrics to compare. With more than two groups, the largest TPR gap comes first.

    The groups are counted over all attributes. That gap is between two groups' TPRs in one class.
    """
    metrics = []
    if has_many_groups(results, panel.scope.setup):
        metrics.append(_ComparedMetric("Largest TPR gap", "tpr_gap"))
    metrics += [
        _ComparedMetric("Fairness", "fairness"),
        _ComparedMetric("Accuracy", "accuracy"),
        _ComparedMetric("DTO", "dto"),
    ]
    score = panel.scope.main_score  # "" if the setup has no scores
    if score:
        metrics.append(_ComparedMetric(f"RC-AUC {legend.score(score)}", "rc_auc", score=score))
    return metrics


def against_sr(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of each score's RC-AUC minus that of SR, for each method.

    The intervals are from a bootstrap that is paired, as both scores are on the same model and
    rows. They are not corrected for the number of comparisons. The differences are stored as the
    metric "rc_auc_vs_sr".
    """
    panel = panels[0]
    table = Table(
        caption=f"{legend.panel(panel)}. Each score's RC-AUC minus that of SR on the same model "
        "and rows; below 0 is better. Means over seeds, with paired 95% intervals over test rows "
        "and seeds, each on its own.",
        columns=["Method", "Score", "Verdict", "RC-AUC minus SR's"],
        rows=[],
        stubs=3,
        warnings=caveats(results, legend, panel),
    )
    change_rows = results.where("metrics", **panel.where, metric="rc_auc_vs_sr")
    changes = {(row.debiasing, row.score): row for row in change_rows.itertuples()}
    decimals = digits_for(results.where("metrics", **panel.where, metric="rc_auc")["value"])
    for method, method_title in method_titles(results, legend, panel).items():
        start_block(table)
        for score in panel.scope.scores:
            if (method, score) not in changes:
                continue
            change = changes[method, score]
            verdict = interval_verdict("rc_auc", change.low, change.high)
            text = with_interval(change.value, change.low, change.high, decimals, signed=True)
            table.rows.append([method_title, legend.score(score), verdict, text])
    return table


def abstention(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table of what abstention does to the groups, for each method and score.

    It reads the frame "curves" for all groups together (`group=None`), averaged over seeds. At each
    coverage that has the overall `risk`, the worst group's (`worst_risk`), the difference between
    the worst and the best group's (`risk_gap`), and the lowest percent of any group's rows that is
    accepted (`worst_accepted`). The table shows these at full coverage and at
    `REPORTED_COVERAGE_PERCENT`, which is 80. `coverage_of_widest_gap` finds where abstention most
    widens the gap while it lowers the risk, if anywhere.
    """
    panel = panels[0]
    curves = results.where("curves", **panel.where, group=None)
    risk_columns = ["risk", "worst_risk", "risk_gap"]
    by_curve_point = curves.groupby(["debiasing", "score", "coverage"])
    mean_curves = by_curve_point[[*risk_columns, "worst_accepted"]].mean()
    table = Table(
        caption=f"{legend.panel(panel)}. Who is abstained on: percent errors among accepted rows, "
        f"with all rows accepted and then with the most certain {REPORTED_COVERAGE_PERCENT}%. The "
        "gap lies between the best and the worst group. The flag gives a coverage at which "
        "abstention lowers the overall error but widens the gap. Means over seeds.",
        columns=["Method", "Score", "Flag", "Errors", "Worst group", "Gap", "Least accepted group"],
        rows=[],
        stubs=3,
        warnings=caveats(results, legend, panel),
    )
    for method, method_title in method_titles(results, legend, panel).items():
        start_block(table)
        for score in panel.scope.scores:
            if (method, score, 100) not in mean_curves.index:
                continue
            curve = mean_curves.loc[method, score]
            before = curve.loc[100]
            after = curve.loc[REPORTED_COVERAGE_PERCENT]
            changes = [_format_change(before[column], after[column]) for column in risk_columns]
            widest_at = coverage_of_widest_gap(curve)
            flag = "" if widest_at is None else f"widens the gap at {widest_at}%"
            score_title = legend.score(score)
            # The ensemble of a method's seeds is listed as a score, but makes its own predictions.
            if score == ENSEMBLE:
                score_title += " (own errors)"
            least_accepted = number(after["worst_accepted"])
            table.rows.append([method_title, score_title, flag, *changes, least_accepted])
    return table


def _format_change(before: float, after: float) -> str:
    """Format a value before and after abstention, as in "12.0 to 7.5".

    `quantity` attaches the two numbers to the text, so that a CSV file gives each its own column.
    """
    csv_columns: dict[str, str] = {
        "all rows": number(before),
        f"{REPORTED_COVERAGE_PERCENT}% accepted": number(after),
    }
    return quantity(" to ".join(csv_columns.values()), csv_columns)


def baseline(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table that sets the methods beside a baseline, with a block for each test set.

    The baseline is an ordinary classifier with no debiasing. The frame "baseline" has its results,
    with its display name in `model`. If it is more accurate than every method, the results hold a
    warning of the kind "baseline", which `notes_on` selects, for any test set if `eval_split` is
    None. AURC is stored as a fraction.
    """
    baseline_warnings = results.notes_on(panels[0].scope.setup, eval_split=None, kinds=["baseline"])
    table = Table(
        caption="A plain classifier on the same features, with no debiasing, beside the means "
        "of the study's models, with no review. AURC is that of the top probability, in percent.",
        columns=["Test set", "Model", "Accuracy", "Fairness", "AURC"],
        rows=[],
        stubs=2,
        warnings=[note.text for note in baseline_warnings],
    )
    for panel in panels:
        start_block(table)
        # The baseline can also be listed among the methods. It then has the same title there, and
        # so gets only one row.
        values_by_title = {
            row.model: (row.accuracy, row.fairness, row.aurc)
            for row in results.where("baseline", **panel.where).itertuples()
        }
        overall_metrics = results.where("metrics", **panel.where, attribute=None)
        for method, title in method_titles(results, legend, panel).items():
            method_metrics = select(overall_metrics, debiasing=method)
            values_by_title[title] = (
                _average_over_seeds(method_metrics, "accuracy"),
                _average_over_seeds(method_metrics, "fairness"),
                _average_over_seeds(method_metrics, "aurc", score="sr"),
            )
        for title, (accuracy, fairness, aurc) in values_by_title.items():
            texts = [number(accuracy), number(fairness), number(100 * aurc, digits=2)]
            table.rows.append([legend.test_set(panel.eval_split), title, *texts])
    return table


def _average_over_seeds(
    method_metrics: pd.DataFrame, metric: str, score: str | None = None
) -> float:
    """Return the mean of one metric among one method's results, which have a row for each seed."""
    return select(method_metrics, metric=metric, score=score)["value"].mean()


def findings(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build the table that tests the six findings of Kuzmin et al. (2023) on each setup.

    `judge` runs the tests, and yields each finding's claim, verdict and evidence. With only one
    setup, the column that names it is dropped. A run has *collapsed* if it predicts nearly only one
    class.
    """
    scopes = {panel.scope.setup: panel.scope for panel in panels}
    table = Table(
        caption="The six findings of Kuzmin et al. (2023), tested on this study by differences "
        "paired over seeds, with 95% t intervals; those of findings 3 and 5 hold for all their "
        "comparisons together. Methods with a diverged or collapsed run are left out.",
        columns=["Setup", "Finding", "Verdict", "Evidence"],
        rows=[],
        stubs=4,
    )
    for setup, scope in scopes.items():
        start_block(table)
        table.rows += [[legend.setups[setup], *row] for row in judge(results, scope, legend)]
    if len(scopes) == 1:
        table.columns = table.columns[1:]
        table.rows = [row[1:] for row in table.rows]
    return table
