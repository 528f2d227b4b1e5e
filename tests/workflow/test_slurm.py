"""Studies on a real Slurm, which can be found only through SLURM_CONF."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import pytest
import yaml
from support import ROOT, metrics_of, run_here, small_study

pytestmark = pytest.mark.slow
QUICK = [
    "--profile=slurm",
    "--slurm-init-seconds-before-status-checks=2",
    "--seconds-between-status-checks=2",
    "--latency-wait=5",
]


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


def write_script(path, *lines):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(["#!/bin/sh", *lines]))
    path.chmod(0o755)


def submit(slurm, folder, settings, *words):
    """Start the study. Files note each call of sbatch and srun, and the cards that steps see."""
    write_script(folder / "prolog", f'echo "${{CUDA_VISIBLE_DEVICES:-none}}" >> {folder}/cards')
    for name, options in {"sbatch": "", "srun": f"--task-prolog={folder}/prolog"}.items():
        call = f'exec {shutil.which(name)} {options} "$@"'
        write_script(folder / "bin" / name, f'echo "$*" >> {folder / name}', call)
    (folder / "study.yaml").write_text(yaml.safe_dump(settings))
    start = [slurm, "timeout", "-k", "10", "900", sys.executable, "-m", "fairsure", "snakemake"]
    with (folder / "log").open("w") as log:
        return subprocess.Popen(
            [*start, *words, *QUICK, "--configfile", "study.yaml"],
            cwd=folder,
            env=os.environ | {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"},
            stdout=log,
            stderr=log,
        )


def cards_asked(folder, rule):
    """The options about cards that sbatch and srun were given for the rule's one job."""
    asked = {}
    for program in ("sbatch", "srun"):
        (call,) = re.findall(rf".*\b{rule}:out=.*", (folder / program).read_text())
        asked[program] = re.findall(r"--(?:gpus|gres)=\S+", call.partition(" -m snakemake ")[0])
    return asked


def tuned_study(folder, encoders, **changes):
    settings = {
        "model": {"encoder": str(encoders / "bert"), "fine_tune": True},
        "data": {"features": []},
        "eval_splits": ["imbalanced"],
        "recommend": False,
    }
    return small_study(folder, **settings | changes)


def test_grouped_jobs_give_the_local_metrics_despite_a_cancelled_one_and_an_edited_config(
    slurm, tmp_path, encoders
):
    changes = {
        "plugins": [str(ROOT / "examples/downsample.py"), str(ROOT / "examples/margin.py")],
        "methods": ["dadv", "downsample"],
        "scores": ["sr", "margin", "bald"],
        "training": {"max_epochs": 8, "patience": 8, "learning_rate": 1e-3},
        "cluster": {"max_memory_mb": 2000},
    }
    settings = tuned_study(tmp_path / "cluster", encoders, **changes)
    run, log, out = submit(slurm, tmp_path, settings), tmp_path / "log", tmp_path / "cluster/out"
    while not list(out.glob("cache/checkpoints/train/*dadv*/state.pt")):
        assert run.poll() is None, log.read_text()[-5000:]
        time.sleep(0.1)
    queue = subprocess.check_output([slurm, "squeue", "-h", "-o", "%i %P %k"], text=True)
    ((victim, partition),) = (line.split()[:2] for line in queue.splitlines() if "dadv" in line)
    subprocess.run([slurm, "scancel", victim], check=True)
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(settings | {"training": {"max_epochs": 1}}))
    assert run.wait() == 0, log.read_text()[-5000:]
    assert partition == "gpu"
    assert "resuming after epoch" in next(out.glob("logs/train/*dadv*")).read_text()
    assert not [*out.glob("cache/checkpoints/*/*"), *out.glob("cache/spares/*/*")]
    # Each model queues once, and the cancelled one once more.
    submissions = (tmp_path / "sbatch").read_text()
    assert len(re.findall(r"--comment \S+_predict_sample_train ", submissions)) == 3
    assert len(list(out.glob("cache/sample/*/mc_logits.parquet"))) == 2
    assert max(map(int, re.findall(r"--mem (\d+)", submissions))) <= 2000
    _, local = run_here(tuned_study(tmp_path / "local", encoders, **changes))
    pd.testing.assert_frame_equal(metrics_of(out), metrics_of(local), check_exact=True)


def test_a_job_step_gets_the_cards_that_its_job_was_given(slurm, tmp_path, encoders):
    settings = tuned_study(tmp_path, encoders, methods=["standard"], scores=["bald"], device="auto")
    run_here(settings, only={"prepare", "encode"})
    cards = ["train:gpu=0", "predict:gres=gpu:a100:1", "sample:gpu_model=a100"]
    run = submit(slurm, tmp_path, settings, "--retries=0", "--set-resources", *cards)
    run.wait()
    assert list(tmp_path.glob("out/cache/train/*/record.json")), (tmp_path / "log").read_text()
    asked = {rule: cards_asked(tmp_path, rule) for rule in ("train", "predict", "sample")}
    # A step that names no --gres gets all of its job's.
    assert asked == {
        "train": {"sbatch": [], "srun": []},
        "predict": {"sbatch": ["--gres=gpu:a100:1"], "srun": []},
        "sample": {"sbatch": ["--gpus=a100:1"], "srun": ["--gpus=1"]},
    }
    seen = (tmp_path / "cards").read_text().split()
    assert seen[0] == "none" and [card.isdigit() for card in seen[1:]] == [True, True]
    # The cards are stand-ins, so those two jobs get as far as looking at theirs.
    for rule in ("predict", "sample"):
        assert "The GPU cannot be used" in next(tmp_path.glob(f"out/logs/{rule}/*")).read_text()
