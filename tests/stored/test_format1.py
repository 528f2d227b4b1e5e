"""What commit 08837bb wrote opens whole. make_format1.py says how the archive was made."""

import json
import re
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from stored.make_format1 import COMMANDS
from support import command, jobs_in, metrics_of, stages_run

from fairsure.decision import load_model
from fairsure.store.files import read_json
from fairsure.store.migrations import upgrade
from fairsure.study.config.load import load_study

TRAINING = {"generate", "prepare", "encode", "train"}


@pytest.fixture
def old(tmp_path):
    with tarfile.open(Path(__file__).with_name("format1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def rerun(folder, name):
    return stages_run(folder / name, lambda: command(*COMMANDS[name].split(), cwd=folder))


def weights_in(out):
    return {path: path.read_bytes() for path in out.glob("cache/train/*/*.safetensors")}


def assert_same_metrics(before, after):
    """Later releases may add rows and columns, and mend the intervals."""
    keys = [column for column in before if column not in ("value", "low", "high")]
    found = before.merge(after, "left", on=keys, suffixes=("", "_now"))
    pd.testing.assert_series_equal(found["value"], found["value_now"], check_names=False, rtol=1e-4)


def assert_decides_as_before(folder, rtol=1e-4):
    before = pd.read_parquet(folder / "decisions.parquet")
    command("predict", "finished", "rows.csv", "--out", "now.parquet", cwd=folder)
    now = pd.read_parquet(folder / "now.parquet")
    assert before["abstain"].notna().all()
    pd.testing.assert_frame_equal(
        now[before.columns], before.astype({"abstain": bool}), rtol=rtol, atol=1e-6
    )


def test_its_model_decides_as_before(old):
    assert_decides_as_before(old)
    saved = json.loads((old / "finished/model/model.json").read_text())["decision"]
    assert load_model(old / "finished").decision.threshold == saved["threshold"]


@pytest.mark.slow
def test_the_same_command_trains_nothing_and_ends_the_same(old):
    out = old / "finished"
    (out / "model/mine.txt").write_text("mine")
    before, cache = metrics_of(out), weights_in(out)
    stages = rerun(old, "finished")
    assert "predict" in stages and not stages & TRAINING  # its predictions may hold MKL's error
    assert_same_metrics(before, metrics_of(out))
    assert_decides_as_before(old, rtol=1e-2)  # HUQ's ranks magnify the new predictions' rounding
    assert weights_in(out) == cache and (out / "model/mine.txt").exists()
    assert rerun(old, "finished") == set()
    assert (out / ".fairsure/before-upgrade/metrics.csv").exists()


def would_run(old, *words, **changes):
    config = (old / "finished/config.yaml").read_text()
    config = re.sub(r"/tmp/\w+/", f"{old}/", config) + "".join(
        f"{k}: {v}\n" for k, v in changes.items()
    )
    (old / "moved.yaml").write_text(config)
    places = ["--directory", "finished", "--configfile", old / "moved.yaml"]
    return jobs_in(command("snakemake", *words, "--dry-run", "-c1", *places, cwd=old))


def test_it_retrains_nothing_under_any_profile_or_with_trained_with(old):
    code = json.loads((old / "finished/provenance.json").read_text())["code"]
    for jobs in (would_run(old, "--workflow-profile", "none"), would_run(old, trained_with=code)):
        assert "score" in jobs and not TRAINING & jobs.keys()


def test_a_model_that_was_moved_away_is_installed_again(old):
    (old / "finished/model").rename(old / "elsewhere")
    assert would_run(old)["install"] == 1


def test_an_edited_plugin_retrains_only_its_own_method(old):
    (old / "halved.py").write_text((old / "halved.py").read_text().replace("0.5", "0.6"))
    assert would_run(old)["train"] == 1


@pytest.mark.slow
def test_a_killed_run_resumes_from_its_checkpoint(old):
    assert "prepare" not in rerun(old, "killed")
    assert any("resuming after epoch 2" in p.read_text() for p in old.glob("killed/logs/train/*"))


def test_an_audit_replaces_its_own_files(old):
    before = metrics_of(old / "audit")
    rerun(old, "audit")
    assert_same_metrics(before, metrics_of(old / "audit"))


@pytest.mark.slow
def test_its_model_can_be_monitored_and_a_new_goal_decides_anew(old):
    assert "--target-risk 0.45: " in command("monitor", "finished", "rows.csv", cwd=old)
    jobs = would_run(old, review_budget=0.5)
    assert "recommend" in jobs and not TRAINING & jobs.keys()


def test_its_demo_keeps_its_rows_and_goal(old):
    (then,), (now,) = (load_study({}, old / name).setups.values() for name in ("finished", "new"))
    assert (then.data.skew, then.target_risk, then.max_miss) == ("mild", 0.1, None)
    assert (now.data.skew, now.target_risk) == ("strong", None)


def test_an_upgrade_goes_on_after_a_kill_that_left_partial_files(old):
    for folder in ("code", "plans"):
        (old / "finished/cache" / folder / ".fairsure-partial-elsewhere-1.a.json").write_text("{")
    upgrade(old / "finished", [])
    labels = [label for path in old.glob("finished/cache/code/c*") for label in read_json(path)]
    assert "train standard" in labels
