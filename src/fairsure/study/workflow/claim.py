"""Takes over a results folder for one run of the pipeline, without harming the user's files.

Everything that can refuse the run is checked before the first write. A *plan* lists the jobs of a
*study*, which is all that one config runs, and `plan.folder` is the results folder. A job's *stage*
is its type. `plan.published` has the files with fixed names that jobs write for the user. A
*partial report* covers only the jobs that have finished so far. A *plug-in* is a user's Python
file.

`OutputFolder` keeps a record of which files in a folder fairsure wrote, and its `check` raises an
error if writing some paths would destroy any other file, or an input. A folder *holds* a study once
any release has run one in it. `Prepare` is the settings of a job that reads data files.
"""

import atexit
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from fairsure.store.locks import locked
from fairsure.store.migrations import holds_a_study, upgrade
from fairsure.store.ownership import OutputFolder
from fairsure.study.config.defaults import load_origin
from fairsure.study.plan.code import REVISIONS
from fairsure.study.plan.job import Plan
from fairsure.study.plan.settings import Prepare
from fairsure.study.stages.links import refuse_files_in_the_way
from fairsure.study.stages.spares import discard_spares

# These are the files of a saved model that are checked for in its folder. They hold its
# description, network, uncertainty score, out-of-distribution check and predictor of groups.
MODEL_FILES = (
    "model.json",
    "network.safetensors",
    "score.safetensors",
    "gate.safetensors",
    "groups.safetensors",
)
# `REVISIONS` has a key for each stage, and each stage has a subfolder in `cache/` and in `logs/`.
# Other subfolders hold such things as the results of GPU tests ("cards").
CACHE_SUBFOLDERS = (
    *REVISIONS,
    "cards",
    "checkpoints",
    "code",
    "plans",
    "scratch",
    "spares",
    "started",
)
LOG_SUBFOLDERS = (*REVISIONS, "start", "prune", "model", "runs")
# Inside these folders, fairsure and Snakemake replace files without asking.
WORKING_FOLDERS = [
    *(f"cache/{name}" for name in CACHE_SUBFOLDERS),
    *(f"logs/{name}" for name in LOG_SUBFOLDERS),
]

# Locks are held until the process ends. A folder can be claimed twice in one process, because a
# Snakefile may be read twice, so the locked folders are remembered.
_held_locks = ExitStack()
_locked_folders: set[Path] = set()
atexit.register(_held_locks.close)


def check(plan: Plan, also: Sequence[str] = (), partial: bool = False) -> None:
    """Refuse a run that would replace one of its own inputs, or a file that fairsure did not write.

    `also` names further files that the caller will write in the results folder. `partial` says that
    the run makes only a partial report. Nothing is written here.
    """
    root = Path(plan.folder)
    outputs = [*also, *_published_paths(plan, partial)]
    if not holds_a_study(root):  # any files in these folders must then be the user's
        outputs += WORKING_FOLDERS
    OutputFolder(root).check(outputs, _user_inputs(plan))
    refuse_files_in_the_way(plan.publishing.runs, root)  # of the links in `runs/`


def _published_paths(plan: Plan, partial: bool) -> list[str]:
    """Return the paths with fixed names that a partial report, or else a full run, will write.

    They are relative to the results folder. The stage "partial" writes the partial report.
    """
    paths = []
    for path, job in plan.published.items():
        if (job.stage == "partial") != partial:
            continue
        paths.append(path)
        if job.stage == "install":  # it publishes the folder of a saved model
            paths += [f"{path}/{file}" for file in MODEL_FILES]
    return paths


def _user_inputs(plan: Plan) -> list[Path]:
    """Return the user's plug-ins, and the data files that the "prepare" jobs read."""
    paths = set(map(str, plan.plugins))
    for job in plan.jobs.values():
        if isinstance(job.settings, Prepare):
            paths.update(job.settings.files.values())
    return [Path(path) for path in sorted(paths)]


def claim(plan: Plan, also: Sequence[str] = (), partial: bool = False) -> None:
    """Check the results folder, lock it against other runs, and make it ready for jobs.

    The arguments are those of `check`. A partial report only reads the cache, so it takes no lock,
    and can be made while the study is running.
    """
    root = Path(plan.folder).resolve()
    check(plan, also, partial)
    if not partial and root not in _locked_folders:
        lock_file = root / "cache" / "locks" / "study"
        wait_seconds = 0
        busy_message = f"Another run is at work in {root}. Run again when it has ended."
        # If another process holds the lock, `locked` raises an error with that message.
        _held_locks.enter_context(locked([lock_file], wait_seconds, busy_message))
        _locked_folders.add(root)
        discard_spares(plan, root)  # These are copies that an earlier run on a cluster kept.
    begin(plan)


def begin(plan: Plan) -> None:
    """Make the first writes to the results folder.

    A new study gets a record of this release's defaults, which it keeps from then on. The folder of
    an existing study is upgraded, if an earlier release stored it in another format.
    """
    root = Path(plan.folder)
    # The first release did not record which files it wrote. In a folder of that release, `adopt`
    # records them as fairsure's own, and backs them up.
    OutputFolder(root).adopt()
    if holds_a_study(root):
        upgrade(root, plan.plugins)  # it needs the plug-ins to recognise the old jobs that ran them
    else:
        # For a folder with no study, `load_origin` makes a new record of this release's defaults.
        load_origin(root).save(root)
