"""Whole studies: conda, random faults, and an installed wheel."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from support import (
    ROOT,
    jobs_in,
    metrics_of,
    skewed_rows,
    small_study,
    snakemake,
)

pytestmark = pytest.mark.slow


@pytest.mark.skipif(not shutil.which("conda"), reason="Snakemake needs conda for these")
def test_jobs_run_in_the_conda_environment_which_can_be_containerized(tmp_path):
    settings = small_study(tmp_path, methods=["btj"])
    assert "fairsure.yaml /conda-envs/" in snakemake(tmp_path, settings, "--containerize")
    output = snakemake(tmp_path, settings, "--sdm", "conda")
    assert output.count("Activating conda environment") >= sum(jobs_in(output).values())
    assert list(tmp_path.glob(".snakemake/conda/*/lib/*/site-packages/torch/__pycache__"))


def test_a_study_survives_kills_a_failed_write_and_a_truncated_file(tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "scripts/chaos.py", tmp_path, "--kills", "3"], check=True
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
    assert len(output.splitlines()) < 50 and (work / "demo/summary.txt").read_text() in output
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
