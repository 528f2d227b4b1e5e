"""Whole small studies, with the jobs run in this process."""

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import accuracy_score, recall_score, roc_auc_score
from support import METHODS, ROOT, SCORES, metrics_of, run_here, skewed_rows, small_study

from fairsure.common.errors import FairsureError
from fairsure.decision import load_model
from fairsure.decision.policy import Policy
from fairsure.results.gather import select
from fairsure.store.files import read_meta, read_table, read_vectors, write_table
from fairsure.training.loop import Trainer

COLUMNS = (
    "setup eval_split debiasing seed score ood_set group label metric value low high attribute"
)
EVERYTHING = {"methods": METHODS, "scores": SCORES, "method_options": {"inlp": {"rounds": 4}}}


def cached(plan, stage, method, seed=1, ood=False):
    jobs = (j for j in plan.jobs.values() if j.stage == stage and j.name.endswith("-ood") == ood)
    return next(
        f"{plan.folder}/{j.outputs[0]}"
        for j in jobs
        if (j.tags.debiasing, j.tags.seed) == (method, seed)
    )


def test_the_long_table_agrees_with_scikit_learn_on_the_cache(tmp_path):
    skewed_rows(80).assign(x0=9.0).to_csv(tmp_path / "far.csv")
    settings = small_study(
        tmp_path,
        seeds=[1, 2],
        scores=["sr", "md", "ensemble"],
        data={"ood": [str(tmp_path / "far.csv")]},
    )
    plan, out = run_here(settings)
    metrics = select(metrics_of(out), eval_split="balanced", debiasing="btj")
    test = pd.read_parquet(cached(plan, "score", "btj") + "/balanced/test.parquet")
    far = pd.read_parquet(cached(plan, "score", "btj", ood=True) + "/balanced/ood.parquet")
    given = skewed_rows().loc[test["id"]]
    assert list(given["label"]) == list(test["label"]) and set(given["split"]) == {"test"}

    def value(**where):
        return select(metrics, **{"seed": 1} | where)["value"].item()

    assert value(metric="accuracy") == pytest.approx(
        100 * accuracy_score(test.label, test.prediction)
    )
    own = test[test.group == "b"]
    assert value(metric="tpr", group="b", label=None) == pytest.approx(
        100 * recall_score(own.label, own.prediction, average="macro")
    )
    truth = np.r_[np.zeros(len(test)), np.ones(80)]
    assert value(metric="roc_auc", score="md", ood_set="far") == pytest.approx(
        100 * roc_auc_score(truth, np.r_[test.uncertainty_md, far.uncertainty_md])
    )
    both = (
        select(metrics_of(out), eval_split="balanced", metric="accuracy", score=None)
        .groupby("debiasing")["value"]
        .mean()
    )
    assert value(metric="accuracy_vs_standard", seed=None, score=None) == pytest.approx(
        both["btj"] - both["standard"]
    )
    assert 50 < value(metric="accuracy", seed=None, score="ensemble") <= 100
    assert list(metrics) == COLUMNS.split()
    assert set(metrics["setup"]) == {"generated_main"}


def shuffled_labels(rows, split):
    return rows.assign(
        label=rows.label.mask(rows.split == split, np.resize(["yes", "no", "no"], len(rows)))
    )


@pytest.fixture(scope="module")
def leak_free(tmp_path_factory):
    """Runs the same study on changed rows, and checks that no weight moved."""
    rows = skewed_rows(1500).assign(
        split=np.resize(["train", "train", "calibration", "dev", "test"], 1500)
    )

    def run(rows):
        return run_here(
            small_study(tmp_path_factory.mktemp("leak"), rows, **EVERYTHING, target_risk=0.3)
        )

    one, first = run(rows)

    def compare(change):
        two, second = run(change(rows))
        pairs = [
            (a.stage, first / a.folder, second / b.folder)
            for a, b in zip(one.jobs.values(), two.jobs.values(), strict=True)
        ]
        fitted = [
            (weights, b / weights.name)
            for stage, a, b in pairs
            if stage in ("train", "refit")
            for weights in a.glob("*.safetensors")
        ]
        assert len(fitted) >= 10 and all(a.read_bytes() == b.read_bytes() for a, b in fitted)
        scores = [(a, b) for stage, a, b in pairs if stage == "score"]
        return scores, load_model(first), load_model(second)

    return compare


