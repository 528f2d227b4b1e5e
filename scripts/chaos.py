"""This script checks that a *study*, one run of fairsure's pipeline, recovers from failures.

It kills a small study at random moments, makes a write fail, and truncates a cached file. Every
rerun must end with the metrics of an undisturbed run, or with an error that names the damaged file.
A study is made of *jobs*, each a process that caches its results in `out/cache/<step>/<job>/`.
"""

import argparse
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

# These settings keep the study short. `stand_in` marks the data as generated, and "imbalanced"
# evaluates on the held-out rows as they are. The arguments name three debiasing methods (none,
# adversarial training and iterative nullspace projection) and two uncertainty scores.
SETTINGS = """
stand_in: true
eval_splits: [imbalanced]
bootstrap: 0
extra_metrics: false
training: {max_epochs: 8, batch_size: 32}
method_options: {inlp: {rounds: 3}}
"""
ARGUMENTS = (
    "run rows.csv --features x,y --methods standard,adv,inlp --scores sr,md --seeds 1 "
    "--config=settings.yaml --out=out"
)


class Study:
    """A small study of generated rows, which can be started again and again in one folder."""

    def __init__(self, folder: Path) -> None:
        """Write the settings, and rows whose class and demographic group agree 80% of the time."""
        self.folder = folder
        self.out_folder = folder / "out"
        rng = np.random.default_rng(0)
        labels = rng.integers(2, size=1500)
        groups = labels ^ (rng.random(1500) < 0.2)
        columns = {
            "x": rng.normal(2 * labels),
            "y": rng.normal(2 * groups),
            "label": labels,
            "group": groups,
        }
        folder.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(columns).to_csv(folder / "rows.csv", index=False)
        (folder / "settings.yaml").write_text(SETTINGS)

    def start(self, max_file_bytes: int = resource.RLIM_INFINITY) -> subprocess.Popen:
        """Start the study in a process group of its own, with a limit on the size of its files."""
        with (self.folder / "log").open("w") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "fairsure", *ARGUMENTS.split()],
                cwd=self.folder,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=lambda: resource.setrlimit(
                    resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)
                ),
            )

    def read_log(self) -> str:
        """Return all that the latest run printed."""
        return (self.folder / "log").read_text()

    def run_to_end(self) -> pd.DataFrame:
        """Run or resume the study, and return its metrics. Exit this script if the study fails."""
        if self.start().wait() != 0:
            sys.exit(f"The run failed:\n{self.read_log()}")
        return pd.read_parquet(self.out_folder / "metrics.parquet")

    def delete_outputs(self) -> None:
        """Delete the results and the cache, so that the next run starts from nothing."""
        shutil.rmtree(self.out_folder, ignore_errors=True)


def check_rerun(study: Study, clean_metrics: pd.DataFrame, failure: str) -> None:
    """Rerun the study after the named failure, and require exactly an undisturbed run's metrics."""
    pd.testing.assert_frame_equal(study.run_to_end(), clean_metrics, check_exact=True)
    resume_note = ", resuming a training job" if "resuming after" in study.read_log() else ""
    print(f"{failure}: the rerun gave the clean metrics{resume_note}", flush=True)


def kill_after(study: Study, seconds: float, spare_jobs: bool) -> bool:
    """Start the study from nothing, and kill it after this time. Return False if it ended first.

    With `spare_jobs` only the main process is killed, so its running jobs overlap with the rerun.
    """
    study.delete_outputs()
    process = study.start()
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        kill = os.kill if spare_jobs else os.killpg
        kill(process.pid, signal.SIGKILL)
        process.wait()
        return True
    return False


def fail_a_write(study: Study) -> None:
    """Run the study with too low a limit on file size, and require an error that says so."""
    study.delete_outputs()
    exit_status = study.start(max_file_bytes=600_000).wait()
    if exit_status == 0 or "could not be written" not in study.read_log():
        sys.exit(f"The size limit gave no clear error:\n{study.read_log()}")


def truncate_a_file(study: Study, rng: random.Random) -> None:
    """Halve a finished study's file of predictions, and require a rerun to name it in an error.

    Then delete the folder of the job that wrote the file, as the error advises.
    """
    damaged_file = rng.choice(sorted(study.out_folder.glob("cache/predict/*/*/test.parquet")))
    os.truncate(damaged_file, damaged_file.stat().st_size // 2)
    # Delete the results of the steps that follow prediction, so that the rerun must read the file.
    for later_step in ("score", "recommend", "collect"):
        shutil.rmtree(study.out_folder / "cache" / later_step)
    (study.out_folder / "metrics.parquet").unlink()
    exit_status = study.start().wait()
    if exit_status == 0 or str(damaged_file.relative_to(study.out_folder)) not in study.read_log():
        sys.exit(f"The truncated file was not named:\n{study.read_log()}")
    shutil.rmtree(damaged_file.parents[1])


def main(folder: Path, kills: int, seed: int) -> None:
    """Run the study once undisturbed, then cause each failure and check the rerun after it."""
    study = Study(folder)
    rng = random.Random(seed)
    study.delete_outputs()
    start = time.monotonic()
    clean_metrics = study.run_to_end()
    clean_seconds = time.monotonic() - start

    kills_done = 0
    while kills_done < kills:
        seconds = rng.uniform(0, clean_seconds)
        if kill_after(study, seconds, spare_jobs=kills_done % 2 == 1):
            kills_done += 1
            check_rerun(study, clean_metrics, f"kill {kills_done} after {seconds:.1f} s")

    fail_a_write(study)
    check_rerun(study, clean_metrics, "a failed write")

    truncate_a_file(study, rng)
    check_rerun(
        study, clean_metrics, "a truncated file was named, and its folder deleted as advised"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description="Kill a small study at random moments, fail a write, truncate a file, and "
        "check each rerun. Every rerun must end with the metrics of a clean run, or with an error "
        "that names the damaged file."
    )
    parser.add_argument("folder", type=Path, help="a scratch folder; its out/ is deleted")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
