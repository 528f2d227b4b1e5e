"""Exactly which jobs run again after an edit to fairsure's code, or to a plug-in."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT, jobs_in, metrics_of, small_study, snakemake

PLUGIN = """
import numpy as np
from fairsure.debiasing import Method
from fairsure.uncertainty import Score

POWER = 2

def spread(logits):
    return np.ptp(logits, axis=1)

class Squared(Method):
    name = "squared"
    def loss(self, batch):
        return (batch.losses**POWER).mean()

class Borrowed(Method):
    name = "borrowed"
    def weights(self, cells):
        return Method.named("btj")().weights(cells)

class Spread(Score):
    name = "spread"
    def score(self, rows, state):
        return -spread(rows.logits)  # narrow is unsure
"""
BTJ = "src/fairsure/debiasing/btj.py"
WEIGHTS = "* cell_size_by_row)"
METHODS = ("standard", "btj", "squared", "borrowed")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A clone with a finished study in it. Plug-ins stay out of this process."""
    folder = tmp_path_factory.mktemp("clone")
    for name in ("src", "workflow", "scripts", "profiles", "envs"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("Snakefile", "config.yaml"):
        shutil.copy(ROOT / name, folder)
    (folder / "mine.py").write_text(PLUGIN)
    settings = small_study(
        folder,
        out="out",
        data={"file": "rows.csv"},
        plugins=["mine.py"],
        methods=list(METHODS),
        scores=["md", "spread"],
        eval_splits=["imbalanced"],
        recommend=False,
    )
    in_clone(folder, f"run_here({settings!r})")
    return folder, settings


def in_clone(folder, code):
    env = os.environ | {"PYTHONPATH": f"{folder / 'src'}:{ROOT / 'tests'}"}
    command = [sys.executable, "-c", f"from support import *; {code}"]
    return subprocess.check_output(command, cwd=folder, env=env, text=True)


def edited(finished, folder, file, old, new):
    shutil.copytree(finished[0], folder, symlinks=True)
    text = (folder / file).read_text()
    assert old in text
    (folder / file).write_text(text.replace(old, new))
    return folder


def jobs(stages, methods):
    return {f"{stage} {method}" for stage in stages.split() for method in methods}


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        (BTJ, WEIGHTS, "* cell_size_by_row**2)", jobs("train predict score", ["btj", "borrowed"])),
        (BTJ, WEIGHTS, f"{WEIGHTS}  # a remark", set()),
        (BTJ, "Weight each row's loss", "Weigh the loss", set()),
        (
            "src/fairsure/debiasing/adv.py",
            "rate=1e-3",
            "rate=1e-2",
            jobs("train predict score", ["borrowed"]),
        ),
        (
            "src/fairsure/study/plan/estimate.py",
            "\nfrom dataclasses",
            "\nLIMIT = 1\nfrom dataclasses",
            {"collect None"},
        ),
        ("src/fairsure/cli/doctor.py", "\ndef ", "\nLIMIT = 1\ndef ", set()),
        ("src/fairsure/uncertainty/md.py", ".min(axis=1)", ".max(axis=1)", jobs("score", METHODS)),
        (
            "src/fairsure/models/optimiser.py",
            "=0.999",
            "=0.9",
            jobs("train predict score", METHODS),
        ),
        ("mine.py", "np.ptp", "np.std", jobs("score", METHODS)),
        ("mine.py", "POWER = 2", "POWER = 3", jobs("train predict score", ["squared"])),
        ("mine.py", "narrow is unsure", "wide is sure", set()),
    ],
)
def test_an_edit_reruns_the_jobs_that_use_it(finished, tmp_path, file, old, new, expected):
    folder = edited(finished, tmp_path / "clone", file, old, new)
    listing = f"[print(job.stage, job.tags.debiasing) for job in needed({finished[1]!r})]"
    found = set(in_clone(folder, listing).splitlines())
    # Nothing is published yet, so the jobs that publish are always needed.
    publishing = jobs("publish tables figures report", ["None"])
    assert found - publishing == expected | ({"collect None"} if expected else set())


def test_an_edited_figure_is_drawn_again_by_a_job_with_a_new_key(finished, tmp_path):
    style = "src/fairsure/report/figures/style.py"
    clones = [edited(finished, tmp_path / name, style, "#555555", name) for name in ("red", "blue")]
    listing = f"[print(job.stage, job.key) for job in needed({finished[1]!r})]"
    red, blue = (set(in_clone(each, listing).splitlines()) for each in clones)
    assert {job.split()[0] for job in red ^ blue} >= {"figures"}
    # The report's warning that the code was modified comes from `collect`.
    assert {job.split()[0] for job in red} == {"collect", "publish", "tables", "figures", "report"}


@pytest.mark.slow
def test_snakemake_replaces_the_numbers_and_says_that_the_code_was_modified(finished, tmp_path):
    folder = edited(finished, tmp_path / "clone", BTJ, WEIGHTS, "* cell_size_by_row**2)")
    output = snakemake(folder, finished[1], env={"PYTHONPATH": str(folder / "src")})
    assert [jobs_in(output)[rule] for rule in ("train", "predict", "score")] == [2, 2, 2]
    before, after = (
        metrics_of(each / "out").query("metric == 'rc_auc' and score == 'spread'")
        for each in (finished[0], folder)
    )
    assert set(after["debiasing"][after["value"] != before["value"]]) == {"btj", "borrowed"}
    provenance = json.loads((folder / "out/provenance.json").read_text())
    assert list(provenance["modified_code"]) == ["fairsure.debiasing.btj"]
    for name in (
        "report.html",
        "summary.txt",
        "tables/selective_imbalanced.tex",
        "figures/tradeoff.txt",
    ):
        assert "The code was modified" in (folder / "out" / name).read_text()