def assert_same_scores(scores, *files):
    """On the rows that both have: a changed label changes the balanced split."""
    for folders in scores:
        for file in files:
            x, y = (
                pd.read_parquet(f / f"{file}.parquet").set_index("id").drop(columns="label")
                for f in folders
            )
            shared = x.index.intersection(y.index)
            assert len(shared) > 20
            pd.testing.assert_frame_equal(x.loc[shared], y.loc[shared], rtol=1e-9)


def assert_same_model(one, two):
    assert replace(one.decision, test=None) == replace(two.decision, test=None)
    assert one.manifest.checksums == two.manifest.checksums
    assert one.decision.test != two.decision.test
    assert one.source.input.features == two.source.input.features


@pytest.mark.slow
def test_test_labels_change_no_weight_choice_or_score(leak_free):
    scores, *models = leak_free(lambda rows: shuffled_labels(rows, "test"))
    assert_same_scores(scores, "imbalanced/test", "balanced/test")
    assert_same_model(*models)


@pytest.mark.slow
def test_test_inputs_change_no_weight_choice_or_other_rows_score(leak_free):
    def change(rows):
        test = rows.split == "test"
        return rows.assign(x0=rows.x0.mask(test, 5 - 3 * rows.x0), x2=rows.x2.mask(test, "blue"))

    scores, *models = leak_free(change)
    assert_same_scores(scores, "imbalanced/validation", "imbalanced/calibration")
    assert_same_model(*models)


@pytest.mark.slow
def test_calibration_labels_change_nothing_but_the_threshold(leak_free):
    scores, one, two = leak_free(lambda rows: shuffled_labels(rows, "calibration"))
    assert_same_scores(scores, "imbalanced/validation", "imbalanced/calibration", "imbalanced/test")
    assert one.manifest.checksums == two.manifest.checksums  # the same method, seed and score
    assert (one.decision.state, two.decision.state) == ("met", "unmet")


def test_every_method_runs_with_a_tuned_encoder_and_an_empty_cell(tmp_path, encoders):
    rows = skewed_rows(500)
    rows = rows[~((rows.label == "yes") & (rows.group == "a") & (rows.split == "train"))]
    model = {"encoder": str(encoders / "roberta"), "fine_tune": True}
    settings = small_study(
        tmp_path,
        rows,
        **EVERYTHING,
        model=model,
        data={"features": []},
        training={"learning_rate": 2e-3},
    )
    plan, out = run_here(settings)
    accuracy = select(metrics_of(out), metric="accuracy", eval_split="imbalanced")
    assert len(accuracy) == len(METHODS) and accuracy["value"].max() > 70
    assert "No training rows for yes / a" in (out / "provenance.json").read_text()
    # INLP's logits come from its own last layer, and its hidden states are Standard's.
    standard, inlp = (
        next((tmp_path / cached(plan, "predict", m)).glob("imbalanced*/test.parquet"))
        for m in ("standard", "inlp")
    )
    hidden, meta = read_vectors(inlp, "hidden"), read_meta(inlp)
    np.testing.assert_array_equal(hidden, read_vectors(standard, "hidden"))
    np.testing.assert_allclose(
        hidden @ np.array(meta["output_weights"]).T + meta["output_bias"],
        read_vectors(inlp, "logits"),
        atol=1e-4,
    )
    passes = next((tmp_path / cached(plan, "sample", "inlp")).glob("imbalanced*/test.parquet"))
    assert read_vectors(passes, "mc_logits").shape == (len(hidden), 3, 2)
    assert meta["classes"] == ["no", "yes"]


