"""This module keeps a spare of a finished job's results, for as long as its group is unfinished.

On a cluster, a model's training, prediction and sampling are one Snakemake *group*, which is
submitted as one job. If any of them fails or runs out of time, Snakemake deletes the outputs of all
of them, and runs them all again. A *spare* is a copy of a job's cache folder, made of hard links
where the file system has those. With it, hours of finished training are put back in a moment.

A `Job` is one step of a study's `Plan`, and `root` is the study's folder.
"""

import shutil
from pathlib import Path

from fairsure.study.plan.job import Job, Plan

SPARES_FOLDER = "cache/spares"


def keep_spare(job: Job, finished_folder: Path, root: Path) -> None:
    """Keep a spare of the folder that a job has written. It appears whole or not at all."""
    spare = root / SPARES_FOLDER / job.id
    unfinished = spare.with_name(f"{spare.name}.partial")
    for folder in (spare, unfinished):
        shutil.rmtree(folder, ignore_errors=True)
    _copy_with_links(finished_folder, unfinished)
    unfinished.replace(spare)


def restore_spare(job: Job, target: Path, root: Path) -> bool:
    """Copy a job's spare to the new folder `target`, and return whether it had one."""
    spare = root / SPARES_FOLDER / job.id
    if not (spare / "record.json").exists():
        return False
    _copy_with_links(spare, target)
    return True


def discard_spares(plan: Plan, root: Path) -> None:
    """Delete the spares of all jobs but those of the plan that Snakemake has deleted.

    Call this only while no job is running. A job that is then forced to run again really does.
    """
    needed = {root / SPARES_FOLDER / job.id for job in plan.unfinished()}
    for spare in set(root.glob(f"{SPARES_FOLDER}/*/*")) - needed:
        (spare / "record.json").unlink(missing_ok=True)  # Half a spare then never counts as one.
        shutil.rmtree(spare)


def _copy_with_links(source: Path, target: Path) -> None:
    """Copy a folder, with hard links in place of its files if the file system allows."""

    def link_or_copy(file: str, copy: str) -> None:
        """Make a hard link to a file, or else a copy of it."""
        try:
            Path(copy).hardlink_to(file)
        except OSError:
            shutil.copy2(file, copy)

    shutil.copytree(source, target, symlinks=True, copy_function=link_or_copy)
