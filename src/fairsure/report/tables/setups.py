"""Build the table that compares all the setups of a study, which is one run of the pipeline.

A *setup* is one data set with one model in it, and its `SetupScope` lists its debiasing methods,
test sets and number of seeds. A test set (`eval_split`) is "imbalanced" as given, or "balanced" to
equal group sizes in each class. A `Panel` is one test set of one setup, and the `Legend` gives
display names. In the data frame "metrics", `debiasing` names the method.

- *Fairness* is 100 when each class has the same true-positive rate (TPR) in all groups.
- *AURC* is the area under the risk–coverage curve, by the setup's main uncertainty score.
- A *flagged* method has a run whose training diverged, or that predicts nearly only one class.
- A setup's `Decision` names the method that was chosen for deployment. Its `state` says whether
  held-out rows showed that it meets the user's *goals*, such as a limit on the error rate.

`Results` holds the measured results as named data frames, and `results.where(name, column=value)`
selects rows of one, where None matches an empty value. `select` does the same on any data frame.
`attribute=None` selects overall values, and not those of one way to group rows. A setup's *main
score* is the uncertainty score to show where there is room for only one. A `Table` holds formatted
text.
"""

from itertools import product

import pandas as pd

from fairsure.common.errors import full_list
from fairsure.decision.record import decision_of, is_recommended
from fairsure.report.table import Table
from fairsure.report.tables.blocks import start_block
from fairsure.report.views import Legend, Panel, SetupScope
from fairsure.report.wording import DAGGER, caveats_across, mean_and_spread
from fairsure.results.gather import Results, select

# The keys are the values of a decision's `state`. "no_target" means that the user set no goal.
STATE_TITLES = {"met": "certified", "unmet": "goals not met", "no_target": "no goal"}
METRIC_BY_TITLE = {
    "Accuracy": "accuracy",
    "Fairness": "fairness",
    "Largest gap": "tpr_gap",  # between two groups' TPRs in one class
    "AURC, %": "aurc",
}


def setups(results: Results, legend: Legend, panels: list[Panel]) -> Table:
    """Build a table with a row for each setup and method, and the metrics on each test set.

    A flagged method gets a dagger. `caveats_across` lists the warnings about these results.
    `start_block` puts a horizontal line above the next row. "With no review" means that the model
    decides every row, and none is sent to a person. The *spread* is the standard deviation.
    """
    scopes = {panel.scope.setup: panel.scope for panel in panels}
    eval_splits = sorted({panel.eval_split for panel in panels}, reverse=True)  # imbalanced first
    table = Table(
        caption="Every setup's models with no review, as mean ± spread over seeds. AURC is the "
        f"mean error among accepted rows, by {_name_main_scores(legend, scopes)}.",
        columns=["Setup", "Method", "Choice"],
        rows=[],
        stubs=3,  # the leading columns that hold words
        warnings=caveats_across(results, legend, panels),
        advice=2,  # the index of the column that LaTeX leaves out
        has_sections=True,  # LaTeX shows the first column as headings between the rows
    )
    for eval_split, title in product(eval_splits, METRIC_BY_TITLE):
        column = f"{title} (balanced set)" if eval_split == "balanced" else title
        table.columns.append(column)
        table.headings[column] = f"{eval_split.capitalize()} test set", title  # two tiers, in LaTeX
    metric_names = list(METRIC_BY_TITLE.values())
    for setup, scope in scopes.items():
        start_block(table)
        metrics = results.where("metrics", setup=setup, attribute=None, metric=metric_names)
        flagged_methods: set[str] = set()
        for eval_split in scope.eval_splits:
            flagged_methods |= results.flagged(setup, eval_split)
        for method in scope.methods:
            method_title = legend.method(method)
            if method in flagged_methods:
                method_title += DAGGER
            row = [legend.setups[setup], method_title, _describe_choice(results, setup, method)]
            for eval_split, metric in product(eval_splits, metric_names):
                runs = select(metrics, eval_split=eval_split, debiasing=method)
                row.append(_format_metric(runs, metric, scope))
            table.rows.append(row)
    return table


def _format_metric(runs: pd.DataFrame, metric: str, scope: SetupScope) -> str:
    """Format a metric of one method's runs as mean ± standard deviation over seeds, in percent.

    `runs` has that method's rows of "metrics". AURC is stored as a fraction for each uncertainty
    `score`, and the other metrics in percent with no score.
    """
    if metric == "aurc":
        fractions = select(runs, metric=metric, score=scope.main_score)["value"].to_numpy()
        return mean_and_spread(100 * fractions, scope.seeds, digits=2)
    percents = select(runs, metric=metric, score=None)["value"].to_numpy()
    return mean_and_spread(percents, scope.seeds, digits=1)


def _name_main_scores(legend: Legend, scopes: dict[str, SetupScope]) -> str:
    """Name the setups' main uncertainty score, or list each setup's if they differ."""
    titles = {setup: legend.score(scope.main_score) for setup, scope in scopes.items()}
    if len(set(titles.values())) == 1:
        return next(iter(titles.values()))
    # `full_list` joins the phrases with commas.
    return full_list(f"{title} for {legend.setups[setup]}" for setup, title in titles.items())


def _describe_choice(results: Results, setup: str, method: str) -> str:
    """Describe a method that its setup chose, as in "recommended (certified)", or else return "".

    It is *certified* if statistical tests on held-out rows showed that it meets the goals. It is
    *refuted* if held-out rows speak against it, as when the test rows break a goal significantly.
    It is recommended unless it fails the goals or is refuted, or another setup with the same rows
    and goals ranks higher on the validation rows.
    """
    decision = decision_of(results, setup)
    if method != decision.debiasing:
        return ""
    role = "recommended" if is_recommended(results, setup) else "best of its setup"
    state = "refuted by the test rows" if decision.is_refuted else STATE_TITLES.get(decision.state)
    return f"{role} ({state})"
