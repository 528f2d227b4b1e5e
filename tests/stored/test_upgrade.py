"""What earlier releases wrote opens whole, as does a folder whose upgrade was killed."""

import itertools
import json
import pickle
import re
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
import yaml
from stored import make_format2, make_format3, make_format4
from stored.test_format1 import TRAINING, assert_same_metrics
from support import command, contents, metrics_of, needed, run_here, stages_of, stages_run

import fairsure
from fairsure.auditing.run import run_audit
from fairsure.auditing.settings import AuditSettings
from fairsure.common.errors import FairsureError
from fairsure.decision import load_model
from fairsure.decision.goals import Goals
from fairsure.store.migrations import stored_origin, upgrade
from fairsure.study.config.load import load_study
from fairsure.study.plan.study import plan_study
from fairsure.study.workflow.claim import begin

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STUDIES = [(2, "goal"), (2, "tuned"), (2, "finished"), (1, "finished"), (3, "goal"), (3, "plain")]
STUDIES += [(4, "goal")]
MAKERS = {2: make_format2, 3: make_format3, 4: make_format4}


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    """One place for all tests, since a plug-in can be loaded from only one."""
    folder = tmp_path_factory.mktemp("releases")
    for number in (1, 2, 3, 4):
        with tarfile.open(Path(__file__).with_name(f"format{number}.tar.xz")) as archive:
            archive.extractall(folder / str(number), filter="data")
    return folder


def stored(releases, number, name, folder):
    """A copy of the study, and its settings."""
    out = shutil.copytree(releases / str(number) / name, folder / name)
    config = re.sub(
        r"/tmp/\w+/", f"{releases}/{max(number, 2)}/", (out / "config.yaml").read_text()
    )
    return out, yaml.safe_load(config) | {"out": str(out)}


def assert_decides_as_before(releases, number, out):
    folder, rows = releases / str(number), MAKERS[number].NEW_ROWS[out.name]
    before, policy = pd.read_parquet(folder / f"{out.name}.parquet"), load_model(out)
    now = policy.predict(pd.read_csv(folder / rows)).drop(columns="policy_id")
    if policy.decision.offsets or "joint" in policy.decision.debiasing:  # they were shifted
        now = now.drop(columns=now.filter(like="prob_").columns)
    if before["abstain"].isna().all():  # with no certificate, only the model must be the same
        now = now.drop(columns=["abstain", "reason"])
    pd.testing.assert_frame_equal(now, before[now.columns], check_dtype=False, rtol=1e-2, atol=1e-5)


@pytest.mark.parametrize(("number", "name"), [(n, f) for n in MAKERS for f in MAKERS[n].COMMANDS])
def test_a_stored_policy_decides_as_before_and_is_left_as_it_is(number, name, releases):
    before = contents(out := releases / str(number) / name)
    assert_decides_as_before(releases, number, out)
    assert contents(out) == before


@pytest.mark.parametrize(("number", "name"), STUDIES)
def test_a_study_retrains_nothing_and_ends_the_same(number, name, releases, tmp_path):
    out, settings = stored(releases, number, name, tmp_path)
    before, metrics = contents(out), metrics_of(out)
    stages = stages_of(needed(settings))
    assert contents(out) == before and not TRAINING & stages.keys()
    assert ("predict" in stages) == (name == "finished")  # format 1's may hold MKL's error
    run_here(settings)
    assert_same_metrics(metrics, metrics_of(out))
    assert_decides_as_before(releases, max(number, 2), out)
    assert "topic" not in (out / "provenance.json").read_text()  # warnings used to quote a row
    assert "keeps the policy" in (out / "provenance.json").read_text()


def test_an_audit_keeps_its_policy_and_its_id_until_a_goal_changes(releases, tmp_path):
    out, scores = (
        shutil.copytree(releases / "3/policy", tmp_path / "policy"),
        releases / "3/scores.csv",
    )
    assert fairsure.load(out).decision.policy_id == "pd06af6babeea"
    for limit in (0.1, 0.1, 0.12):
        run_audit(
            AuditSettings([scores], goals=Goals.of(max_miss=limit), bootstrap=0, stand_in=True),
            out,
            1,
        )
        assert (fairsure.load(out).decision.policy_id == "pd06af6babeea") == (limit == 0.1)


def test_a_stored_study_is_asked_about_its_patients_only_with_a_new_goal(releases, tmp_path):
    _, settings = stored(releases, 3, "goal", tmp_path)
    with pytest.raises(FairsureError, match="--unit patient_id or --unit none"):
        needed(settings | {"max_miss": 0.35})
    settings["data"]["unit"] = "none"
    assert not TRAINING & stages_of(needed(settings | {"max_miss": 0.35})).keys()


def test_a_study_with_a_faulty_gate_is_refused_until_it_has_run_again(releases, tmp_path):
    out, settings = stored(releases, 4, "narrow", tmp_path)
    rows = pd.read_csv(releases / "4/table.csv")
    with pytest.raises(FairsureError, match="gate was fitted with a fault"):
        fairsure.load(out).predict(rows)
    assert "fit" not in stages_of(needed(settings)) and not stored_origin(out, []).policies
    run_here(settings)
    model = fairsure.load(out)
    assert set(model.predict(rows.assign(x0=500.0))["reason"]) == {"unfamiliar"}
    assert (model.predict(rows)["reason"] == "unfamiliar").mean() < 0.1


