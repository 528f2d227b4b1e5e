"""A study with goals, and its policy after deployment."""

import json

import numpy as np
import pandas as pd
import pytest
from support import command, run_here, skewed_rows, small_study

from fairsure.common.errors import FairsureError
from fairsure.data.sheet import Sheet
from fairsure.decision import load_model
from fairsure.decision.deployed.files import decide_file
from fairsure.decision.gate import Gate
from fairsure.sources.base import Signals
from fairsure.study.config.load import load_study
from fairsure.study.plan.study import plan_study
from fairsure.study.stages import predict
from fairsure.uncertainty import Outputs

pytestmark = pytest.mark.filterwarnings("ignore:This model was trained on generated data")
GOALS = {"max_miss": 0.2, "review_budget": 0.4}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    methods = {"methods": ["standard", "joint"], "scores": ["sr", "posterior"]}
    settings = small_study(tmp_path_factory.mktemp("goals"), skewed_rows(8000), **methods, **GOALS)
    return settings, run_here(settings, views=True)[1]


def checked(study, rows, folder, groups=()):
    rows.drop(columns="split").to_csv(folder / "later.csv", index=False)
    checkup = load_model(study[1]).monitor(folder / "later.csv", group=groups)
    return checkup, str(checkup)


def test_predict_on_the_test_rows_gives_the_decisions_counts(study):
    model, rows = load_model(study[1]), skewed_rows(8000).query("split == 'test'")
    found = model.predict(rows)
    missed = ((found["prediction"] != rows.label) & ~found["abstain"]).groupby(
        [rows.label, rows.group]
    )
    assert model.decision.state == "met" and missed.mean().max() < 0.25
    assert dict(missed.sum()) == {
        (c.label, c.group): c.accepted_errors for c in model.decision.test.cells
    }
    assert list(found["abstain"]) == list(found["reason"] != "")
    assert list(found[["prob_no", "prob_yes"]].idxmax(axis=1).str[5:]) == list(found["prediction"])


def test_the_report_gives_the_share_reviewed_and_the_curves_the_threshold(study):
    decision, page = load_model(study[1]).decision, (study[1] / "report.html").read_text()
    opening = page.split("<nav")[0]
    assert f"people review {100 - decision.test.overall.coverage:.1f}% of cases" in opening
    assert "Forecast" not in opening and "Forecast" in page
    threshold = f"{np.exp(decision.policy.evidence.thresholds[0]):.4g}"
    assert threshold in (study[1] / "tables/decision.md").read_text()
    curves = pd.read_parquet(study[1] / "curves.parquet").query(
        "score == 'sr' and debiasing == 'standard' and eval_split == 'imbalanced'"
    )
    scores = pd.read_parquet(next(study[1].glob("cache/score/*standard*/imbalanced/test.parquet")))
    assert (
        scores["uncertainty_sr"] <= curves.query("coverage == 80")["threshold"].iloc[0]
    ).mean() == 0.8


def test_the_gate_stops_unfamiliar_rows_however_confident(study):
    with pytest.warns(UserWarning, match="differs from the study's by more than chance"):
        found = load_model(study[1]).predict(
            skewed_rows(200, seed=1).assign(x0=lambda f: 40 + f.x0)
        )
    assert found["uncertainty"].max() < load_model(study[1]).decision.threshold
    assert found["abstain"].all() and set(found["reason"]) == {"unfamiliar"}


def test_the_gate_stops_short_features_that_point_elsewhere_which_density_lets_through():
    rng, labels = np.random.default_rng(0), np.arange(2000) % 2

    def seen(topic, noise):
        """As with texts: averaging many tokens shrinks the noise."""
        features = noise * rng.normal(size=(2000, 40)) + 2 * np.eye(40)[topic]
        return Signals(Outputs(hidden=features, labels=labels), embeddings=features)

    train, validation, elsewhere = seen(labels, 0.5), seen(labels, 0.5), seen(5, 0.1)
    gate, density = Gate.fit(train, validation), Gate.fit(Signals(train.outputs), validation)
    assert np.quantile(density.novelty(validation), [0.5, 0.99]) == pytest.approx([0, 1])
    assert np.mean(density.novelty(elsewhere) > 1) < 0.05
    assert np.mean(gate.novelty(elsewhere) > 1) > 0.99
    assert np.mean(gate.novelty(seen(labels, 0.5)) > 1) < 0.04


def test_the_dial_makes_joint_fairer_and_its_posterior_ignores_the_dial(study, tmp_path):
    settings = small_study(
        tmp_path,
        skewed_rows(8000),
        methods=["joint"],
        infer_groups=True,
        scores=["sr", "posterior", "deepfool"],
        eval_splits=["imbalanced"],
    )
    found = {}
    for dial in (0, 1):
        plan, out = run_here(settings | {"method_options": {"joint": {"dial": dial}}})
        job = next(job for job in plan.jobs.values() if job.stage == "score")
        metrics = pd.read_parquet(out / "metrics.parquet").set_index("metric")
        found[dial] = (
            metrics.loc["fairness", "value"],
            pd.read_parquet(out / job.folder / "imbalanced/test.parquet"),
        )
    (plain_fairness, plain), (fairness, dialled) = found.values()
    assert fairness > plain_fairness + 15
    expected = plain["uncertainty_sr"].where(
        plain["prediction"] == dialled["prediction"], 1 - plain["uncertainty_sr"]
    )
    np.testing.assert_allclose(dialled["uncertainty_posterior"], expected, atol=1e-5)
    jobs = json.loads((study[1] / "provenance.json").read_text())["jobs"].values()
    assert next(job["dials"]["imbalanced"] for job in jobs if "dials" in job) >= 0.5


