"""Learners beside the network: against scikit-learn, worked weights, and through a study."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from support import (
    ROOT,
    cells_with,
    metrics_of,
    needed,
    run_here,
    skewed_rows,
    small_study,
    stages_of,
)

import fairsure
from fairsure.common.errors import FairsureError
from fairsure.data.features import FeatureMatrix
from fairsure.debiasing import Method
from fairsure.decision import load_model
from fairsure.learners import Examples, Learner
from fairsure.learners.fitting import fit_states_by_dial, row_weights
from fairsure.metrics.cells import Attribute
from fairsure.results.gather import select
from fairsure.study.config.load import load_study

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng


def test_btj_weighs_cells_alike_and_rows_of_unknown_group_get_at_most_half():
    cells = cells_with([[10, 30, 200], [20, 40, 100]])  # the last group is the unknown one
    counted = np.array([True, True, False])
    groups = Attribute("g", ["a", "b"], cells, counted, np.tile(counted, (2, 1)))
    totals = cells.totals(row_weights(Method.named("btj")(), groups, RNG(0)))
    np.testing.assert_allclose(totals, [[50, 50, 400 / 3], [50, 50, 200 / 3]])
    assert (row_weights(Method.named("standard")(), groups, RNG(0)) == 1).all()


def test_logistic_is_scikit_learns_at_one_of_its_strengths():
    rng = RNG(0)
    x, weights = rng.normal(size=(900, 6)) * [1, 2, 3, 4, 5, 6], rng.uniform(0.5, 1.5, 900)
    y = (x[:, :3] + rng.normal(size=(900, 3))).argmax(axis=1)
    train, held = (
        Examples(FeatureMatrix(x[r].astype("f")), y[r], weights[r], 3)
        for r in (slice(600), slice(600, None))
    )
    learner = Learner.named("logistic")()
    ours = softmax(learner.logits(learner.fit(train, held, rng), held.features), axis=1)
    scaled = x / x[:600].std(axis=0)
    fits = [
        LogisticRegression(C=c, tol=1e-8).fit(scaled[:600], y[:600], weights[:600])
        for c in (0.1, 1, 10)
    ]
    assert min(abs(fit.predict_proba(scaled[600:]) - ours).max() for fit in fits) < 5e-3


@pytest.mark.parametrize("name", ["trees", "logistic"])
def test_with_no_signal_the_dial_moves_from_the_groups_odds_to_the_overall_odds(name):
    """The one feature is the group, in which class 1 has shares of 10% and 60%, and 35% overall."""
    cells = cells_with([[900, 400, 0], [100, 600, 0]])
    groups = Attribute.from_cells(cells.without_absent_groups())
    rows = FeatureMatrix(cells.groups[:, None].astype("f")), groups
    learner = Learner.named(name)()
    states = fit_states_by_dial(learner, Method.named("joint")(), rows, rows, RNG(0))
    for dial, expected in {0: [0.1, 0.6], 1: [0.35, 0.35]}.items():
        found = learner.outputs(states[dial], FeatureMatrix(np.array([[0], [1]], "f")), set())
        np.testing.assert_allclose(softmax(found.logits, axis=1)[:, 1], expected, atol=0.01)
        np.testing.assert_allclose(softmax(found.plain_logits, axis=1)[:, 1], [0.1, 0.6], atol=0.01)


def _striped(size, seed=0):
    """A label that trees learn at once, and a briefly trained network does not."""
    rows = skewed_rows(size, seed)[["group"]].assign(x0=RNG(seed).uniform(0, 12, size).round(2))
    label = (rows["x0"].astype(int) % 2 == 1) ^ (RNG(seed + 9).random(size) < 0.03)
    return rows.assign(
        label=np.where(label, "yes", "no"), x1=RNG(seed + 5).choice(list("abc"), size)
    )


def test_trees_are_shown_certified_and_deployed_with_a_gate(tmp_path):
    _striped(50).assign(x0=500.0).to_csv(tmp_path / "far.csv", index=False)
    changes = {
        "baseline": True,
        "max_miss": 0.15,
        "scores": ["sr", "md", "bald"],
        "data": {"ood": [str(tmp_path / "far.csv")]},
    }
    plan, out = run_here(
        small_study(
            tmp_path, _striped(4000), methods=["standard", "btj", "adv", "joint"], **changes
        ),
        views=True,
    )
    assert "baseline" not in stages_of(plan.jobs.values())
    metrics = select(metrics_of(out), eval_split="imbalanced", attribute=None, group=None)
    accuracy = (
        select(metrics, metric="accuracy").dropna(subset="seed").set_index("debiasing")["value"]
    )
    assert set(accuracy.index) - {"standard", "btj", "adv", "joint"} == {
        "trees",
        "trees+btj",
        "trees+joint",
    }
    assert select(metrics, metric="baseline_accuracy")["value"].item() == accuracy["trees"] > 94
    assert (select(metrics, debiasing="trees", metric="roc_auc", score="md")["value"] == 100).all()
    assert "Trees+Joint" in (out / "tables/selective_imbalanced.md").read_text()
    assert len(fairsure.load(out).outputs("trees", split="ood")) == 50
    model, new = load_model(out), _striped(2000, seed=1)
    assert model.decision.is_certified and model.decision.debiasing.startswith("trees")
    assert {path.suffix for path in (out / "model").iterdir()} == {".json", ".md", ".safetensors"}
    assert np.mean(model.predict(new)["prediction"] == new["label"]) > 0.94
    assert (model.predict(new.assign(x0=500.0))["reason"] == "unfamiliar").all()


def test_a_third_learner_is_one_file(tmp_path):
    plugin = ROOT / "examples/naive_bayes.py"
    slow_network = {"max_epochs": 1, "learning_rate": 1e-7}
    settings = small_study(
        tmp_path, plugins=[str(plugin)], learners=["naive_bayes"], training=slow_network
    )
    _, out = run_here(settings)
    model, new = load_model(out, plugins=[plugin]), skewed_rows(500, seed=3)
    assert model.decision.debiasing.startswith("naive_bayes")
    assert np.mean(model.predict(new)["prediction"] == new["label"].astype(str)) > 0.75


def test_a_frozen_encoder_gets_logistic_regression_and_is_stored_once_in_the_cache(
    tmp_path, encoders
):
    model = {"encoder": str(encoders / "bert")}
    settings = small_study(
        tmp_path,
        baseline=True,
        infer_groups=False,
        model=model,
        data={"features": []},
        training={"max_epochs": 1, "learning_rate": 1e-7},
    )
    _, out = run_here(settings)
    assert [
        path.relative_to(out).parts[:2] for path in sorted(out.rglob("encoder.safetensors"))
    ] == [("cache", "encode"), ("model", "encoder.safetensors")]
    cached, decision = fairsure.load(out), load_model(out).decision
    assert decision.debiasing.startswith("logistic")
    test = cached.outputs(decision.debiasing)
    decided = cached.predict(pd.read_csv(tmp_path / "rows.csv").iloc[test["id"]])
    assert list(decided["prediction"]) == list(test["prediction"])


def test_learners_are_off_for_the_paper_and_refused_with_a_tuned_encoder(tmp_path):
    paper = load_study({"base": "paper", "out": str(tmp_path / "paper")})
    assert not any(setup.learners for setup in paper.setups.values())
    assert not stages_of(needed(small_study(tmp_path, baseline=True, learners="none")))["fit"]
    with pytest.raises(FairsureError, match="need a frozen encoder"):
        load_study(
            small_study(
                tmp_path, learners=["trees"], model={"fine_tune": True}, data={"features": []}
            )
        )


def test_a_study_links_to_the_hubs_cache_and_fetches_its_own_commit_if_that_is_cleared(
    tmp_path, encoders, monkeypatch
):
    snapshot, asked = tmp_path / "hub" / "c0ffee", []

    def fetch(name, revision):
        asked.append((name, revision))
        return shutil.copytree(encoders / "bert", snapshot)

    for stage in ("sources", "encode"):
        monkeypatch.setattr(f"fairsure.study.stages.{stage}.fetch_model", fetch)
    settings = small_study(tmp_path, model={"encoder": "some/bert"}, data={"features": []})
    _, out = run_here(settings, only={"download"})
    assert next(out.glob("cache/download/*/files")).is_symlink()
    shutil.rmtree(snapshot)
    run_here(settings, only={"prepare", "encode"})
    assert asked == [("some/bert", None), ("some/bert", "c0ffee")]


def test_joint_keeps_the_class_shares_when_one_class_mostly_lacks_its_group():
    cells, counted = cells_with([[450, 450, 100], [50, 50, 900]]), np.array([True, True, False])
    rows = (
        FeatureMatrix(np.zeros((2000, 1), "f")),
        Attribute("g", ["a", "b"], cells, counted, np.tile(counted, (2, 1))),
    )
    learner = Learner.named("logistic")()
    state = fit_states_by_dial(learner, Method.named("joint")(), rows, rows, RNG(0))[0]
    logits = learner.outputs(state, rows[0][:1], set()).logits
    np.testing.assert_allclose(softmax(logits, axis=1), [[0.5, 0.5]], atol=0.01)


@pytest.mark.parametrize("kind", ["two columns that interact", "a category with rare levels"])
def test_trees_learn_from(kind):
    if "interact" in kind:
        coded = FeatureMatrix(RNG(0).normal(size=(2000, 2)).astype("f"))
        targets = coded.values.prod(axis=1) > 0
    else:
        coded = FeatureMatrix(RNG(0).integers(200, size=(2000, 1)).astype("f"), [200])
        targets = RNG(1).integers(2, size=200)[coded.values[:, 0].astype(int)]
    train, held = (
        Examples(coded[r], targets[r].astype(int), np.ones(len(targets[r])), 2)
        for r in (slice(1400), slice(1400, None))
    )
    learner = Learner.named("trees")()
    predicted = learner.logits(learner.fit(train, held, RNG(0)), held.features).argmax(axis=1)
    assert np.mean(predicted == held.targets) > 0.9
