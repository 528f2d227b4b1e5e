"""What a serving team gets from a policy, and `fairsure certify`."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from support import command, contents, run_here, skewed_rows, small_study

import fairsure
from fairsure.common.errors import FairsureError
from fairsure.decision import load_model
from fairsure.decision.forms import evidence_form
from fairsure.study.config.load import load_study
from fairsure.study.plan.study import plan_study

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def scored(size, seed=0, drift=0.0):
    rng = np.random.default_rng(seed)
    label, group = rng.integers(2, size=(2, size))
    margin = 2 * rng.normal(2 * label - 1 - 0.4 * group - drift)
    return pd.DataFrame(
        {"label": label, "group": np.array(["a", "b"])[group], "risk": expit(margin)}
    )


def audit(rows, **options):
    return fairsure.audit(rows, **{"probability": "risk", "bootstrap": 0} | options)


def later_file(folder, rows):
    rows.to_csv(folder / "later.csv", index=False)
    return folder / "later.csv"


@pytest.mark.parametrize("goals", [{"max_miss": 0.1}, {"review_budget": 0.2}, {"target_risk": 0.1}])
@pytest.mark.parametrize("positive", [0, 1])
def test_the_cut_offs_on_the_scores_own_scale_are_the_policy(goals, positive):
    rows, new = (scored(6000, seed).eval(f"risk = abs({1 - positive} - risk)") for seed in (0, 1))
    result = audit(rows, positive=positive, **goals)
    cuts, decided = result.decision.cutoffs, result.predict(new)
    assert (cuts.score, cuts.high_class) == ("risk", str(positive))
    assert list(decided["abstain"]) == list(new["risk"].between(cuts.low, cuts.high))
    np.testing.assert_allclose(decided[f"prob_{positive}"], new["risk"])
    assert set(decided["policy_id"]) == {result.decision.policy_id}


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("limit", [0.03, 0.12])
def test_the_cut_offs_hold_for_probabilities_of_exactly_0_and_1(side, limit):
    rows = scored(6000)
    rows.loc[::12, "risk"] = side
    result = audit(rows, max_miss={1 - side: limit})
    cuts, decided = result.decision.cutoffs, result.predict(rows)
    assert list(decided["abstain"]) == list(rows["risk"].between(cuts.low, cuts.high))


def test_certify_keeps_a_models_own_decisions_whatever_its_first_policy_read(tmp_path):
    def rows(seed):
        frame = scored(5000, seed).assign(split=["dev", "test"] * 2500)
        return frame.assign(
            prediction=1 * (frame.risk > 0.7), uncertainty_own=-abs(frame.risk - 0.7)
        )

    for name, options in {"offsets": {"costs": {1: 6}}, "own score": {}}.items():
        audit(rows(0), **options).save(tmp_path / name)
        later, goals = later_file(tmp_path, rows(1)), {"max_miss": {"*": 0.1}}
        load_model(tmp_path / name).certify(later, out=tmp_path / f"{name} 2", **goals)
        decided = load_model(tmp_path / f"{name} 2").predict(rows(2))
        assert list(decided["prediction"].astype(int)) == list(rows(2)["prediction"])


def test_with_no_inferred_groups_joint_is_no_candidate(tmp_path):
    settings = small_study(tmp_path, methods=["standard", "joint"])
    (job,) = (j for j in plan_study(load_study(settings)).jobs.values() if j.stage == "recommend")
    assert job.inputs["score"] and not any("joint" in path for path in job.inputs["score"])


def test_a_policy_that_shifts_its_decisions_gives_the_models_own_probabilities():
    rows = scored(4000)
    costly, other = audit(rows, costs={1: 6}), audit(rows, costs={1: 3})
    assert costly.decision.offsets and costly.decision.policy_id != other.decision.policy_id
    np.testing.assert_allclose(costly.predict(rows)["prob_1"], rows["risk"])


def test_the_incumbent_is_the_one_named_or_standard_or_the_first():
    rows = scored(3000)
    bare = rows.assign(prediction=1 * (rows["risk"] > 0.7)).drop(columns="risk")
    models = {"old": bare, "new": rows.rename(columns={"risk": "prob_1"})}

    def incumbent(models, **options):
        return fairsure.audit(models, max_miss=0.2, bootstrap=0, **options).decision

    decision = incumbent(models)
    assert (decision.comparison.incumbent, decision.debiasing) == ("old", "new")
    assert not any(payer.beyond_chance for payer in decision.comparison.payers)
    assert incumbent(models | {"Standard": models["new"]}).incumbent == "Standard"
    assert incumbent(models, incumbent="new").incumbent == "new"
    with pytest.raises(FairsureError, match="Did you mean 'old'"):
        incumbent(models, incumbent="olde")


def test_an_audit_with_hidden_states_gets_the_gate_and_infers_groups(tmp_path):
    def rows(seed):
        frame, noise = scored(6000, seed), np.random.default_rng([seed, 1]).normal(size=(6000, 30))
        noise[:, 0] += 4 * (frame["group"] == "b")
        return frame.join(pd.DataFrame(noise).add_prefix("hidden_"))

    (result := audit(rows(0), max_gap=0.1, infer_groups=True)).save(tmp_path)
    policy, new = load_model(tmp_path), rows(1).drop(columns="group")
    decided = policy.predict(new)
    assert result.decision.policy.evidence.infers_groups and decided["abstain"].equals(
        result.predict(new)["abstain"]
    )
    assert (decided["reason"] == "unfamiliar").mean() < 0.025
    assert set(policy.predict(new.assign(hidden_3=20.0))["reason"]) == {"unfamiliar"}
    blind = audit(rows(0), max_gap=0.1).decision
    assert not blind.evidence.infers_groups and blind.review > result.decision.review
    (tmp_path / "policy.safetensors").write_bytes(b"")
    with pytest.raises(FairsureError, match="missing, damaged or another model's"):
        load_model(tmp_path)


@pytest.mark.parametrize("kind", ["table", "frozen", "tuned"])
def test_a_deployed_model_infers_groups_as_its_study_did(kind, tmp_path, encoders):
    changes = {
        "methods": ["joint"],
        "infer_groups": True,
        "scores": ["sr"],
        "max_miss": 0.2,
        "eval_splits": ["imbalanced"],
    }
    if kind != "table":
        model = {"encoder": str(encoders / "bert"), "fine_tune": kind == "tuned"}
        changes |= {"model": model, "data": {"features": []}, "training": {"learning_rate": 2e-3}}
    rows = skewed_rows(2500)
    with pytest.MonkeyPatch.context() as patch:
        weights = np.array([[0.6, 2.5], [2.5, 0.6]])
        patch.setattr("fairsure.decision.search.policy_forms", lambda *_: [evidence_form(weights)])
        out = run_here(small_study(tmp_path, rows, **changes))[1]
    model, test = load_model(out), rows.query("split == 'test'")
    decided = model.predict(test.drop(columns=["label", "group"]))
    assert (~decided["abstain"]).sum() == model.decision.test.overall.accepted < len(test)
    own = softmax(np.stack(fairsure.load(out).outputs("joint")["plain_logits"]), axis=1)
    np.testing.assert_allclose(decided[["prob_no", "prob_yes"]], own, atol=1e-4)
    text = repr(model.certify(skewed_rows(3000, 1).drop(columns="split"), out=tmp_path / "new"))
    renewed = load_model(tmp_path / "new").decision
    assert (
        renewed.policy.evidence.weights == model.decision.policy.evidence.weights
        and renewed.policy_id in text
    )


def test_certify_mends_a_goal_that_drift_broke(tmp_path):
    audit(scored(8000), max_miss=0.1).save(tmp_path / "audit")
    before, later = contents(tmp_path / "audit"), later_file(tmp_path, scored(8000, 1, drift=0.6))
    assert "fairsure certify" in command("monitor", "audit", "later.csv", cwd=tmp_path, status=3)
    text = command("certify", "audit", "later.csv", "--out", "new", cwd=tmp_path)
    old, new = (load_model(tmp_path / name) for name in ("audit", "new"))
    assert all(
        str(d.cutoffs.low) in text and d.policy_id in text for d in (old.decision, new.decision)
    )
    assert (
        contents(tmp_path / "audit") == before
        and text == (tmp_path / "new/summary.txt").read_text()
    )
    fresh = scored(100_000, 2, drift=0.6)
    decided = new.predict(fresh)
    missed = (decided["prediction"] != fresh["label"].astype(str)) & ~decided["abstain"]
    assert 0.07 < missed.groupby([fresh["label"], fresh["group"]]).mean().max() < 0.1
    assert not new.monitor(later).broken
    # Goals that cannot be met leave the certified policy where it is.
    renewal = old.certify(later, out=tmp_path / "new", max_miss=1e-4)
    saved = json.loads((tmp_path / "new/policy.json").read_text())["decision"]
    assert renewal.decision.state == "unmet" and saved["policy_id"] == new.decision.policy_id


def test_certify_refuses_what_would_void_it_or_replace_results(tmp_path):
    (result := audit(scored(6000), max_miss=0.1)).save(tmp_path / "audit")
    rows = scored(6000, 1)
    reviewed = result.predict(rows)["abstain"]
    for changed, cause in [
        (rows[reviewed], "no random sample"),
        (rows[~reviewed], "no random sample"),
        (rows.assign(label=rows["label"].where(reviewed)), "no random sample"),
        (rows.drop(columns="group"), "Unknown column 'group'"),
        (rows.drop(columns="label"), "Unknown column 'label'"),
        (rows.assign(patient_id=rows.index // 5), "unit='patient_id'"),
    ]:
        with pytest.raises(FairsureError, match=cause):
            load_model(tmp_path / "audit").certify(changed, out=tmp_path / "new")
    with pytest.raises(FairsureError, match="choose a new folder"):
        load_model(tmp_path / "audit").certify(rows, out=tmp_path / "audit")
    assert not (tmp_path / "new").exists()


def test_the_monitor_counts_units(tmp_path):
    def visits(size, seed):
        return scored(size, seed).rename_axis("patient_id").reset_index()

    policy = audit(pd.concat([visits(6000, 0)] * 2), max_miss=0.1, unit="patient_id")._policy
    later = visits(400, 1)
    unlucky = later[(later["label"] == 1) & (later["risk"] < 0.01)][:2]
    path = later_file(tmp_path, pd.concat([later, *[unlucky] * 100]))
    assert not policy.monitor(path).broken
    assert policy.monitor(path, unit="none").broken
    with pytest.raises(FairsureError, match="counts each patient_id once"):
        policy.monitor(later_file(tmp_path, scored(50)))
