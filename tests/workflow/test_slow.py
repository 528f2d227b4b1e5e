"""Whole studies: the miniature, a real Slurm, random faults, and an installed wheel."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import pandas as pd
import pytest
import yaml
from support import (
    ROOT,
    compile_tables,
    jobs_in,
    metrics_of,
    skewed_rows,
    small_study,
    snakemake,
)

pytestmark = pytest.mark.slow


def test_the_miniature_makes_all_34_outputs(tmp_path):
    settings = {"base": "miniature", "seeds": [1], "methods": ["standard", "adv", "inlp"]}
    snakemake(tmp_path, settings, "paper", env={"HF_HUB_OFFLINE": "1"})
    out = tmp_path / "results/miniature"
    for number in range(1, 27):
        assert all(
            "Generated data" in (out / f"tables/table_{number}.{s}").read_text()
            for s in ("csv", "md", "tex")
        )
    assert all(
        (out / f"figures/figure_{n}.{s}").stat().st_size > 5000
        for n in range(1, 9)
        for s in ("pdf", "png")
    )
    assert not (out / "tables/reproduction.csv").exists()
    assert len(metrics_of(out).query("metric == 'accuracy'")) == 3 * 2 * 3
    if shutil.which("pdflatex"):
        compile_tables(out / "tables", tmp_path)


def test_a_study_survives_kills_a_failed_write_and_a_truncated_file(tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "scripts/chaos.py", tmp_path, "--kills", "3"], check=True
    )


@pytest.fixture
def slurm():
    if os.geteuid() != 0:
        pytest.skip("starting Slurm needs root")
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o755)  # munge insists on this for every folder above its socket
    subprocess.run([ROOT / "tests/cluster/up.sh", folder], check=True)
    yield folder / "enter"
    subprocess.run([ROOT / "tests/cluster/down.sh", folder], check=True)
    shutil.rmtree(folder)


def test_slurm_gives_the_local_metrics_despite_a_cancelled_job_and_an_edited_config(
    slurm, tmp_path, encoders
):
    changes = {
        "plugins": [str(ROOT / "examples/downsample.py"), str(ROOT / "examples/margin.py")],
        "methods": ["dadv", "downsample"],
        "scores": ["sr", "margin"],
        "eval_splits": ["imbalanced"],
        "training": {"max_epochs": 12, "patience": 12, "batch_size": 8},
        "model": {"encoder": str(encoders / "bert")},
        "data": {"features": []},
    }
    settings = small_study(tmp_path / "cluster", **changes)
    config, log = tmp_path / "study.yaml", tmp_path / "log"
    config.write_text(yaml.safe_dump(settings))
    words = [
        "--profile",
        "slurm",
        "--slurm-init-seconds-before-status-checks",
        "2",
        "--seconds-between-status-checks",
        "2",
        "--latency-wait",
        "5",
    ]
    start = [slurm, "timeout", "-k", "10", "1500", sys.executable, "-m", "fairsure", "snakemake"]
    with log.open("w") as file:
        run = subprocess.Popen(
            [*start, *words, "--configfile", config], cwd=tmp_path, stdout=file, stderr=file
        )
    out = tmp_path / "cluster/out"
    while not list(out.glob("cache/checkpoints/train/*dadv*/state.pt")):
        assert run.poll() is None, log.read_text()[-5000:]
        time.sleep(0.1)
    queue = subprocess.check_output([slurm, "squeue", "-h", "-o", "%i %P %k"], text=True)
    ((victim, partition),) = (line.split()[:2] for line in queue.splitlines() if "dadv" in line)
    subprocess.run([slurm, "scancel", victim], check=True)
    config.write_text(yaml.safe_dump(settings | {"training": {"max_epochs": 1}}))
    assert run.wait() == 0, log.read_text()[-5000:]
    assert partition == "gpu"
    assert "resuming after epoch" in next(out.glob("logs/train/*dadv*")).read_text()
    assert not list(out.glob("cache/checkpoints/*/*"))
    snakemake(tmp_path, small_study(tmp_path / "local", **changes))
    pd.testing.assert_frame_equal(
        metrics_of(out), metrics_of(tmp_path / "local/out"), check_exact=True
    )


def test_the_wheel_works_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT],
        check=True,
    )
    (wheel,) = tmp_path.glob("*.whl")
    site, work = tmp_path / "my site", tmp_path / "empty folder"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, wheel],
        check=True,
    )
    work.mkdir()

    def fairsure(*words):
        env = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(
            [site / "bin/fairsure", *words], cwd=work, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-5000:]
        return done.stdout + done.stderr

    skewed_rows().to_csv(work / "rows.csv")
    fairsure(
        "run", "rows.csv", "--features", "x*", "--methods", "btj", "--seeds", "1", "--out", "mine"
    )
    assert (work / "mine/report.html").exists()
    fairsure("snakemake", "table_5", "--cores", "1")
    assert "FairBatch" in (work / "results/paper/tables/table_5.md").read_text()
    output = fairsure("snakemake", "table_13", "--profile", "slurm", "--dry-run")
    assert f"{site}/fairsure/pipeline/slurm" in output and "slurm_partition=gpu" in output
    assert jobs_in(output)["train"] == 35
    # The demo, cut down to one run, with the real encoder.
    (work / "small.yaml").write_text("{methods: btj, seeds: 1, data: {source: demo, sample: 0.3}}")
    output = fairsure("run", "--config", "small.yaml", "--out", "demo")
    assert len(output.splitlines()) < 40 and (work / "demo/summary.txt").read_text() in output
    assert json.loads((work / "demo/provenance.json").read_text())["revisions"]
    assert metrics_of(work / "demo").query("metric == 'accuracy'")["value"].min() > 60


def test_the_command_works_with_the_oldest_typer_that_it_allows(tmp_path):
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (oldest,) = (need.replace(">=", "==") for need in needs if need.startswith("typer"))
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path]
    subprocess.run([*pip, oldest], check=True)

    def fairsure(*words):
        command, env = [sys.executable, "-m", "fairsure", *words], {"PYTHONPATH": str(tmp_path)}
        return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)

    assert "--max-miss" in fairsure("audit", "--help").stdout
    assert "Missing option '--out'" in fairsure("audit", "rows.csv").stderr
