"""Handing out cards, with a stand-in for nvidia-smi."""

import os
import subprocess
import sys

import pytest
import torch
from support import small_study, snakemake

from fairsure.plan import resources
from fairsure.plan.job import Job, Load, Machine


@pytest.fixture
def cards(tmp_path):
    (tmp_path / "nvidia-smi").write_text(
        "#!/bin/sh\nfor i in 0 1 2 3; do echo GPU $i: stand-in; done\n"
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    return {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "3,1"}


def test_jobs_at_the_same_time_get_different_cards_among_the_users(cards, tmp_path):
    code = (
        "import os, pathlib; from fairsure.gpus import own_card\n"
        "with own_card(pathlib.Path('.')): "
        "print(os.environ['CUDA_VISIBLE_DEVICES'], flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    jobs, seen = [], []
    for turn in range(3):
        jobs.append(
            subprocess.Popen(
                [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | cards, **pipes
            )
        )
        if turn == 2:
            jobs[1].kill()  # the third job has to wait for this card
        seen.append(jobs[-1].stdout.readline().strip())
    for job in jobs:
        job.communicate("\n" if job.poll() is None else None)
    assert seen == ["3", "1", "1"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_job_that_asked_for_a_gpu_fails_at_once_without_one(cards, tmp_path):
    output = snakemake(
        tmp_path, small_study(tmp_path, device="auto", methods=["btj"]), env=cards, ok=False
    )
    assert "This job asked for a GPU, but torch" in output and "epoch 1" not in output


def test_memory_and_time_fit_the_job_and_grow_up_to_the_cap():
    caps = Machine("auto", 1, max_memory_mb=20_000, max_minutes=500)
    tuned, score = (
        Job(s, "", "", None, None, {}, None, Load(30, encoder=s == "train"))
        for s in ("train", "score")
    )
    for estimate, cap in ((resources.memory_mb, 20_000), (resources.minutes, 500)):
        first, second, third = (estimate(tuned, attempt, caps) for attempt in (1, 2, 3))
        assert estimate(score, 1, caps) < first and (second, third) == (2 * first, cap)