@pytest.mark.parametrize(
    "changes",
    [
        {"max_miss": {"yes": 0.1}},
        {"max_miss": None, "review_budget": None, "costs": {"yes": 3}},
        {"target_risk": 0.1, "confidence": 0.9},
    ],
)
def test_changing_the_goals_retrains_nothing(study, changes):
    plan = plan_study(load_study(study[0] | changes))
    new = {
        job.stage
        for job in plan.jobs.values()
        if not job.published and not (study[1] / job.folder).exists()
    }
    assert new == {"vet", "recommend", "deploy", "collect"}


def test_a_dry_run_says_which_goals_the_cells_rule_out(tmp_path):
    skewed_rows().to_csv(tmp_path / "rows.csv")
    words = ["run", "rows.csv", "--features", "x*", "--out", "out", "--dry-run"]
    output = command(*words, "--max-miss", "0.1", cwd=tmp_path)
    assert (
        "--max-miss 0.1 cannot be certified, whatever the model: it takes 29" in output
        and "yes / a" in output
    )
    assert "Did you mean 'yes'" in command(*words, "--cost", "Yes=2", cwd=tmp_path, ok=False)


def test_a_files_own_reason_column_keeps_its_name(study, tmp_path):
    skewed_rows(5).assign(reason="mine").to_csv(tmp_path / "new.csv", index=False)
    for _ in range(2):
        decide_file(load_model(study[1]), tmp_path / "new.csv", tmp_path / "out.csv")
    assert set(pd.read_csv(tmp_path / "out.csv")["reason"]) == {"mine"}


def test_monitor_says_holds_too_few_or_broken(study, tmp_path):
    later = skewed_rows(30_000, seed=5)
    easier = later.assign(x0=later.x0 + np.where(later.label == "yes", 0.3, -0.3))
    assert "max_miss=0.2: holds" in checked(study, easier, tmp_path)[1]
    assert "max_miss=0.2: too few rows" in checked(study, later[:40], tmp_path)[1]
    shifted = later.assign(
        x0=later.x0.mask((later.label == "yes") & (later.group == "a"), later.x0 - 1.5)
    )
    checkup, text = checked(study, shifted, tmp_path)
    assert checkup.broken and "max_miss=0.2: broken\n  yes / a" in text
    done = command("monitor", study[1], tmp_path / "later.csv", status=3)
    assert "--max-miss 0.2: broken" in done


def test_monitor_works_with_what_the_file_has(study, tmp_path):
    later = skewed_rows(6000, seed=5)
    _, text = checked(study, later.drop(columns=["label", "group"]), tmp_path)
    assert "max_miss=0.2: too few rows" in text and "review_budget=0.4: holds" in text
    assert checked(study, later.assign(label="yes").drop(columns="group"), tmp_path)[0].broken
    with pytest.raises(FairsureError, match="a class that the model lacks"):
        checked(study, later.assign(label="maybe"), tmp_path)


@pytest.mark.filterwarnings("ignore:The share of rows abstained on")
@pytest.mark.parametrize("side", [True, False])
def test_labels_of_only_reviewed_or_only_accepted_rows_show_nothing(side, study, tmp_path):
    later = skewed_rows(10_000, seed=5)
    chosen = load_model(study[1]).predict(later)["abstain"].to_numpy(bool) == side
    for rows in (later[chosen], later.assign(label=later.label.where(chosen))):
        _, text = checked(study, rows, tmp_path)
        assert "max_miss=0.2: ambiguous" in text and "holds" not in text
    assert "no random sample" in text


def test_monitor_takes_other_column_names_but_not_other_spellings(study, tmp_path):
    later = skewed_rows(2000, seed=5)
    renamed = checked(study, later.rename(columns={"group": "sex"}), tmp_path, ["sex"])
    assert renamed[1] == checked(study, later, tmp_path)[1]
    assert (
        "has no c in 'group'" in checked(study, later.replace({"group": {"b": "c"}}), tmp_path)[1]
    )
    with pytest.raises(FairsureError, match="Spell the groups as it does"):
        checked(study, later.assign(group=later.group.str.upper()), tmp_path)


def test_the_gate_bears_errors_of_a_thousandth_in_the_hidden_state(study):
    model, rows = load_model(study[1]), skewed_rows(4000, seed=5)
    outputs = model.signals(Sheet.of(rows)).outputs
    errors = np.random.default_rng(0).normal(0, 1e-3, outputs.hidden.shape)
    exact, rounded = (
        Gate(model._parts["gate"]).novelty(Signals(Outputs(hidden=hidden)))
        > model.decision.policy.gate
        for hidden in (outputs.hidden, outputs.hidden + errors)
    )
    assert exact.mean() < 0.03 and np.mean(exact != rounded) < 0.005


def test_a_model_whose_outputs_agree_and_whose_decisions_do_not_is_not_deployed(
    tmp_path, monkeypatch
):
    def as_under_tf32(*given, exact=predict.predict_outputs, **options):
        outputs = exact(*given, **options)
        return outputs | {"hidden": outputs["hidden"] + np.float32(1e-3)}

    monkeypatch.setattr(predict, "predict_outputs", as_under_tf32)
    monkeypatch.setattr("fairsure.decision.choose.GATE_NOISE", 0.0)
    with pytest.raises(FairsureError, match="it decides .* test rows otherwise"):
        run_here(small_study(tmp_path, methods=["standard"], scores=["sr"]))
    monkeypatch.undo()  # the real gate bears that error
    assert load_model(run_here(small_study(tmp_path, methods=["standard"], scores=["sr", "md"]))[1])


def test_a_category_that_training_never_saw_goes_to_review(study):
    with pytest.warns(UserWarning):
        decided = load_model(study[1]).predict(skewed_rows(50, seed=5).assign(x2="RED"))
    assert set(decided["reason"]) == {"unfamiliar"}
