"""Whole sweeps over skew, on generated rows."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm
from support import (
    command,
    metrics_of,
    needed,
    run_here,
    skewed_rows,
    small_study,
    stages_of,
)

import fairsure
from fairsure.common.errors import FairsureError
from fairsure.results.gather import select
from fairsure.study.stages import train
from fairsure.study.stages.runner import run_job

SKEWS = [0.5, 0.7, 0.9]


def shortcut_rows(size):
    """x0 is N(±1, 1) by class, and x1 gives the group away."""
    rng = np.random.default_rng(0)
    label = rng.integers(2, size=size)
    group = np.where(rng.random(size) < 0.6, label, 1 - label)
    columns = {"x0": 2 * label - 1 + rng.normal(size=size), "x1": 6 * group + rng.normal(size=size)}
    split = np.resize(["train", "dev", "test"], size)
    return pd.DataFrame(columns | {"label": label, "group": group, "split": split})


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    shortcut_rows(200).assign(x0=0.0, x1=3.0 + np.arange(200) / 999).to_csv(folder / "far.csv")
    settings = small_study(
        folder,
        shortcut_rows(24_000),
        skews=SKEWS,
        scores=["sr"],
        bootstrap=200,
        data={"ood": [str(folder / "far.csv")]},
        training={"batch_size": 128, "max_epochs": 8, "learning_rate": 1e-3, "criterion": "loss"},
    )
    return run_here(settings, views=True)[1]


def test_standards_fairness_falls_with_skew_as_the_best_classifiers_does_and_btjs_stays(swept):
    # The best cut on x0 moves by half the log-odds of the skew, toward the group's usual class.
    shift = np.log(np.divide(SKEWS, np.subtract(1, SKEWS))) / 2
    expected = 100 * (1 - norm.cdf(1 + shift) + norm.cdf(1 - shift))  # 100, 79.5 and 47.9
    table = pd.read_csv(swept / "tables/skew.csv").set_index(["Test set", "Method", "Skew"])
    fairness = table["Fairness"].unstack()
    assert list(fairness) == SKEWS
    np.testing.assert_allclose(fairness.loc["imbalanced", "Standard"], expected, atol=7)
    # The balanced validation rows stop its training a little short of that classifier.
    assert (np.diff(fairness.loc["balanced", "Standard"]) < [0, -10]).all()
    assert fairness.xs("BTJ", level="Method").min(axis=None) > 90


def test_it_says_where_debiasing_starts_to_cost_reliability(swept):
    table = pd.read_csv(swept / "tables/skew.csv").query("Method == 'BTJ'")
    verdicts = ["tie", "worse from here on", "worse", "tie", "better", "better"]
    assert list(table["Verdict"]) == verdicts
    long = select(metrics_of(swept), setup="generated_main_skew_90", debiasing="btj", seed=1)
    for column, metric, scale in (("AURC of SR", "aurc", 100), ("OOD ROC-AUC of SR", "roc_auc", 1)):
        value = select(long, metric=metric, eval_split="balanced", ood_set=None)["value"].item()
        assert table[column].iloc[-1] == pytest.approx(scale * value, abs=0.05)
    for name in ("summary.txt", "report.html", "tables/skew.md"):
        text = " ".join((swept / name).read_text().split())
        assert "Imbalanced test set. Less reliable than Standard from skew 0.7 on: BTJ." in text
        assert "0 in 0, 1 in 1" in text and "Generated data" in text
    assert (swept / "figures/skew.pdf").exists() and not (swept / "model").exists()


def test_the_table_across_setups_has_both_test_sets_in_every_format(swept, tmp_path):
    table = pd.read_csv(swept / "tables/setups.csv").iloc[-1]
    long = select(metrics_of(swept), setup="generated_main_skew_90", debiasing="btj", seed=1)
    for split, column in (("imbalanced", "Accuracy"), ("balanced", "Accuracy (balanced set)")):
        value = select(long, metric="accuracy", eval_split=split)["value"].item()
        assert table[column] == pytest.approx(value, abs=0.05)
    assert r"\multicolumn{4}{c}{Balanced test set}" in (swept / "tables/setups.tex").read_text()


def test_a_sweep_opens_in_python(swept):
    point = fairsure.load(swept, "generated_main_skew_70")
    rows = point.outputs("btj", split="train")
    assert (rows["label"].astype(str) == rows["group"].astype(str)).mean() == pytest.approx(
        0.7, 1e-3
    )
    assert "What is promised? Nothing" in repr(point)


@pytest.mark.parametrize("fine_tune", [False, True])
def test_one_encoding_serves_all_points_and_each_row_keeps_its_own(
    fine_tune, tmp_path, encoders, monkeypatch
):
    rows, seen = skewed_rows(1500), []
    model = {"encoder": str(encoders / "bert"), "fine_tune": fine_tune}
    plain = small_study(tmp_path, rows, model=model, data={"features": []}, methods=["standard"])
    run_here(plain, only={"prepare", "encode"})
    settings = plain | {"skews": [0.5, 0.8], "training": {"max_epochs": 1}, "baseline": True}
    stages = stages_of(needed(settings))
    assert stages["figures"] == 2  # the table of the same name must not hide `skew`
    assert stages["resample"] == 2 and not {"prepare", "encode"} & stages.keys()

    def load_inputs(task, *others, real=train.load_inputs):
        seen.append((train.read_prepared_rows(task)["id"], (found := real(task, *others))[0]))
        return found

    monkeypatch.setattr(train, "load_inputs", load_inputs)
    out = run_here(settings)[1]
    (encoded,) = (pd.read_parquet(p).set_index("id") for p in out.glob("cache/encode/*/*.parquet"))
    for ids, inputs in seen:
        own = encoded.loc[ids[: len(inputs)]]
        if fine_tune:
            assert list(inputs.lengths) == list(own["tokens"].map(len))
        else:
            np.testing.assert_array_equal(
                inputs.take(torch.arange(len(own))), np.stack(own["features"])
            )
    assert len(seen) == 2


def test_a_partial_report_shows_a_sweep_whose_runs_are_missing(tmp_path):
    settings = small_study(tmp_path, skewed_rows(1500), skews=[0.6], scores=["sr"])
    plan, out = run_here(settings, only={"prepare", "resample"})
    run_job(plan, plan.jobs["partial/report"], out)
    assert "No verdict at 0.6: BTJ." in (out / "partial/tables/skew.md").read_text()


def test_the_command_refuses_a_skew_before_it_writes_anything(tmp_path):
    skewed_rows().to_csv(tmp_path / "rows.csv", index=False)
    words = ["run", "rows.csv", "--features", "x*", "--out", "out", "--skews"]
    assert "cannot supply the skew 0.99" in command(*words, "0.5,0.99", cwd=tmp_path, ok=False)
    assert not (tmp_path / "out").exists()
    assert "train 0.7" in command(*words, "0.7,0.5", "--dry-run", cwd=tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_miss": 0.1}, "would promise nothing"),
        ({"skews": [50, 90]}, "less than 1"),
        ({"skews": [0.5, 0.5]}, "twice"),
        ({"setups": {"a": {}, "a_skew_50": {"skews": None}}}, "cannot be named"),
    ],
)
def test_settings_that_do_not_suit_a_sweep_are_refused(changes, message, tmp_path):
    with pytest.raises(FairsureError, match=message):
        needed(small_study(tmp_path, skews=[0.5]) | changes)
