"""Running one job of a frozen plan, so that its outputs appear whole or not at all."""

import importlib
import logging
import os
import platform
import re
import shutil
import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from filelock import FileLock

from fairsure import __version__
from fairsure.errors import FairsureError
from fairsure.gpus import own_card
from fairsure.plan.code import code_digest
from fairsure.plan.job import Job, Plan
from fairsure.registry import load_plugin
from fairsure.stages.start import prune, start
from fairsure.stages.task import Task, record_of
from fairsure.storage import Json, write_json

log = logging.getLogger(__name__)
CHORES = {"start": start, "prune": prune}
PACKAGES = ("numpy", "pandas", "pyarrow", "scipy", "torch", "transformers", "concept_erasure")


def main(plan_file: Path, job_id: str, gpu: bool, pick_card: bool) -> None:
    """An expected error ends the process with its message and no traceback."""
    name = re.sub(r"-[0-9a-f]{12}$", "", job_id)
    logging.basicConfig(format=f"{name}: %(message)s")
    logging.getLogger("fairsure").setLevel(logging.INFO)
    try:
        plan = Plan.load(plan_file)
        root = plan_file.parents[2]
        jobs = [job for job in plan.jobs.values() if job.stage != "partial"]
        if job_id in CHORES:
            CHORES[job_id](plan, root)
        else:
            run_job(plan, plan.jobs[job_id], root, gpu, pick_card)
            done = sum((root / job.outputs[0]).exists() for job in jobs)
            log.info("done (%d of %d)", done, len(jobs))
    except FairsureError as fault:
        sys.exit(f"Error: {fault}")
    except OSError as fault:
        sys.exit(f"Error: a file of {job_id} could not be written or read: {fault}")


def run_job(plan: Plan, job: Job, root: Path, gpu: bool = False, pick_card: bool = False) -> None:
    if code_digest(job.code) != job.code_digest:
        raise FairsureError(f"The code of {job.id} changed after the run began. Run it again.")
    for path in job.code:
        if path.endswith(".py") and job.stage != "fairlib":
            load_plugin(Path(path))
    scratch = root / "cache" / "scratch" / job.id
    with ExitStack() as stack:
        # A job of a killed run may still be alive and at this same work.
        stack.enter_context(FileLock(root / "cache" / "locks" / job.id))
        if not job.published and (root / job.outputs[0] / "record.json").exists():
            return
        if pick_card:  # on a cluster the scheduler has picked it
            stack.enter_context(own_card(root / "cache" / "locks"))
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        task = Task(job, root, scratch, gpu, plan.about["config"]["stand_in"])
        started = time.monotonic()
        facts = importlib.import_module(f"fairsure.stages.{job.stage}").run(task) or {}
        if job.published:
            for path in job.published:
                _put(scratch / path, root / path)
        else:
            write_json(scratch / "record.json", _record(task, facts, time.monotonic() - started))
            _put(scratch, root / job.outputs[0])
        shutil.rmtree(root / "cache" / "checkpoints" / job.id, ignore_errors=True)


def _put(made: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    if place.is_dir():
        # Renamed first, so that a kill cannot leave half a folder that looks finished.
        shutil.rmtree(place.replace(made.with_name(f"{made.name}.old{os.getpid()}")))
    made.replace(place)


def _record(task: Task, facts: Json, seconds: float) -> Json:
    """The stage's facts, and the lineage: a summary of this job and of every job behind it."""
    job = task.job
    lineage: Json = {}
    for role in job.inputs:
        for folder in task.inputs(role):
            for name, summary in record_of(folder)["lineage"].items():
                first = lineage[name] = lineage.get(name) or summary
                if any(first.get(key) != summary.get(key) for key in ("revisions", "checksums")):
                    raise FairsureError(
                        f"{name} gave other files the second time it ran, and {job.id} would mix "
                        "the two. Pin model.revision or checksums, or delete the study's cache."
                    )
    versions = {name: metadata.version(name) for name in PACKAGES if name in sys.modules}
    lineage[job.id] = {
        "stage": job.stage,
        **job.tags,
        "seconds": round(seconds, 2),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "device": "cpu",
        "code": job.code_digest,
        "versions": {"fairsure": __version__, "python": platform.python_version(), **versions},
        "notes": task.notes,
        **task.provenance,
    }
    own = {"job": job.id, "tags": job.tags, "settings": job.settings, "frames": task.frames}
    return facts | own | {"generated_data": task.stand_in, "lineage": lineage}
