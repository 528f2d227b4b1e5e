"""This module runs one job of a study, so that its outputs appear whole or not at all.

A *study* is one run of the fairsure pipeline. A *stage* is a function that does one type of work in
it, such as training, and a *job* is one call of a stage. The *plan* is a file that describes all
the jobs. It is written when the study starts, so a later edit of the config cannot reach them.

A job writes into a temporary folder. For most jobs that is then renamed into the study's cache,
under a name that ends in the job's *key*, a hash of its settings, code and inputs. A job that lists
`published` files makes outputs for the user, such as the report, which are copied to fixed names.

A stage is given a `Task`: the job with its folders, in which the stage also gathers its warnings. A
cached job's folder has a `JobRecord` in `record.json`, which `record_of` reads. That holds the
job's settings and its *lineage*: a `JobSummary`, with times, versions and warnings, of this job and
of each that it depends on. A *card* is a GPU.
"""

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
from fairsure.gpu.cards import reserve_card
from fairsure.learners.base import Learner
from fairsure.records import to_json
from fairsure.results.lineage import JobRecord, JobSummary, record_of
from fairsure.store.files import checksum, digest, write_json
from fairsure.store.locks import locked
from fairsure.store.ownership import OutputFolder
from fairsure.study.plan.edits import edited_modules
from fairsure.study.plan.job import Job, Plan
from fairsure.study.plan.settings import RUNS_FOLDER
from fairsure.study.stages import import_stage
from fairsure.study.stages.links import link_main_file, link_run
from fairsure.study.stages.spares import keep_spare, restore_spare
from fairsure.study.stages.start import prune, start
from fairsure.study.stages.task import Task
from fairsure.uncertainty.base import Score

log = logging.getLogger(__name__)
# These tidy the study's folder: "start" removes outdated outputs, and "prune" removes cached jobs
# that the plan no longer has. They are started as jobs are, but are not in the plan.
HOUSEKEEPING_STEPS = {"start": start, "prune": prune}
# A job records the version of each of these that it has imported.
RECORDED_LIBRARIES = (
    "numpy",
    "pandas",
    "pyarrow",
    "scipy",
    "torch",
    "transformers",
    "concept_erasure",
    "lightgbm",
)
LOCK_SECONDS = 600  # how long to wait for an earlier process that is running the same job
RETRY_PAUSE_SECONDS = (5, 30)  # before each new attempt at a job that ran out of memory
_installed_version = cache(metadata.version)


def main(plan_file: Path, job_id: str, gpu: bool, pick_card: bool, grouped: bool) -> None:
    """Run one job or housekeeping step as this process's work, with the options of `run_job`.

    A `job_id` in the folder `runs/` asks for the links that belong there.
    An error that the user can mend ends the process with its message, and no traceback.
    """
    id_without_key = re.sub(r"-[0-9a-f]{12}$", "", job_id)
    logging.basicConfig(format=f"{id_without_key}: %(message)s")
    logging.getLogger("fairsure").setLevel(logging.INFO)
    try:
        study_folder = plan_file.parents[2]  # the plan is in cache/plans/
        if job_id in HOUSEKEEPING_STEPS:
            HOUSEKEEPING_STEPS[job_id](Plan.load(plan_file), study_folder)
        elif job_id.startswith(f"{RUNS_FOLDER}/"):
            (run,) = [run for run in Plan.load(plan_file).publishing.runs if run.path == job_id]
            link_run(run, study_folder)
        else:
            plan = Plan.load(plan_file, only=job_id)  # skips the other jobs, to save time
            run_job(plan, plan.jobs[job_id], study_folder, gpu, pick_card, grouped)
            log.info("done")
    except FairsureError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: a file of {job_id} could not be written or read: {error}")


def run_job(
    plan: Plan,
    job: Job,
    root: Path,
    gpu: bool = False,
    pick_card: bool = False,
    grouped: bool = False,
) -> None:
    """Run a job in the study's folder `root`, unless its results are in the cache already.

    With `gpu` the job may use a GPU. With `pick_card` it first waits for one of this machine's GPUs
    to be free, and reserves it. On a cluster there is no need, since the scheduler assigns one. A
    job that is `grouped` with others on a cluster keeps a spare of its results, since Snakemake
    deletes them if a later one of those jobs fails.
    """
    # This imports any of the user's own Python files that the job needs, and says whether the code
    # is still the version that the plan recorded.
    code_is_as_planned = job.code.load()
    if not code_is_as_planned:
        raise FairsureError(f"The code of {job.id} changed after the run began. Run it again.")
    temporary_folder = root / "cache/scratch" / job.id
    locks_folder = root / "cache/locks"
    busy_message = (
        f"A job of an earlier run is still at work on {job.id}. Run again when it has ended."
    )
    with ExitStack() as stack:
        # The job holds its own lock file. If that is not free in time, `busy_message` is raised.
        stack.enter_context(locked([locks_folder / job.id], LOCK_SECONDS, busy_message))
        if not job.published and job.is_cached(root):
            return
        stack.callback(shutil.rmtree, temporary_folder, ignore_errors=True)
        shutil.rmtree(temporary_folder, ignore_errors=True)
        if restore_spare(job, temporary_folder, root):
            log.info("finished in an earlier attempt")
        else:
            if pick_card:
                stack.enter_context(reserve_card(locks_folder))
            _run_with_retries(plan, job, root, temporary_folder, gpu)
            if grouped:
                keep_spare(job, temporary_folder, root)
        if not job.published:
            _move_folder(temporary_folder, root / job.folder)
        # The saved state of unfinished training is no longer needed.
        shutil.rmtree(root / "cache/checkpoints" / job.id, ignore_errors=True)


