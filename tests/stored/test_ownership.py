"""fairsure replaces or deletes only what it recorded writing."""

import errno
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import command, contents, predictions, run_here, skewed_rows, small_study

from fairsure.auditing.run import run_audit
from fairsure.auditing.settings import AuditSettings
from fairsure.common.errors import FairsureError
from fairsure.decision import load_model
from fairsure.store import locks
from fairsure.store.ownership import OutputFolder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def write(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def audit(file, out):
    return run_audit(AuditSettings([file], stand_in=True), out)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return run_here(small_study(tmp_path_factory.mktemp("finished"), scores=["md"]))[1]


@pytest.fixture
def out(finished, tmp_path):
    return Path(shutil.copytree(finished, tmp_path / "out"))


def test_a_run_never_writes_over_its_input(tmp_path):
    skewed_rows().to_parquet(tmp_path / "search.parquet")
    before = contents(tmp_path)
    output = command(
        "run", "search.parquet", "--features", "x*", "--out", ".", cwd=tmp_path, ok=False
    )
    assert "would replace the input" in output and contents(tmp_path) == before


@pytest.mark.parametrize(
    "name",
    [
        "model/model.json",
        "model/notes.txt",
        "provenance.json",
        "tables/findings.md",
        "tables",
        "logs/train/a.log",
        "cache/plans/a.json",
    ],
)
def test_a_study_is_refused_if_a_users_file_is_in_the_way(name, tmp_path):
    settings = small_study(tmp_path)
    write(tmp_path / "out" / name, "{}")
    before = contents(tmp_path)
    with pytest.raises(FairsureError, match=f"In the way in .*: .*{name.split('/')[0]}"):
        run_here(settings)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "name", ["report.html", "metrics.csv", "provenance.json", "curves.parquet"]
)
def test_an_audit_is_refused_if_a_users_file_or_its_input_is_in_the_way(name, tmp_path):
    source = tmp_path / ("curves.parquet" if name == "curves.parquet" else "model.parquet")
    write(tmp_path / name)
    predictions().to_parquet(source)
    before = contents(tmp_path)
    with pytest.raises(FairsureError, match=f"(In the way in|replace the input) .*{name}"):
        audit(source, tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_a_second_audit_removes_the_first_ones_tables_and_no_others(tmp_path):
    predictions().assign(split=["dev", "test", "test"] * 200).to_csv(tmp_path / "a.csv")
    predictions().to_csv(tmp_path / "b.csv")
    audit(tmp_path / "a.csv", tmp_path)
    write(tmp_path / "tables/mine.md")
    assert (tmp_path / "tables/decision.md").exists()
    audit(tmp_path / "b.csv", tmp_path)
    assert (tmp_path / "tables/mine.md").exists() and not (tmp_path / "tables/decision.md").exists()


def test_files_added_to_our_folders_stay_and_an_edited_output_is_the_users(out, tmp_path):
    for name in ("model/card.md", "tables/mine.md", "cache/mine/job/record.json"):
        write(out / name)
    run_here(small_study(tmp_path, scores=["sr"]))
    assert load_model(out).decision.score == "sr"
    assert (out / "model/card.md").exists() and (out / "tables/mine.md").exists()
    write(out / "metrics.csv", "edited")
    with pytest.raises(FairsureError, match="In the way in .*: .*metrics.csv"):
        run_here(small_study(tmp_path))


def test_a_study_whose_cache_is_deleted_runs_again_and_is_no_place_for_an_audit(out, tmp_path):
    write(out / "logs/train/job.log")
    shutil.rmtree(out / "cache")
    predictions().to_csv(tmp_path / "model.csv")
    with pytest.raises(FairsureError, match="holds a study"):
        audit(tmp_path / "model.csv", out)
    assert load_model(run_here(small_study(tmp_path, scores=["sr"]))[1]).decision.score == "sr"


def test_a_model_serves_until_its_successor_is_complete(out, tmp_path, monkeypatch):
    before, copied = contents(out / "model"), []

    def copy_two(source, place, real=shutil.copyfile):
        if Path(place).parent == out / "model" and len(copied) == 2:
            raise OSError("the disk is full")
        copied.extend([real(source, place)] * (Path(place).parent == out / "model"))

    monkeypatch.setattr(shutil, "copyfile", copy_two)
    with pytest.raises(OSError, match="disk is full"):
        run_here(small_study(tmp_path, scores=["sr"]))
    assert contents(out / "model") == before and not (out / "metrics.parquet").exists()
    with pytest.warns(UserWarning, match="from earlier settings"):
        load_model(out).predict(skewed_rows(3))


def test_a_study_that_chooses_no_model_keeps_the_earlier_one(out, tmp_path):
    before = contents(out / "model")
    plugin = str(Path(__file__).parents[1] / "stages/bad_methods.py")
    run_here(small_study(tmp_path, methods=["collapses"], plugins=[plugin]))
    assert contents(out / "model") == before
    with pytest.warns(UserWarning, match="from earlier settings"):
        load_model(out).predict(skewed_rows(3))


@pytest.mark.parametrize("name", ["network.safetensors", "score.safetensors"])
def test_a_damaged_model_file_is_named(name, out):
    path = out / "model" / name
    path.write_bytes(path.read_bytes()[:-4000] + bytes(4000))
    with pytest.raises(FairsureError, match=f"{name} is missing, damaged or another model's"):
        load_model(out)


def test_another_studys_weights_are_named(out, tmp_path):
    _, other = run_here(small_study(tmp_path / "other", scores=["md"], seeds=[2]))
    shutil.copy(other / "model/network.safetensors", out / "model")
    with pytest.raises(FairsureError, match="network.safetensors is missing, damaged or another"):
        load_model(out)


def test_a_run_refused_for_the_lock_or_its_data_changes_nothing(out, tmp_path):
    skewed_rows().to_csv(tmp_path / "rows.csv")
    skewed_rows().assign(group="a").to_csv(tmp_path / "bad.csv")
    with locks.locked([out / "cache/locks/study"], 0, ""):
        before = contents(out)
        for file, cause in (("rows.csv", "Another run is at work"), ("bad.csv", "the one value")):
            words = ["run", file, "--features", "x*", "--out", out]
            assert cause in command(*words, cwd=tmp_path, ok=False)
        assert contents(out) == before


def test_a_receipt_cannot_make_a_link_ours(tmp_path):
    write(tmp_path / "made"), write(tmp_path / "precious")
    outputs = OutputFolder(tmp_path / "out")
    outputs.put({"a.csv": tmp_path / "made"}, "key")
    (tmp_path / "out/a.csv").unlink()
    (tmp_path / "out/a.csv").symlink_to(tmp_path / "precious")
    with pytest.raises(FairsureError, match="In the way"):
        outputs.put({"a.csv": tmp_path / "made"}, "key")


HOLDER = """
import errno, fcntl, os, socket, sys
from pathlib import Path
def no_flock(*_): raise OSError(errno.ENOSYS, "no flock")
fcntl.flock, socket.gethostname = no_flock, lambda: "another-host"
from fairsure.store import locks
locks.LEASE_SECONDS = 1.5
with locks.locked([Path(sys.argv[1])], 0, "busy"):
    print("held", flush=True)
    input()
"""


def test_without_flock_a_live_holder_keeps_the_lock_and_a_dead_one_loses_it(tmp_path, monkeypatch):
    def no_flock(*_):
        raise OSError(errno.ENOSYS, "no flock")

    monkeypatch.setattr("fcntl.flock", no_flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.5)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path / "lock"], **pipes) as holder:
        assert holder.stdout.readline() == "held\n"
        with (
            pytest.raises(FairsureError, match="busy"),
            locks.locked([tmp_path / "lock"], 0, "busy"),
        ):
            pass
        holder.kill()
    with locks.locked([tmp_path / "lock"], 30, "busy") as held:
        assert held == tmp_path / "lock"
