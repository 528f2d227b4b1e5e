"""Whole studies on untidy groups and on few rows."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from support import METHODS, metrics_of, run_here, skewed_rows, small_study, untidy_rows

from fairsure.data.features import FeatureMatrix
from fairsure.debiasing import Method
from fairsure.metrics.cells import Attribute, Cells
from fairsure.models.head import Head
from fairsure.models.inputs import Features
from fairsure.models.network import Network
from fairsure.results.gather import select
from fairsure.training.loop import Trainer, TrainingData, TrainingSettings


def value(out, metric, **where):
    return select(metrics_of(out), metric=metric, eval_split="imbalanced", **where)["value"].mean()


def test_a_method_never_sees_a_row_of_unknown_group_but_the_network_does():
    labels, groups = np.arange(120) % 2, np.arange(120) // 40
    train = replace(
        Attribute.from_cells(Cells(labels, groups, 2, 2)), cells=Cells(labels, groups, 2, 3)
    )
    seen, fed = [], []

    class Spy(Method):
        def weights(self, cells):
            assert cells.sizes.tolist() == [[20, 20], [20, 20]]
            return np.arange(80)

        def loss(self, batch):
            seen.extend(zip(batch.weights.tolist(), batch.groups.tolist(), strict=True))
            return super().loss(batch)

    network = Network(Head(1, 2, 0.0))
    network.head.register_forward_pre_hook(
        lambda head, x: fed.extend(x[0][:, 0].tolist() * head.training)
    )
    inputs = Features(FeatureMatrix(np.arange(240, dtype=np.float32)[:, None]), torch.device("cpu"))
    data = TrainingData(inputs, train, [train], {"imbalanced": np.ones(120, bool)})
    Trainer(network, Spy(), data, TrainingSettings(12, 1e-3, 0, 0, 1, 1, "loss"), 0).fit()
    assert sorted(seen) == [(row, row // 40) for row in range(80)]
    assert sorted(fed) == list(range(120))


def test_unknown_groups_leave_standards_training_as_it_was(tmp_path):
    settings = {
        "methods": ["standard"],
        "training": {"criterion": "loss"},
        "eval_splits": ["imbalanced"],
    }
    known, blanked = (
        run_here(small_study(tmp_path / name, rows, **settings))[1]
        for name, rows in (("a", skewed_rows()), ("b", untidy_rows()))
    )
    assert value(known, "rc_auc") == value(blanked, "rc_auc")


@pytest.mark.slow
def test_every_method_and_view_takes_several_attributes(tmp_path):
    data = {"by": ["group", "region"], "identities": ["member"], "features": ["*"]}
    settings = small_study(
        tmp_path,
        untidy_rows(2000).drop(columns="text"),
        data=data,
        methods=METHODS,
        target_risk=0.3,
        method_options={"inlp": {"rounds": 2}},
        scores=["sr"],
        baseline=True,
    )
    _, out = run_here(settings, views=True)
    features = json.loads((out / "model/model.json").read_text())["model"]["input"]["features"]
    assert [column["name"] for column in features] == ["x0", "x1", "x2"]
    for table in (
        "cells_imbalanced",
        "cells_at_80",
        "tpr_balanced",
        "distribution_imbalanced",
        "decision",
    ):
        text = (out / f"tables/{table}.csv").read_text()
        assert all(name in text for name in ("group: a", "region: isles", "not member"))


@pytest.mark.parametrize("by", [["group"], ["group", "region"]])
def test_btj_debiases_with_a_third_of_the_groups_unknown(by, tmp_path):
    settings = small_study(
        tmp_path, untidy_rows(10_000), data={"by": by}, scores=["sr"], bootstrap=0
    )
    _, out = run_here(settings | {"eval_splits": ["imbalanced"]})
    standard, btj = (
        value(out, "fairness", debiasing=m, attribute=by[0] if by[1:] else None)
        for m in ("standard", "btj")
    )
    assert btj > standard + 8


def many_classes(features, separation):
    rng, parts = np.random.default_rng(0), []
    means = separation * rng.normal(size=(25, features))
    for split, size in (("train", 8), ("dev", 4), ("test", 40)):
        labels = np.arange(25).repeat(size)
        rows = pd.DataFrame(means[labels] + rng.normal(size=(len(labels), features))).add_prefix(
            "x"
        )
        parts.append(
            rows.assign(label=labels, group=rng.choice(["a", "b"], len(labels)), split=split)
        )
    return pd.concat(parts)


@pytest.mark.parametrize(("features", "separation"), [(16, 0.9), (64, 0.45), (384, 0.25)])
def test_on_few_rows_the_defaults_come_near_a_logistic_regression(features, separation, tmp_path):
    rows = many_classes(features, separation)
    settings = small_study(
        tmp_path, rows, methods=["standard"], scores=["sr"], bootstrap=0, eval_splits=["imbalanced"]
    )
    del settings["training"]
    train, test = (rows[rows.split == split] for split in ("train", "test"))
    plain = LogisticRegression(max_iter=500).fit(train.filter(like="x"), train.label)
    assert (
        value(run_here(settings)[1], "accuracy")
        > 100 * plain.score(test.filter(like="x"), test.label) - 5
    )


def test_a_baseline_that_beats_the_study_is_shown_with_a_warning(tmp_path):
    rows = skewed_rows(2000).assign(label=lambda f: np.where(np.sin(6 * f.x0) > 0, "yes", "no"))
    _, out = run_here(
        small_study(tmp_path, rows, baseline=True, learners=[], data={"features": ["x0"]}),
        views=True,
    )
    train, test = (rows[rows.split == split] for split in ("train", "test"))
    trees = HistGradientBoostingClassifier().fit(train[["x0"]], train.label)
    assert value(out, "baseline_accuracy") == pytest.approx(
        100 * trees.score(test[["x0"]], test.label), abs=0.5
    )
    assert "Boosted trees" in (out / "tables/baseline.md").read_text()
    assert "A plain baseline beats" in (out / "report.html").read_text().split('id="tradeoff"')[0]


def test_a_tuned_encoders_baseline_reads_the_tokens(tmp_path, encoders):
    model = {"encoder": str(encoders / "bert"), "fine_tune": True}
    settings = small_study(tmp_path, baseline=True, model=model, data={"features": []})
    _, out = run_here(settings, only={"prepare", "encode", "baseline"})
    assert pd.read_parquet(next(out.glob("cache/baseline/*/baseline.parquet")))["accuracy"][0] > 85
