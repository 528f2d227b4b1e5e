"""The worst-group accuracy, as a result and as the criterion that chooses models."""

import inspect

import pytest
from support import metrics_of, predictions, run_here, small_study

import fairsure
from fairsure.metrics import selection
from fairsure.metrics.selection import Performance, best_candidate
from fairsure.results.gather import select
from fairsure.training import history


def test_it_is_the_least_accuracy_of_a_cell_that_is_not_tiny():
    rows = predictions(2000)
    rows.loc[:3, ["group", "label", "logit_no"]] = "tiny", "yes", 99.0
    is_right = (rows["logit_yes"] > rows["logit_no"]) == (rows["label"] == "yes")
    expected = 100 * is_right[4:].groupby([rows["label"], rows["group"]]).mean().min()
    metrics = fairsure.audit(rows, bootstrap=0).metrics
    found = select(metrics, metric="worst_group_accuracy", eval_split="imbalanced")
    assert found["value"].item() == pytest.approx(expected)


def test_a_class_whose_groups_are_unknown_still_counts():
    rows = predictions(3000, classes=("a", "b", "c")).eval("logit_c = logit_c - 3")
    is_c = rows["label"] == "c"
    recall = 100 * (rows[is_c].filter(like="logit").idxmax(axis=1) == "logit_c").mean()
    metrics = fairsure.audit(rows.assign(group=rows["group"].mask(is_c)), bootstrap=0).metrics
    found = select(metrics, metric="worst_group_accuracy", eval_split="imbalanced")
    assert found["value"].item() == pytest.approx(recall)


def test_it_prefers_the_better_worst_cell_but_never_a_collapsed_model():
    candidates = [
        Performance(accuracy=95, fairness=99, collapsed=False, worst_group_accuracy=60),
        Performance(accuracy=80, fairness=80, collapsed=False, worst_group_accuracy=70),
        Performance(accuracy=99, fairness=99, collapsed=True, worst_group_accuracy=90),
    ]
    assert best_candidate(candidates, "worst_group", 0) == 1
    assert best_candidate(candidates, "balanced_dto", 0) == 0


def test_the_criterion_chooses_epochs_dials_and_last_layers(tmp_path, monkeypatch):
    callers, selection_costs = set(), selection.selection_costs

    def watched(candidates, criterion, min_skill):
        callers.add((inspect.stack()[2].function, criterion))
        return selection_costs(candidates, criterion, min_skill)

    for module in (selection, history):
        monkeypatch.setattr(module, "selection_costs", watched)
    settings = small_study(tmp_path, training={"criterion": "worst_group"}, learners=["logistic"])
    settings |= {
        "methods": ["standard", "joint", "inlp"],
        "method_options": {"inlp": {"rounds": 3}},
    }
    out = run_here(settings)[1]
    # Joint's epochs go by their loss, and its dial then by the criterion.
    assert {criterion for _, criterion in callers} == {"worst_group", "loss"} and len(callers) == 5
    assert len(select(metrics_of(out), metric="worst_group_accuracy")) == 2 * 5
