"""Handing out cards, with a stand-in for nvidia-smi."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import yaml
from support import ROOT, command, skewed_rows, small_study, snakemake

from fairsure.results.lineage import record_of
from fairsure.study.config.load import load_study
from fairsure.study.plan import resources
from fairsure.study.plan.job import Job, JobSize, Machine
from fairsure.study.plan.study import plan_study


@pytest.fixture
def cards(tmp_path):
    (tmp_path / "nvidia-smi").write_text(
        "#!/bin/sh\nfor i in 0 1 2 3; do echo Stand-in, 570.1, 1 MiB; done\n"
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    return {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "3,1"}


def test_jobs_at_the_same_time_get_different_cards_among_the_users(cards, tmp_path):
    code = (
        "import os, pathlib; from fairsure.gpu.cards import reserve_card\n"
        "with reserve_card(pathlib.Path('.')): "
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
@pytest.mark.slow
def test_an_unusable_card_leaves_a_light_study_to_the_cpu_and_stops_a_heavy_one(cards, tmp_path):
    skewed_rows().to_csv(tmp_path / "rows.csv", index=False)
    words = "run", "rows.csv", "--model", "made-up:bert", "--fine-tune", "--out", "tuned"
    output = command(*words, cwd=tmp_path, env=cards, ok=False)
    assert "Reinstall torch" in output and "--device cpu" in output
    assert not (tmp_path / "tuned").exists()
    study = small_study(tmp_path, device="auto", methods=["btj"])
    (job,) = (job for job in plan_study(load_study(study)).jobs.values() if job.stage == "train")
    output = snakemake(tmp_path, study, tmp_path / "out" / job.folder, env=cards)
    assert output.count("Warning: Running on the CPU") == 1 and "Reinstall torch" in output
    assert record_of(tmp_path / "out" / job.folder).lineage[job.id].device == "cpu"


def test_memory_and_time_fit_the_job_and_grow_up_to_the_cap():
    caps = Machine("auto", 1, max_memory_mb=20_000, max_minutes=500)
    tuned, score = (
        Job(s, "", "", None, None, {}, None, JobSize(30, encoder=s == "train"))
        for s in ("train", "score")
    )
    for estimate, cap in ((resources.memory_mb, 20_000), (resources.minutes, 500)):
        first, second, third = (estimate(tuned, attempt, caps) for attempt in (1, 2, 3))
        assert estimate(score, 1, caps) < first and (second, third) == (2 * first, cap)


@pytest.mark.parametrize(
    ("asked", "submitted"),
    [
        (["gres=gpu:1", "gpu=0"], "--gres=gpu:1"),
        (["gres=gpu:a100:1"], "--gres=gpu:a100:1"),
        (["gpu_model=a100"], "--gpus=a100:1"),
    ],
)
def test_only_jobs_that_use_a_card_ask_slurm_for_one_and_they_use_it(asked, submitted, tmp_path):
    from snakemake_executor_plugin_slurm.utils import set_gres_string

    model = {"encoder": "made-up:bert", "fine_tune": True}
    study = small_study(tmp_path, device="auto", data={"features": []}, model=model)
    (tmp_path / "profile").mkdir()
    profile = yaml.safe_load((ROOT / "slurm/config.yaml").read_text())
    profile["set-resources"]["train"] |= yaml.safe_load("\n".join(asked).replace("=", ": "))
    (tmp_path / "profile/config.yaml").write_text(yaml.safe_dump(profile))
    output = snakemake(tmp_path, study, "--dry-run", "-p", "--profile", "profile")
    jobs = re.findall(
        r"rule (encode|train):.*?resources: (.*?)\n.*?run_job.py \S+ \S+ \w+(.*?)>", output, re.S
    )
    assert {rule for rule, _, _ in jobs} == {"encode", "train"}
    for rule, listed, options in jobs:
        given = dict(pair.split("=") for pair in listed.split(", "))
        resources = {k: int(v) if v.isdecimal() else v for k, v in given.items()}
        job = SimpleNamespace(resources=SimpleNamespace(get=resources.get, **resources))
        assert set_gres_string(job).strip() == (submitted if rule == "train" else "")
        assert options.startswith(" 1") == (rule == "train")
