"""A one-sentence caption for each table and figure, for the page and `snakemake --report`.

A `View` describes one table or figure. Its `draw` is the name of the function that makes it, and is
the key of its caption here. Each of its *panels* is one *setup*, which is a data set with a model,
on one test set (`eval_split`). The test set "imbalanced" is the held-out rows as given, and
"balanced" is a subsample with equal groups in each class. A *sweep* repeats a setup at several
skews, which are strengths of the link between class and group. The `Legend` holds display names,
with those of the setups and sweeps by name. A panel's `scope.setup` is its setup's name.

In the captions, *Standard* is no debiasing, and DTO is the distance to the optimum of 100% accuracy
and fairness. RC-AUC and AURC are the area under the risk-coverage curve, as a sum and as a mean. A
*score* measures uncertainty. The *chosen* model is the one to deploy, and its *policy* is the rule
for which rows go to a person for review. The other rows are *accepted*, and a *miss* is a wrong
decision on one of them.
"""

import re

from fairsure.report.views import Legend, View, panels_by_sweep

TABLE_CAPTIONS = {
    "selective": "Fairness, accuracy, DTO and each score's RC-AUC, by method.",
    "differences": "Each model with 95% intervals, and against Standard or the incumbent.",
    "against_sr": "Each uncertainty score against the top probability, with paired intervals.",
    "setups": "The setups side by side.",
    "skew": "Accuracy, fairness and reliability at each skew, by method.",
    "calibration": "The calibration error, overall and by group, before and after a temperature.",
    "cells": "Rates and counts by group and class, with exact intervals.",
    "cells_at": "Results by group and class among accepted rows, and the share abstained on.",
    "auc": "The classifier's ROC-AUC, overall and by group.",
    "set_coverage": "How often conformal prediction sets hold the true class, by group and cell.",
    "set_size": "The mean number of classes in a conformal prediction set, by group and cell.",
    "impact": "How often each group gets the favourable outcome, as a ratio to a reference group.",
    "less_discriminatory": "Models and thresholds that treat the groups more alike.",
    "regressions": "How far each cell's error rate has risen from the incumbent's.",
    "baseline": "A plain classifier beside the study's models.",
    "abstention": "Errors overall and in the worst group, before and after abstaining.",
    "ood": "How well each score detects out-of-distribution rows, by method.",
    "tpr": "The true-positive rate of each class and group, by method.",
    "more_metrics": "Other fairness gaps, calibration, and other areas under the risk curve.",
    "distribution": "The share of each class and group in each split.",
    "decision": "The best candidate's errors and review in each group of the test rows.",
    "policy_cells": "The best candidate's reviews and misses, by group and class.",
    "budgets": "The best candidate's wrong decisions at other amounts of review.",
    "alternatives": "The fairest candidate, and that with least review, beside the best.",
    "hyperparameters": "The settings that the models were trained with.",
    "findings": "The six findings of Kuzmin et al. (2023), tested on this study.",
    "acronyms": "The debiasing methods and uncertainty scores.",
    "grid": "The values that a search tries.",
    "cost": "The time that the jobs took, and the size of the models.",
    "sizes": "The number of rows in each split.",
    "ood_sizes": "The number of rows in each out-of-distribution set.",
    "reproduction": "Our results beside those published by Kuzmin et al. (2023).",
}
FIGURE_CAPTIONS = {
    "tradeoff": "Fairness against RC-AUC and against accuracy, a point per method.",
    "across_setups": "Fairness against AURC and accuracy, as means of every setup and method.",
    "against_skew": "Accuracy, fairness and reliability against the skew of the training rows.",
    "reliability_diagram": "Accuracy against confidence, which on the diagonal are equal.",
    "less_discriminatory": "Accuracy against the lowest impact ratio and the largest gap.",
    "prediction_sets": "The coverage and size of conformal prediction sets, by cell and method.",
    "sweep": "Fairness against RC-AUC at each method's Pareto-optimal grid points.",
    "ood_difference": "Each method's out-of-distribution ROC-AUC minus Standard's.",
    "balance": "AURC and accuracy as the test rows are reweighted toward balance.",
    "rejection": "Fairness when a reviewer corrects the most uncertain rows.",
    "risk_coverage": "Errors among accepted rows, against the share of rows accepted.",
    "group_abstention": "Each group's acceptance and errors as the model abstains more.",
}
CAPTIONS = {"tables": TABLE_CAPTIONS, "figures": FIGURE_CAPTIONS}


def caption(view: View, legend: Legend) -> str:
    """Write a view's caption for Snakemake's report, with its test sets and the data's notices.

    `legend.test_set` gives a test set's display name. A notice is a sentence that says, for
    example, that the data is synthetic. The caption holds no names from the user's data or
    configuration, because reStructuredText would read that as markup.
    """
    test_sets = dict.fromkeys(legend.test_set(panel.eval_split) for panel in view.panels)
    sentences = [CAPTIONS[view.kind][view.draw]]
    if test_sets:
        sentences.append(f"Evaluation: {' and '.join(test_sets)}.")
    return " ".join([*sentences, *legend.notices])


def page_title(view: View, legend: Legend) -> str:
    """Write a view's title for the page: its caption, then what sets it apart, in brackets.

    A view that reproduces a table or figure of Kuzmin et al. (2023) has a name such as "table_13",
    and its title then begins with "Table 13."
    """
    title = CAPTIONS[view.kind][view.draw].removesuffix(".")
    if numbered := re.fullmatch(r"(table|figure)_(\d+)", view.name):
        title = f"{numbered[1].capitalize()} {numbered[2]}. {title}"
    details = _distinguishing_details(view, legend)
    return f"{title} ({', '.join(details)})" if details else title


def _distinguishing_details(view: View, legend: Legend) -> list[str]:
    """List what tells a view from others with the same caption.

    That is its sweep or setup if there are several, its test set if that is the balanced one, and
    its coverage if it shows only the share of rows that the model is most certain about.
    `view.options` are the keyword arguments of the function that makes the view. `panels_by_sweep`
    groups panels by the name of their sweep.
    """
    setups = {panel.scope.setup for panel in view.panels}
    details: list[str] = []
    if view.draw in ("skew", "against_skew"):  # the table and the figure of a sweep
        if len(legend.sweeps) > 1:
            details += [legend.sweeps[sweep] for sweep in panels_by_sweep(view.panels)]
    elif len(setups) == 1 and len(legend.setups) > 1:
        details.append(legend.setups[setups.pop()])
    if {panel.eval_split for panel in view.panels} == {"balanced"}:
        details.append("balanced test set")
    if "coverage" in view.options:
        details.append(f"{100 * view.options['coverage']:g}% accepted")
    return details
