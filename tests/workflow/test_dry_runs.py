"""What each of the paper's targets selects, with no data and no network."""

import re
import subprocess
import sys
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT, command, jobs_in, needed, small_study, stages_of

from fairsure.study.config.load import load_study
from fairsure.study.plan.study import plan_study


def planned(folder, target, **changes):
    jobs = needed({"base": "paper", "out": str(folder)} | changes, target)
    return stages_of(jobs), {f"{job.stage}/{job.name}" for job in jobs if not job.published}


def test_snakemake_selects_what_the_planner_does_with_no_network(tmp_path):
    words = "snakemake", "table_13", "--profile", "slurm", "--dry-run"
    output = command(*words, cwd=tmp_path, env={"HF_HUB_OFFLINE": "1"})
    assert not (tmp_path / "results").exists()
    assert jobs_in(output) == dict(planned(tmp_path, "table_13")[0], table_13=1)
    # Each of seven methods trains with five seeds, and INLP's last layers are run on their own.
    assert "GPU jobs to submit: 40," in output


def test_a_cluster_is_asked_for_few_cards_and_none_for_the_mlp(tmp_path):
    output = command("snakemake", "paper", "--profile", "slurm", "--dry-run", cwd=tmp_path)
    totals = re.search(
        r"GPU jobs to submit: (\d+), which request (\d+) GPU-hours.*\n.*\nDisk", output
    )
    assert int(totals[1]) <= 150 and int(totals[2]) <= 500
    jobs = re.findall(r"wildcards: .*job=(\w+).*\n(?:.*priority.*\n)?.*resources: (.*)", output)
    assert {setup for setup, asked in jobs if " gpu=1" in asked} == {"bert", "bertweet"}
    assert all((" gpu=1" in asked) == ("partition=gpu" in asked) for _, asked in jobs)
    minutes = [re.search(r"runtime=(\d+)", asked)[1] for _, asked in jobs if " gpu=1" in asked]
    assert int(totals[2]) == round(sum(map(int, minutes)) / 60)


def test_the_conda_environment_has_the_locked_dependencies():
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    pinned = yaml.safe_load((ROOT / "envs/fairsure.yaml").read_text())["dependencies"][-1]["pip"]
    assert set(pinned) <= set((ROOT / "envs/requirements.lock").read_text().splitlines())
    names = [{canonicalize_name(Requirement(r).name) for r in each} for each in (required, pinned)]
    assert names[0] == names[1]


def test_the_example_config_runs_from_the_catalogs_snakefile(tmp_path):
    small_study(tmp_path)
    files = ["-s", ROOT / "workflow/Snakefile", "--configfile", ROOT / "config/config.yaml"]
    start = [sys.executable, "-m", "snakemake", "-n", "-c1", *files]
    assert jobs_in(subprocess.check_output(start, cwd=tmp_path, text=True))["train"] == 9


def test_the_paper_shares_what_it_can(tmp_path):
    jobs, names = planned(tmp_path, "all")
    final = [
        name for name in names if name.startswith("train/") and not name.endswith(("point", "base"))
    ]
    # 7 methods × 5 seeds for each transformer, and twice that for the MLP, whose splits differ.
    assert [
        sum(name.startswith(f"train/{s}-") for name in final) for s in ("bert", "bertweet", "mlp")
    ] == [35, 35, 70]
    # Also the MLP under INLP, which stops differently, and 4 methods × 7 points for Figure 3.
    assert jobs["train"] == 140 + 10 + 28
    assert (jobs["table"], jobs["figures"], jobs["download"]) == (26 + 2, 8, 3 + 5 + 2)


def test_the_search_shows_its_whole_graph(tmp_path):
    jobs, _ = planned(tmp_path, "all", search=True)
    points = 2 * (20 + 20 + 120) + 6 * 28
    assert jobs["train"] == points + 6 * 35 + 10
    assert (jobs["select"], jobs["table"]) == (6 * 6, 28)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("table_1", {}),
        ("table_2", {}),
        ("table_7", {"download": 1, "prepare": 1}),
        ("table_12", {"download": 5, "prepare": 1}),
    ],
)
def test_some_tables_train_nothing(target, expected, tmp_path):
    assert planned(tmp_path, target)[0] == expected | {"table": 1}


@pytest.mark.parametrize(
    ("target", "trained", "absent"),
    [
        ("table_13", 35, "moji|tweet|mlp|ood|imdb|point"),
        ("table_15", 40, "bert|bios|-balanced"),
        ("table_19", 35, "bios|mlp|/bert-"),
        ("figure_3", 28 + 3, "moji|tweet|mlp|ood|-77"),
        ("figure_6", 5, "moji|btj|inlp"),
    ],
)
def test_a_target_needs_only_its_own_jobs(target, trained, absent, tmp_path):
    jobs, names = planned(tmp_path, target)
    assert jobs["train"] == trained
    assert [name for name in names if re.search(absent, name)] == []


def test_the_papers_setups_can_be_swept_on_one_encoding_each(tmp_path):
    jobs, _ = planned(tmp_path, "all", skews=[0.5, 0.8], methods=["standard"], seeds=[1])
    assert (jobs["encode"], jobs["resample"], jobs["tables"]) == (3 + 2, 3 * 2, 1)


def test_the_laptop_study_encodes_once(tmp_path):
    jobs = planned(tmp_path, "all", base="laptop")[0]
    assert (jobs["encode"], jobs["train"], jobs["refit"]) == (2, 21, 3)


def test_the_rules_name_every_input_that_the_planner_gives(tmp_path):
    rows = small_study(tmp_path)["data"]
    text = "".join(path.read_text() for path in ROOT.glob("workflow/rules/*.smk"))
    named = {(s.lower(), role) for role, s in re.findall(r'(\w+)=(\w+)\.input\("\1"\)', text)}
    studies = [
        {"base": "miniature", "search": True, "recommend": True},
        {
            "data": rows | {"ood": [rows["file"]]},
            "engine": "fairlib",
            "max_miss": 0.1,
            "search": True,
            "methods": ["btj"],
        },
        {"data": rows, "learners": [], "skews": [0.5]},
    ]
    jobs = [job for given in studies for job in plan_study(load_study(given)).jobs.values()]
    assert {(job.stage, role) for job in jobs for role in job.inputs} == named


def test_the_paper_can_be_given_a_folder_of_its_own(tmp_path):
    output = command("snakemake", "table_7", "-n", "-c1", "--config", "out=mine", cwd=tmp_path)
    assert jobs_in(output)["table"] == 1