def _run_with_retries(
    plan: Plan, job: Job, study_folder: Path, temporary_folder: Path, gpu: bool
) -> None:
    """Run a job. If it runs out of memory, wait and try again, since other jobs may free some."""
    for pause_seconds in (*RETRY_PAUSE_SECONDS, None):
        task: Task = Task(
            job=job,
            study_folder=study_folder,
            output_folder=temporary_folder,
            gpu=gpu,
            has_generated_data=plan.stand_in,  # true if synthetic data stands in for real data
        )
        try:
            _run_once(task)
            return
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if pause_seconds is None:
                n_attempts = len(RETRY_PAUSE_SECONDS) + 1
                raise FairsureError(
                    f"{job.id} ran out of memory {n_attempts} times, and nothing was cached. "
                    f"Free some, or lower training.batch_size, and run again. ({error})"
                ) from error
        log.warning("out of memory; trying again in %d s", pause_seconds)
        gc.collect()
        time.sleep(pause_seconds)


def warm_up() -> None:
    """Do in advance the imports and hashing that every job would repeat.

    A server process calls this once, and then forks a child to run each job.
    """
    # Listing the debiasing methods, uncertainty scores and types of classifier imports them all.
    Method.known()
    Score.known()
    Learner.known()
    _hash_source_files()
    edited_modules()
    _loaded_versions()


@cache
def _hash_source_files() -> str:
    """Hash all of fairsure's own Python files, as a record of exactly which code ran."""
    # PACKAGE is the folder of those files, and `digest` gives one short hash of their SHA-256s.
    return digest([checksum(path) for path in sorted(PACKAGE.rglob("*.py"))])


def _loaded_versions() -> dict[str, str]:
    """Return the versions of fairsure, of Python, and of the main libraries imported so far."""
    imported = [name for name in RECORDED_LIBRARIES if name in sys.modules]
    library_versions = {name: _installed_version(name) for name in imported}
    return {"fairsure": __version__, "python": platform.python_version(), **library_versions}


def _run_once(task: Task) -> None:
    """Call the job's stage with an empty temporary folder, and publish or record its outputs."""
    job, temporary_folder = task.job, task.output_folder
    shutil.rmtree(temporary_folder, ignore_errors=True)
    temporary_folder.mkdir(parents=True)
    task.provenance.code = _hash_source_files()  # `provenance` records how the job ran
    start_time = time.monotonic()
    returned_value = import_stage(job.stage)(task)
    if job.published:
        _publish_files(task)
        return
    link_main_file(task)  # This gives its main file a name that its rule can declare.
    record = _build_record(task, time.monotonic() - start_time)
    # Later jobs read what the stage returned from the same file.
    write_json(temporary_folder / "record.json", (to_json(returned_value) or {}) | to_json(record))


def _publish_files(task: Task) -> None:
    """Copy a job's published files to the study's folder, never over a file of the user's.

    A stage that publishes a whole folder, such as the saved model, has put that in place itself.
    """
    paths = {name: task.output_folder / name for name in task.job.published}
    files = {name: path for name, path in paths.items() if path.is_file()}
    if files:
        # `put` also records that the job with this key wrote them.
        OutputFolder(task.study_folder).put(files, task.job.key)


def _move_folder(source: Path, target: Path) -> None:
    """Rename a finished folder to its place in the cache, replacing any folder that is there."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_dir():
        # It is moved away first, so that a kill cannot leave half a folder that looks finished.
        discarded = target.replace(source.with_name(f"{source.name}.old{os.getpid()}"))
        shutil.rmtree(discarded)
    source.replace(target)


def _build_record(task: Task, seconds: float) -> JobRecord:
    """Describe a finished job, with its lineage: a summary of it and of each job it depends on."""
    job = task.job
    lineage = _merge_input_lineages(task)
    lineage[job.id] = JobSummary(
        **job.tags.as_dict(),  # labels such as the debiasing method and the seed
        **vars(task.provenance),  # what the stage said about its run, such as the device
        stage=job.stage,
        seconds=round(seconds, 2),
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        versions=_loaded_versions(),
        notes=task.notes,  # warnings for the report
    )
    return JobRecord(
        job=job.id,
        tags=job.tags,
        settings=to_json(job.settings),
        frames=task.result_table_names,  # the data frames of results that it wrote
        generated_data=task.has_generated_data,  # whether the data is synthetic
        lineage=lineage,
    )


def _merge_input_lineages(task: Task) -> dict[str, JobSummary]:
    """Gather a summary of every job that this one depends on, directly or not, by job id.

    Two inputs may descend from separate runs of the same job, if that was deleted and run again. If
    those runs read other files or downloaded other revisions of a model, that is an error.
    """
    # A role is the name under which the stage asks for some inputs, such as "train".
    input_folders = [folder for role in task.job.inputs for folder in task.input_folders(role)]
    lineage: dict[str, JobSummary] = {}
    for folder in input_folders:
        for job_id, summary in record_of(folder).lineage.items():
            first = lineage.setdefault(job_id, summary)
            if (first.revisions, first.checksums) != (summary.revisions, summary.checksums):
                raise FairsureError(
                    f"{job_id} gave other files the second time it ran, and {task.job.id} would "
                    "mix the two. Pin model.revision or checksums, or delete the study's cache."
                )
    return lineage
