"""This benchmark times whole *studies*, which are runs of fairsure's pipeline, on a file of texts.

A study trains a classifier for each debiasing *method* and seed. METHODS names the default ones,
and "standard" is no debiasing. By default a frozen encoder turns the texts into features, which are
cached for later studies, and a multilayer perceptron (MLP) is trained on those. A *clone* is a copy
of this repository at another commit. `time_command` runs a command and returns its seconds. A *job*
is one step of the pipeline.
"""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from benchmarks.measuring import time_command
from fairsure.study.config.schema import METHODS

# These options train the MLP and no other type of classifier, on at most 128 tokens of each text,
# so that any two commits do the same work.
MLP_ONLY_OPTIONS = ["--max-tokens", "128", "--learners", "none"]
ONE_MODEL_OPTIONS = ["--methods", "standard", "--seeds", "1"]  # no debiasing, and one seed
FINE_TUNING_OPTIONS = [
    *("--model", "google/bert_uncased_L-2_H-128_A-2", "--fine-tune"),
    *("--max-tokens", "128"),
]


@dataclass(frozen=True)
class StudyCost:
    """A study's wall-clock time, and the size of its output folder."""

    seconds: float
    disk_mb: float


def _run_study(
    file: Path, out_folder: Path, *options: str | Path, other_source: Path | None = None
) -> StudyCost:
    """Run a study of the texts in `file`, and print and return its time and disk use.

    `other_source` is the `src` folder of another commit to run instead. Its studies have a feature
    cache of their own, beside that of this commit's studies. FAIRSURE_CACHE tells fairsure where
    that folder is.
    """
    feature_cache = out_folder.parent / f"features-{other_source is None}"
    env = os.environ | {"FAIRSURE_CACHE": str(feature_cache)}
    if other_source:
        env["PYTHONPATH"] = str(other_source)
    command = [sys.executable, "-m", "fairsure", "run", file, "--out", out_folder, *options]
    seconds = time_command(command, env)
    disk_mb = sum(path.stat().st_size for path in out_folder.rglob("*") if path.is_file()) / 1e6
    print(f"{out_folder.name}: {seconds:.0f} s, {disk_mb:.0f} MB written", flush=True)
    return StudyCost(seconds=seconds, disk_mb=disk_mb)


def time_feature_cache(file: Path, folder: Path) -> StudyCost:
    """Run a study twice, print what the cached features save, and return the second run's cost."""
    first = _run_study(file, folder / "first", *MLP_ONLY_OPTIONS)
    second = _run_study(file, folder / "second", *MLP_ONLY_OPTIONS)
    first_metrics = pd.read_parquet(folder / "first/metrics.parquet")
    second_metrics = pd.read_parquet(folder / "second/metrics.parquet")
    agreement = "the same" if first_metrics.equals(second_metrics) else "OTHER"
    fraction = second.seconds / first.seconds
    print(f"The second study takes {fraction:.0%} of the first's time, with {agreement} numbers")
    return second


def compare_with_clone(file: Path, folder: Path, clone: Path, current: StudyCost) -> None:
    """Print how `current`, this commit's cost with cached features, compares with a clone's."""
    source = clone.resolve() / "src"
    # Learners are further types of classifier. A commit without their package has only the MLP,
    # and no option --learners.
    options = MLP_ONLY_OPTIONS if (source / "fairsure/learners").is_dir() else []
    # This small study fills the clone's feature cache, so that the next one is comparable.
    _run_study(file, folder / "encoding", *options, *ONE_MODEL_OPTIONS, other_source=source)
    earlier = _run_study(file, folder / "before", *options, other_source=source)
    time_ratio = current.seconds / earlier.seconds
    disk_ratio = current.disk_mb / earlier.disk_mb
    print(
        f"The second takes {time_ratio:.0%} of the time and {disk_ratio:.0%} of the disk of {clone}"
    )


def time_skews(file: Path, folder: Path) -> None:
    """Print how much longer a study takes with three skews than with one.

    A *skew* resamples the training rows, so that this fraction of each class comes from the
    demographic group that is most over-represented in it. All the skews of a study get the same
    number of training rows, the most that every one of them allows. That limit normally comes from
    0.5, which both studies include, so they train on equally many. Neither uses the feature cache.
    """
    options = [*MLP_ONLY_OPTIONS, "--no-cache", "--skews"]
    one = _run_study(file, folder / "skews-0.5", *options, "0.5")
    three = _run_study(file, folder / "skews-0.5,0.7,0.9", *options, "0.5,0.7,0.9")
    print(f"Three skews take {three.seconds / one.seconds:.2f} times as long as one")


def time_dry_runs(file: Path, folder: Path) -> None:
    """Print how long `fairsure run` and Snakemake each take to list a large study's jobs.

    `fairsure snakemake` runs Snakemake on fairsure's workflow, and passes its options on.
    """
    settings = {
        "data": {"file": str(file.resolve())},
        # A skew resamples the training rows, so that this fraction of each class is from one group.
        "skews": [0.5, 0.6, 0.7, 0.8, 0.9],
        # These are the nine default methods, then "just train twice", and automatic and deep
        # feature reweighting.
        "methods": [*METHODS, "jtt", "afr", "dfr"],
        "seeds": [1, 2, 3, 4, 5],
    }
    config = folder / "sweep.yaml"
    config.write_text(json.dumps(settings))
    options_by_subcommand = {
        "run": ["--config", config, "--out", folder / "dry"],
        "snakemake": ["--cores", "1", "--directory", folder, "--configfile", config],
    }
    for name, options in options_by_subcommand.items():
        command = [sys.executable, "-m", "fairsure", name, "--dry-run", *options]
        seconds = time_command(command, os.environ)
        print(f"5 skews × 12 methods × 5 seeds: `fairsure {name} --dry-run` takes {seconds:.1f} s")


def time_fine_tuning(file: Path, folder: Path) -> None:
    """Fine-tune a two-layer BERT for four epochs, and print its times to train and to predict."""
    config = folder / "tuned.yaml"
    config.write_text("training: {max_epochs: 4}")
    # The only uncertainty score is softmax response ("sr"), which needs no extra forward passes.
    options = [*FINE_TUNING_OPTIONS, *ONE_MODEL_OPTIONS, "--scores", "sr", "--config", config]
    _run_study(file, folder / "tuned", *options)
    # This file records each job's time and its stage, the step of the pipeline that it belongs to.
    provenance = json.loads((folder / "tuned/provenance.json").read_text())
    seconds_by_stage = pd.DataFrame(provenance["jobs"].values()).groupby("stage")["seconds"].sum()
    train_seconds, predict_seconds = seconds_by_stage[["train", "predict"]]
    print(
        f"Prediction takes {predict_seconds:.0f} s, {predict_seconds / train_seconds:.0%} of "
        f"training's {train_seconds:.0f} s"
    )


def main(file: Path, before: Path | None) -> None:
    """Run all the timings in a temporary folder. `before` is a clone at another commit."""
    with tempfile.TemporaryDirectory() as folder_name:
        folder = Path(folder_name)
        cached_study_cost = time_feature_cache(file, folder)
        if before:
            compare_with_clone(file, folder, before, cached_study_cost)
        time_skews(file, folder)
        time_dry_runs(file, folder)
        time_fine_tuning(file, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description="Whole studies of a file of texts, in turns: "
        "python -m benchmarks.studies FILE [--before CLONE]"
    )
    parser.add_argument("file", type=Path, help="with the columns text, label and group")
    parser.add_argument("--before", type=Path, help="a clone at another commit, to time beside")
    main(**vars(parser.parse_args()))