@pytest.mark.filterwarnings("ignore:This model was trained on generated data")
@pytest.mark.parametrize(
    ("kind", "method", "score"),
    [
        ("table", "inlp", "huq"),
        ("table", "leace", "knn"),
        ("frozen", "btj", "deepfool"),
        ("tuned", "standard", "sr"),
        ("tuned", "joint", "posterior"),
        ("frozen", "joint", "deepfool"),
    ],
)
def test_predict_reproduces_the_cached_decisions_row_by_row(
    kind, method, score, tmp_path, encoders, monkeypatch
):
    monkeypatch.setattr("fairsure.decision.search.policy_forms", lambda *_: [Policy(score)])
    rows = skewed_rows(2000)
    changes = {
        "methods": [method],
        "scores": [score],
        "target_risk": 0.25,
        "method_options": {"inlp": {"rounds": 3}},
        "infer_groups": True,
    }
    if kind != "table":
        changes |= {
            "model": {"encoder": str(encoders / "bert"), "fine_tune": kind == "tuned"},
            "data": {"features": []},
        }
        changes |= {
            "training": {"learning_rate": 2e-3},
            "score_options": {"deepfool": {"form": "head"}},
        }
    plan, out = run_here(small_study(tmp_path, rows, **changes))
    expected = pd.read_parquet(cached(plan, "score", method) + "/imbalanced/test.parquet")
    shutil.move(out / "model", tmp_path / "moved")
    shutil.rmtree(out)
    model, new = (
        load_model(tmp_path / "moved"),
        rows.loc[expected["id"]].drop(columns=["label", "group"]),
    )
    found, uncertainty = model.predict(new), expected[f"uncertainty_{score}"]
    assert model.decision.state == "met"
    assert list(found["prediction"]) == list(expected["prediction"])
    unfamiliar = (found["reason"] == "unfamiliar").to_numpy()
    assert list(found["abstain"]) == list((uncertainty > model.decision.threshold) | unfamiliar)
    assert (~found["abstain"]).sum() == model.decision.test.overall.accepted
    np.testing.assert_allclose(found["uncertainty"], uncertainty, rtol=1e-3, atol=1e-3)
    pd.testing.assert_frame_equal(model.predict(new[5:6]), found[5:6], rtol=1e-3, atol=1e-3)
    assert {path.suffix for path in (tmp_path / "moved").rglob("*.*")} <= {
        ".json",
        ".md",
        ".safetensors",
    }


def test_without_a_goal_only_the_gate_abstains(tmp_path):
    rows = skewed_rows(300).assign(x0=lambda frame: frame.x0.mask(frame.index < 5, 50))
    with pytest.warns(UserWarning) as notes:
        decided = load_model(run_here(small_study(tmp_path))[1]).predict(rows)
    assert decided["abstain"].dtype == bool and decided["abstain"][:5].all()
    assert set(decided["reason"]) == {"", "unfamiliar"} and decided["abstain"].mean() < 0.1
    assert "No goal was set" in str(notes[0].message)


def test_bad_runs_are_flagged_and_never_recommended(tmp_path):
    plugin = ROOT / "tests/stages/bad_methods.py"
    settings = small_study(
        tmp_path,
        methods=["standard", "explodes", "collapses"],
        plugins=[str(plugin)],
        seeds=[1, 2],
        scores=["sr", "md", "ensemble"],
    )
    _, out = run_here(settings, views=True)
    table = pd.read_csv(out / "tables/selective_imbalanced.csv", index_col=0)
    assert (table.loc["Fairness", "collapses†"], table.loc["Fairness", "collapses†, spread"]) == (
        100,
        0,
    )
    assert pd.isna(table.loc["Fairness", "explodes†"])
    assert "explodes seed 1 diverged" in table["Warnings"].iloc[0]
    assert (out / "tables/selective_imbalanced.md").read_text().count("**") == 2
    assert load_model(out).decision.debiasing == "standard"
    assert "The loss turned NaN" in (out / "report.html").read_text()


@pytest.mark.slow
def test_a_search_uses_validation_and_survives_bad_points(tmp_path, monkeypatch):
    def fit(self, checkpoint, real=Trainer.fit):
        if self.settings.learning_rate == 0.5:
            raise ValueError("bad point")
        real(self, checkpoint)

    monkeypatch.setattr(Trainer, "fit", fit)
    grid = {
        "training": {"learning_rate": [1e-9, 0.5, "1e-3", 1e38]},
        "methods": {"gddiff": [{"strength": 1e-4}, {"strength": 0.5}]},
    }
    settings = small_study(
        tmp_path,
        methods=["gddiff", "inlp"],
        search=True,
        sweep=True,
        grid=grid,
        method_options={"inlp": {"rounds": 2}},
        eval_splits=["imbalanced"],
    )
    plan, out = run_here(settings, views=True)
    points = pd.read_parquet(out / "search.parquet")
    assert list(select(points, part="training")["state"])[1:] == ["failed", "ok", "diverged"]
    own = select(points, debiasing="gddiff")
    distance = np.hypot(*(1 - own[c] / own[c].max() for c in ("accuracy", "fairness")))
    winner = json.loads(own.loc[distance.idxmin(), "point"])
    final = next(
        j
        for j in plan.jobs.values()
        if j.stage == "train" and j.tags.debiasing == "gddiff" and j.tags.point is None
    )
    used = json.loads((out / final.outputs[0] / "record.json").read_text())["used"]
    assert (used["training"]["learning_rate"], used["options"]) == (1e-3, winner)
    assert (
        f"| GDdiff | strength | {winner['strength']:g} |"
        in (out / "tables/hyperparameters.md").read_text()
    )
    assert pd.read_parquet(out / "sweep.parquet")["point"].nunique() == 6


