"""Generated rows, and ways to run a study."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from scipy.special import expit

from fairsure.debiasing import Method
from fairsure.metrics.cells import Cells
from fairsure.study.config.load import load_study, merge
from fairsure.study.plan.study import plan_study
from fairsure.study.stages.runner import run_job
from fairsure.study.stages.start import start
from fairsure.study.workflow.claim import begin, check
from fairsure.uncertainty import Score

ROOT = Path(__file__).parents[1]
# "all" would take in the plug-ins that earlier tests have loaded.
METHODS, SCORES = (
    [n for n, k in base.known().items() if not k.plugin_file()] for base in (Method, Score)
)


def skewed_rows(size=900, seed=0):
    """x0 tells the class, x1 the group, and the two go together 80% of the time."""
    rng = np.random.default_rng(seed)
    label = rng.integers(2, size=size)
    group = np.where(rng.random(size) < 0.8, label, 1 - label)
    clues = np.where(rng.random((size, 3)) < 0.8, label[:, None], 1 - label[:, None])
    return pd.DataFrame(
        {
            "x0": (2 * label + rng.normal(size=size)).round(4),
            "x1": (3 * group + rng.normal(size=size)).round(4),
            "x2": rng.choice(["red", "green"], size),
            "text": [
                " ".join(
                    [["he", "she"][g], *(f"topic{c}" for c in row), *[f"word{i % 30}"] * (i % 4)]
                )
                for i, (g, row) in enumerate(zip(group, clues, strict=True))
            ],
            "label": np.array(["no", "yes"])[label],
            "group": np.array(["a", "b"])[group],
            "split": np.resize(["train", "train", "train", "dev", "test"], size),
        }
    )


def untidy_rows(size=900, seed=0):
    """Groups unknown for a third of the rows, a second attribute with a tiny group, an identity."""
    rng, rows = np.random.default_rng([seed, 2]), skewed_rows(size, seed)
    return rows.assign(
        group=rows["group"].mask(rng.random(size) < 1 / 3),
        region=rng.choice(["north", "south", "isles"], size, p=[0.6, 0.38, 0.02]),
        member=rng.choice([0, 0.2, 0.5, 1, np.nan], size),
    )


def predictions(size=600, seed=0, classes=("no", "yes"), groups=("a", "b")):
    rng = np.random.default_rng(seed)
    label = np.random.default_rng(0).integers(len(classes), size=size)
    logits = 2.5 * np.eye(len(classes))[label] + rng.normal(size=(size, len(classes))) * 1.3
    frame = pd.DataFrame({"label": np.array(classes)[label], "group": np.resize(groups, size)})
    return frame.assign(**{f"logit_{c}": logits[:, i].round(5) for i, c in enumerate(classes)})


# These options of an audit read `loans`.
WORDS = {"label": "repaid", "group": "sex", "outcomes": {1: "approved", 0: "declined"}}


def loans(size=9000, groups=("female", "male"), shares=None, test_shift=0.0):
    """The model underrates women, and in the test rows by `test_shift` more."""
    rng = np.random.default_rng(0)
    sex, merit = rng.choice(groups, size, p=shares), rng.normal(0.5, 3, size)
    split = np.resize(["validation", "calibration", "test"], size)
    bias = (sex == "female") * (1 + test_shift * (split == "test"))
    repaid = 1 * (rng.random(size) < expit(merit))
    return pd.DataFrame(
        {"repaid": repaid, "sex": sex, "prob_1": expit(merit - bias), "split": split}
    )


def comments(size=4000):
    """Harmless rows of the identity are flagged more often."""
    rng = np.random.default_rng(0)
    label, member = 1 * (rng.random((2, size)) < [[0.3], [0.2]])
    margin = rng.normal(2 * label - 1.6 + 0.6 * member * (1 - label))
    return pd.DataFrame({"toxic": label, "lgbtq": member, "prob_1": expit(2 * margin)})


def cells_with(sizes):
    sizes = np.array(sizes)
    labels, groups = np.divmod(np.repeat(np.arange(sizes.size), sizes.ravel()), sizes.shape[1])
    return Cells(labels, groups, *sizes.shape)


def small_study(folder, rows=None, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (skewed_rows() if rows is None else rows).to_csv(folder / "rows.csv", index=False)
    study = {
        "out": str(folder / "out"),
        "data": {"file": str(folder / "rows.csv"), "features": ["x*"]},
        "training": {"max_epochs": 3, "batch_size": 32, "min_steps": 0},
        "methods": ["standard", "btj"],
        "scores": ["sr", "md"],
        "seeds": [1],
        "bootstrap": 50,
        "baseline": False,
        "mc_passes": 3,
        "threads": 1,
        "device": "cpu",
        "feature_cache_mb": 0,
        "stand_in": True,
    }
    return merge(study, changes)


def run_here(settings, views=False, only=None):
    """Run a study's jobs in this process, in order. Returns the plan and its folder."""
    plan = plan_study(load_study(settings))
    check(plan)
    begin(plan)
    start(plan, Path(plan.folder))
    skipped = {"partial"} | (set() if views else {"table", "tables", "figures", "report"})
    for job in plan.jobs.values():
        if job.stage not in skipped and (only is None or job.stage in only):
            run_job(plan, job, Path(plan.folder))
    return plan, Path(plan.folder)


