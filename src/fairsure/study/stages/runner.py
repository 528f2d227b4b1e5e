"""Running one job of a frozen plan, so that its outputs appear whole or not at all."""

import gc
import logging
import os
import platform
import re
import shutil
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path

from fairsure import __version__
from fairsure.common.errors import FairsureError, is_out_of_memory
from fairsure.common.paths import PACKAGE
from fairsure.debiasing.base import Method
from fairsure.gpu.cards import own_card
from fairsure.learners.base import Learner
from fairsure.records import to_json
from fairsure.results.lineage import JobRecord, JobSummary, record_of
from fairsure.store.files import checksum, digest, write_json
from fairsure.store.locks import locked
from fairsure.store.ownership import OutputFolder
from fairsure.study.plan.job import Job, Plan
from fairsure.study.stages import function_of
from fairsure.study.stages.start import prune, start
from fairsure.study.stages.task import Task
from fairsure.uncertainty.base import Score

log = logging.getLogger(__name__)
CHORES = {"start": start, "prune": prune}
PACKAGES = (
    "numpy",
    "pandas",
    "pyarrow",
    "scipy",
    "torch",
    "transformers",
    "concept_erasure",
    "lightgbm",
)
LOCK_SECONDS = 600
PAUSES = (5, 30)  # seconds before each new try of a job that ran out of memory
_version = cache(metadata.version)


def main(plan_file: Path, job_id: str, gpu: bool, pick_card: bool) -> None:
    """An expected error ends the process with its message and no traceback."""
    name = re.sub(r"-[0-9a-f]{12}$", "", job_id)
    logging.basicConfig(format=f"{name}: %(message)s")
    logging.getLogger("fairsure").setLevel(logging.INFO)
    try:
        root = plan_file.parents[2]
        if job_id in CHORES:
            CHORES[job_id](Plan.load(plan_file), root)
        else:
            plan = Plan.load(plan_file, only=job_id)
            run_job(plan, plan.jobs[job_id], root, gpu, pick_card)
            log.info("done")
    except FairsureError as fault:
        sys.exit(f"Error: {fault}")
    except OSError as fault:
        sys.exit(f"Error: a file of {job_id} could not be written or read: {fault}")


def run_job(plan: Plan, job: Job, root: Path, gpu: bool = False, pick_card: bool = False) -> None:
    if not job.code.load():
        raise FairsureError(f"The code of {job.id} changed after the run began. Run it again.")
    scratch, locks = root / "cache/scratch" / job.id, root / "cache/locks"
    with ExitStack() as stack:
        busy = f"A job of an earlier run is still at work on {job.id}. Run again when it has ended."
        stack.enter_context(locked([locks / job.id], LOCK_SECONDS, busy))
        if not job.published and job.is_cached(root):
            return
        if pick_card:  # on a cluster the scheduler has picked it
            stack.enter_context(own_card(locks))
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        for pause in (*PAUSES, None):
            try:
                _attempt(Task(job, root, scratch, gpu, plan.stand_in))
                break
            except Exception as fault:
                if not is_out_of_memory(fault):
                    raise
                if pause is None:
                    raise FairsureError(
                        f"{job.id} ran out of memory {len(PAUSES) + 1} times, and nothing was "
                        f"cached. Free some, or lower training.batch_size, and run again. ({fault})"
                    ) from fault
            log.warning("out of memory; trying again in %d s", pause)
            gc.collect()
            time.sleep(pause)
        shutil.rmtree(root / "cache/checkpoints" / job.id, ignore_errors=True)


def warm_up() -> None:
    """Do once, before a server forks, what each of its jobs would repeat."""
    Method.known()
    Score.known()
    Learner.known()
    _source_digest()
    _versions()


@cache
def _source_digest() -> str:
    return digest([checksum(path) for path in sorted(PACKAGE.rglob("*.py"))])


def _versions() -> dict[str, str]:
    loaded = {name: _version(name) for name in PACKAGES if name in sys.modules}
    return {"fairsure": __version__, "python": platform.python_version(), **loaded}


def _attempt(task: Task) -> None:
    job, scratch = task.job, task.folder
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    task.provenance.code = _source_digest()
    started = time.monotonic()
    facts = function_of(job.stage)(task)
    if not job.published:
        record = _record(task, time.monotonic() - started)
        write_json(scratch / "record.json", (to_json(facts) or {}) | to_json(record))
        _put(scratch, task.root / job.folder)
    elif files := {name: scratch / name for name in job.published if (scratch / name).is_file()}:
        OutputFolder(task.root).put(files, job.key)


def _put(made: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    if place.is_dir():
        # Renamed first, so that a kill cannot leave half a folder that looks finished.
        shutil.rmtree(place.replace(made.with_name(f"{made.name}.old{os.getpid()}")))
    made.replace(place)


def _record(task: Task, seconds: float) -> JobRecord:
    job, lineage = task.job, _lineage(task)
    lineage[job.id] = JobSummary(
        **job.tags.as_dict(),
        **vars(task.provenance),
        stage=job.stage,
        seconds=round(seconds, 2),
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        versions=_versions(),
        notes=task.notes,
    )
    return JobRecord(job.id, job.tags, to_json(job.settings), task.frames, task.stand_in, lineage)


def _lineage(task: Task) -> dict[str, JobSummary]:
    """A summary of every job behind this one."""
    lineage: dict[str, JobSummary] = {}
    for folder in (folder for role in task.job.inputs for folder in task.inputs(role)):
        for name, summary in record_of(folder).lineage.items():
            first = lineage.setdefault(name, summary)
            if (first.revisions, first.checksums) != (summary.revisions, summary.checksums):
                raise FairsureError(
                    f"{name} gave other files the second time it ran, and {task.job.id} would mix "
                    "the two. Pin model.revision or checksums, or delete the study's cache."
                )
    return lineage