@pytest.mark.parametrize(
    "fault",
    [
        torch.OutOfMemoryError("CUDA out of memory"),
        MemoryError(),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
    ],
)
def test_running_out_of_memory_is_retried_and_never_cached(fault, tmp_path, monkeypatch):
    failures = [fault] * 4

    def fit(self, checkpoint, real=Trainer.fit):
        if self.settings.learning_rate == 1e-3 and failures:
            raise failures.pop()
        real(self, checkpoint)

    monkeypatch.setattr(Trainer, "fit", fit)
    monkeypatch.setattr("fairsure.study.stages.runner.RETRY_PAUSE_SECONDS", (0, 0))
    grid = {"training": {"learning_rate": [1e-3, 1e-9]}}
    settings = small_study(
        tmp_path, methods=["btj"], search=True, grid=grid, eval_splits=["imbalanced"]
    )
    with pytest.raises(FairsureError, match="ran out of memory 3 times"):
        run_here(settings)
    assert not list(tmp_path.glob("out/cache/train/*"))
    points = pd.read_parquet(run_here(settings)[1] / "search.parquet")
    assert (
        not failures and points.loc[points["chosen"], "point"].item() == '{"learning_rate": 0.001}'
    )


@pytest.mark.slow
def test_the_fairlib_engine_fills_the_same_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRLIB_PYTHON", sys.executable)
    shared = {"data": {"file": str(tmp_path / "rows.csv")}}
    setups = {"ours": shared, "theirs": shared | {"engine": "fairlib"}}
    _, out = run_here(
        small_study(
            tmp_path,
            skewed_rows(2000),
            setups=setups,
            methods=["btj"],
            scores=SCORES,
            eval_splits=["imbalanced"],
        )
    )
    metrics = metrics_of(out)
    assert np.ptp(select(metrics, metric="accuracy")["value"]) < 4
    assert list(select(metrics, metric="rc_auc").groupby("setup").size()) == [len(SCORES) - 1] * 2


def test_a_file_edited_after_planning_is_not_used(tmp_path, monkeypatch):
    settings = small_study(tmp_path)
    from fairsure.study.stages import prepare

    def read(*arguments, real=prepare._read_and_split):
        skewed_rows(seed=1).to_csv(tmp_path / "rows.csv", index=False)
        return real(*arguments)

    monkeypatch.setattr(prepare, "_read_and_split", read)
    with pytest.raises(FairsureError, match="rows.csv changed after the run began"):
        run_here(settings)


def test_a_source_that_changed_between_two_downloads_is_not_mixed(tmp_path):
    plan, out = run_here(small_study(tmp_path))
    (record,) = out.glob("cache/prepare/*/record.json")
    saved = json.loads(record.read_text())
    saved["lineage"][saved["job"]]["revisions"] = {"encoder": "newer"}
    record.write_text(json.dumps(saved))
    with pytest.raises(FairsureError, match="gave other files the second time"):
        run_here(small_study(tmp_path, scores=["sr"]))


def test_a_search_may_not_tune_what_a_method_fixes(tmp_path):
    with pytest.raises(FairsureError, match="learning_rate, which the search tunes"):
        run_here(small_study(tmp_path, search=True, method_training={"btj": {"learning_rate": 1}}))


def test_damaged_and_newer_files_are_named(tmp_path, monkeypatch):
    import pyarrow as pa

    path = tmp_path / "cache/predict/job/test.parquet"
    write_table(path, pa.table({"x": np.random.default_rng(0).random(5000)}), {})
    whole = path.read_bytes()
    for damaged in (whole[:-100], whole[:2000] + bytes(8) + whole[2008:], b""):
        path.write_bytes(damaged)
        with pytest.raises(
            FairsureError, match="test.parquet is missing, truncated.*folder .*predict/job"
        ):
            read_table(path)
    with monkeypatch.context() as future:
        future.setattr("fairsure.store.files.FORMAT_VERSION", 99)
        write_table(path, pa.table({"x": [1]}), {})
    with pytest.raises(FairsureError, match="test.parquet has format 99"):
        read_table(path)