def test_an_audit_with_a_faulty_gate_is_refused_until_it_has_run_again(releases, tmp_path):
    out, scores = shutil.copytree(releases / "4/noisy", tmp_path / "a"), releases / "4/noisy.csv"
    far = pd.read_csv(scores).assign(hidden_0=500.0)
    with pytest.raises(FairsureError, match="gate was fitted with a fault"):
        fairsure.load(out).predict(far)
    run_audit(
        AuditSettings([scores], goals=Goals.of(max_miss=0.2), bootstrap=0, stand_in=True), out, 1
    )
    assert set(fairsure.load(out).predict(far)["reason"]) == {"unfamiliar"}


def test_a_pickled_estimator_decides_as_before(releases):
    model = pickle.loads((releases / "4/estimator.pickle").read_bytes())
    before = pd.read_parquet(releases / "4/estimator.parquet")
    for twin in (model, pickle.loads(pickle.dumps(model))):
        assert twin.decision_.is_certified and twin.get_params()["max_miss"] == 0.4
        now = twin.decide(pd.read_csv(releases / "4/table.csv")[["x0", "x1"]])
        pd.testing.assert_frame_equal(now, before)


class KilledError(BaseException):
    pass


@pytest.mark.parametrize(("number", "name"), [(1, "finished"), (1, "killed"), (2, "goal")])
def test_an_upgrade_that_is_killed_at_any_write_ends_as_a_whole_one(
    number, name, releases, tmp_path, monkeypatch
):
    whole, settings = stored(releases, number, name, tmp_path / "whole")
    begin(plan_study(load_study(settings)))
    out, settings = stored(releases, number, name, tmp_path / "killed")
    plan, rename = plan_study(load_study(settings)), Path.replace
    for allowed in itertools.count():
        writes = itertools.count()

        def dying(draft, place, allowed=allowed, writes=writes):
            if next(writes) == allowed * (1 + allowed // 8):
                raise KilledError
            return rename(draft, place)

        monkeypatch.setattr(Path, "replace", dying)
        try:
            begin(plan)
            break
        except KilledError:
            assert stored_origin(out, plan.plugins) == stored_origin(whole, plan.plugins)
    found, expected = (
        {file: text for file, text in contents(folder).items() if not file.endswith(".pt")}
        for folder in (out, whole)
    )
    assert allowed > 2 and found == expected


def test_rows_that_todays_code_would_have_to_read_again_are_not_mixed_with_old_models(
    releases, tmp_path
):
    out, settings = stored(releases, 2, "goal", tmp_path)
    shutil.rmtree(out / "cache/prepare")
    assert "train" in stages_of(needed(settings))


def test_a_new_goal_decides_anew_and_an_old_config_key_still_opens(releases, tmp_path):
    _, settings = stored(releases, 2, "tuned", tmp_path)
    settings["model"]["as_declared"] = False
    assert not TRAINING & stages_of(needed(settings)).keys()
    out, settings = stored(releases, 2, "goal", tmp_path)
    run_here(settings | {"max_miss": 0.6})
    assert fairsure.load(out).decision.policy.gate_noise > 0


def test_a_stored_study_may_keep_a_key_that_has_no_effect(releases, tmp_path):
    _, settings = stored(releases, 3, "plain", tmp_path)
    del settings["format_version"]
    settings["data"]["skew"] = "strong"
    for _ in range(2):  # before its upgrade, and after
        assert not TRAINING & stages_of(needed(settings)).keys()
        assert "data.skew has no effect" in load_study(settings).notes[-1].text
        begin(plan_study(load_study(settings)))


def test_a_study_that_began_on_the_hubs_bios_stays_on_it(tmp_path):
    with tarfile.open(Path(__file__).with_name("format2_paper.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    planned = json.loads(next(tmp_path.glob("cache/plans/*")).read_text())["jobs"]
    trained = {name for name, job in planned.items() if job["stage"] == "train"}
    for name, job in planned.items():
        if job["stage"] in ("prepare", "encode"):
            (tmp_path / "cache" / name).mkdir(parents=True)
    for _ in range(2):
        study = load_study({"base": "paper", "out": str(tmp_path)})
        assert study.setups["bert"].data.source == "bios_hub"
        assert {j.id for j in plan_study(study).jobs.values() if j.stage == "train"} == trained
        upgrade(tmp_path, [])


@pytest.mark.slow
def test_the_same_commands_go_on_from_what_they_left(releases, tmp_path):
    work = shutil.copytree(releases / "2", tmp_path / "2")
    for name in ("goal", "policy"):
        words = make_format2.COMMANDS[name].split()
        assert not stages_run(work / name, lambda w=words: command(*w, cwd=work)) & {
            *TRAINING,
            "predict",
        }
        assert_decides_as_before(releases, 2, work / name)