def needed(settings, target="all"):
    """Ask the planner, in this process, for the unfinished jobs behind a target's files."""
    plan = plan_study(load_study(settings))
    makers = {path: job for job in plan.jobs.values() for path in job.outputs}
    waiting, found = list(plan.targets[target]), {}
    while waiting:
        job = makers[waiting.pop()]
        if job.id not in found and not job.is_cached(plan.folder):
            found[job.id] = job
            waiting += [path for paths in job.inputs.values() for path in paths]
    return list(found.values())


def stages_of(jobs):
    return Counter(job.stage for job in jobs)


def metrics_of(folder):
    return pd.read_parquet(Path(folder) / "metrics.parquet")


def command(*words, cwd=None, ok=True, env=None, prefix=(), status=None):
    full = [*map(str, prefix), sys.executable, "-m", "fairsure", *map(str, words)]
    done = subprocess.run(
        full, cwd=cwd, env=os.environ | (env or {}), text=True, capture_output=True, timeout=1200
    )
    output = done.stdout + done.stderr
    assert done.returncode == status if status else (done.returncode == 0) == ok, output[-6000:]
    return output


def snakemake(folder, settings, *words, **options):
    (folder / "study.yaml").write_text(yaml.safe_dump(settings))
    return command(
        "snakemake", *words, "--cores", 2, "--configfile", "study.yaml", cwd=folder, **options
    )


def jobs_in(output):
    """How many jobs of each rule Snakemake listed."""
    rules = Counter(re.findall(r"^ *(?:local)?rule (\w+):", output, re.MULTILINE))
    return {rule: count for rule, count in rules.items() if rule not in ("all", "start")}


def compile_tables(tables, folder):
    """All the LaTeX tables of a study as one PDF."""
    packages = r"\usepackage[T1]{fontenc}\usepackage{lmodern,booktabs,graphicx,longtable}"
    body = "\\clearpage\n".join(path.read_text() for path in sorted(tables.glob("*.tex")))
    (folder / "all.tex").write_text(
        rf"\documentclass{{article}}{packages}\begin{{document}}{body}\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "all.tex"],
        cwd=folder,
        capture_output=True,
        stdin=subprocess.DEVNULL,
    )
    assert done.returncode == 0, done.stdout[-2000:]
    return folder / "all.pdf"


def contents(folder):
    """Every file under a folder but Snakemake's own, with its bytes."""
    files = (
        path for path in folder.rglob("*") if path.is_file() and ".snakemake" not in path.parts
    )
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def stages_run(out, action):
    """The stages of the jobs whose logs `action` writes."""

    def logs():
        return {(path, path.stat().st_mtime_ns) for path in out.glob("logs/*/*.log")}

    before = logs()
    action()
    return {path.parent.name for path, _ in logs() - before}
