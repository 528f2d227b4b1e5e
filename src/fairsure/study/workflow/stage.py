"""Tells a Snakemake rule the inputs, command and resources of each of its jobs.

A *study* is all that one config runs, and its *plan* is the graph of its jobs. A *stage* is a type
of job, such as "train", and has the rule of the same name. Snakemake calls the functions here with
a job's wildcards: `out` is the study's results folder with a trailing slash, and `job` names the
job within its stage. The `Pipeline` holds the plan for each `out`.

Most jobs write into the study's cache. Those that *publish* write files with fixed names for the
user. A *repeatable* stage, such as reading or encoding the data, writes the same bytes every time.
`job.load.network` says whether a job runs a neural network, and `job.load.encoder` whether that
network includes a pretrained text encoder. A *profile* holds the user's settings for Snakemake.

A `Job` is one step of a `Plan`. `pipeline.engine` answers questions about the running Snakemake,
such as whether jobs go to a cluster. `Machine` holds the study's settings for where jobs run. A
`WildcardFunction` is a function that Snakemake calls with a job's wildcards. `rerun_if` returns an
input file that makes Snakemake run a job again if its argument is true.
"""

import shlex
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from fairsure.common.paths import PACKAGE, PIPELINE
from fairsure.gpu.cards import visible_cards
from fairsure.report.captions import caption
from fairsure.store.files import digest
from fairsure.store.ownership import OutputFolder
from fairsure.study.plan import resources
from fairsure.study.plan.job import Job, Machine, Plan
from fairsure.study.plan.keys import REPEATABLE_STAGES
from fairsure.study.plan.settings import Draw
from fairsure.study.workflow.engine import ancient
from fairsure.study.workflow.pipeline import Pipeline, WildcardFunction, rerun_if
from fairsure.study.workflow.servers import choose_server

# This is the shell command of every rule. It runs the job with its output in a log file. The user
# sees only its warnings if it succeeds, and the last lines of the log if it fails.
RUN_WITH_LOG = (
    "if {params.command} >{log:q} 2>&1; "
    "then grep -o ' Warning: .*' {log:q} | cut -c2-600 >&2 || true; "
    "else tail -n 40 {log:q} >&2; echo Log: {log:q} >&2; exit 1; fi"
)
RUN_JOB_SCRIPT = PIPELINE / "scripts" / "run_job.py"  # PIPELINE is the folder of the Snakefile


def utility_command(pipeline: Pipeline, job_id: str) -> WildcardFunction:
    """Return a function that gives the shell command for a housekeeping job with a fixed id.

    It is for rules that have no `job` wildcard, and so always run the job `job_id`. An example is
    "prune", which deletes the cached results that are no longer needed. If a rule also lacks the
    wildcard `out`, it uses `pipeline.user_folder`, the results folder for the user's config.
    """

    def command(wildcards: Any, resources: Any) -> str:
        """Return the command. Taking `resources` keeps Snakemake from tracking changes in it."""
        plan = pipeline.plan_for(wildcards.get("out", pipeline.user_folder))
        return run_job_command(pipeline, plan, job_id)

    return command


def run_job_command(
    pipeline: Pipeline, plan: Plan, *arguments: object, outside_conda: bool = False
) -> str:
    """Return the shell command that calls `run_job.py` with a saved plan and further arguments.

    That script runs one job, and `plan.file` is the JSON file in which it looks the job up. Under
    `--sdm conda` it runs in the Python of the rule's environment, which has fairsure's
    dependencies. fairsure itself is always the copy that planned the job.
    """
    python = [sys.executable]
    if pipeline.engine.deploys_software and pipeline.environment and not outside_conda:
        python = ["env", f"PYTHONPATH={_folder_with_only_fairsure()}", "python"]
    return shlex.join(map(str, [*python, RUN_JOB_SCRIPT, plan.file, *arguments]))


@cache
def _folder_with_only_fairsure() -> Path:
    """Return a folder from which this fairsure can be imported, and no other package."""
    link = Path(".snakemake", f"fairsure-{digest(str(PACKAGE))}", "fairsure").absolute()
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(PACKAGE)
    return link.parent


@dataclass(frozen=True, eq=False)
class Stage:
    """Supplies the functions that the rule for the stage called `name` uses in its directives."""

    pipeline: Pipeline
    name: str

    def _find_job(self, wildcards: Any) -> Job:
        """Return the planned job that these wildcards name, or exit if the plan has none.

        A rule with no `job` wildcard has only one job in a plan.
        """
        jobs = self.pipeline.plan_for(wildcards.out).jobs
        job_name = wildcards.get("job")
        if job_name:
            job = jobs.get(f"{self.name}/{job_name}")
        else:
            job = next((job for job in jobs.values() if job.stage == self.name), None)
        if not job:
            wanted = f"{self.name} {job_name or ''}".strip()
            sys.exit(f"Error: with these settings the study has no such output: {wanted}.")
        return job

    def input(self, role: str) -> WildcardFunction:
        """Return a Snakemake input function for what a job reads under the name `role`."""

        def list_paths(wildcards: Any) -> list[str]:
            """Return the paths to declare to Snakemake as this input of the job."""
            job = self._find_job(wildcards)
            paths = []
            for path in job.inputs.get(role, []):
                paths += self._declare_input(wildcards.out, job, path)
            return paths

        return list_paths

    def _declare_input(self, out: str, job: Job, path: str) -> list[str]:
        """Return one input path of a job as Snakemake should see it, or [] to hide it.

        Remaking the output of a repeatable stage must not retrain anything. So such an input is
        marked `ancient`, which makes Snakemake ignore its date, unless the user forces such a stage
        to run again or the job publishes. But Snakemake reruns all that follows a missing file,
        even an ancient one, so a missing one is hidden from a job that has no other reason to run.
        """
        engine = self.pipeline.engine
        full_path = out + path
        if not _is_repeatable_output(path) or job.published:
            return [full_path]
        if REPEATABLE_STAGES & engine.forced_rules:  # the rules that --forcerun names
            return [full_path]
        # The input is not hidden under any --force option (`forces_anything`), nor if Snakemake
        # only prints a graph, a summary or a report (`only_describes`).
        if Path(full_path).exists() or engine.forces_anything or engine.only_describes:
            return [ancient(full_path)]
        if not _is_finished_with_ancestors(self.pipeline.plan_for(out), job):
            return [ancient(full_path)]
        # This deletes Snakemake's record of the job's inputs. It would otherwise rerun the job
        # because that list has changed.
        engine.forget_job(out + job.folder)
        return []

    def rerun_if_model_missing(self, wildcards: Any) -> str:
        """Return an input that reruns the job that publishes a saved model, if it lacks a file.

        The model's files are not declared as outputs, so Snakemake cannot see that one is missing.
        """
        (model_folder,) = self._find_job(wildcards).published
        root = Path(wildcards.out)
        # `OutputFolder` keeps a record of the files that fairsure wrote, even if they are gone.
        # `written` lists those in one subfolder, relative to `root`. Every saved model has a
        # "model.json", which describes it.
        files_written_before = OutputFolder(root).written(model_folder)
        expected_files = [f"{model_folder}/model.json", *files_written_before]
        return rerun_if(not all((root / file).exists() for file in expected_files))

    def command(self, wildcards: Any, resources: Any) -> str:
        """Return the shell command that runs a job.

        It includes the path of the plan, which changes whenever any job does. That reruns nothing,
        because Snakemake does not track changes in a param whose function takes `resources`.
        """
        plan = self.pipeline.plan_for(wildcards.out)
        job = self._find_job(wildcards)
        # `choose_server` names a process that has already imported the libraries that the job
        # needs. A job without a GPU runs as a fork of it, and so starts quickly.
        arguments: list[object] = [job.id, choose_server(plan, job)]
        if job.load.network:
            # A cluster's Slurm scheduler grants a GPU through either of these two resources.
            has_gpu = bool(resources.get("gpu")) or "gpu" in resources.get("gres", "")
            # This is 1 if the job must itself reserve a free GPU of this machine. It is 0 on a
            # cluster, whose scheduler assigns one, and for a job that uses none.
            must_pick_gpu = resources.local_gpu
            # The last says whether the job shares its cluster job with others.
            arguments += [int(has_gpu), must_pick_gpu, int(self.pipeline.engine.on_cluster)]
        # fairlib's environment has only what its own script needs, so the job starts outside it.
        return run_job_command(
            self.pipeline, plan, *arguments, outside_conda=self.name == "fairlib"
        )

    def caption(self, wildcards: Any) -> str:
        """Return the caption of a job's one table or figure, for Snakemake's report.

        `Draw` is the settings of such a job. Each of its `views` describes one table or figure, and
        its `legend` has the titles to show. The imported `caption` words the text from those.
        """
        settings = self._find_job(wildcards).settings
        assert isinstance(settings, Draw)
        table_or_figure = settings.views[0]
        return caption(table_or_figure, settings.legend)

    def _machine(self, wildcards: Any) -> Machine:
        """Return the study's settings for the device, the threads and the caps on resources."""
        return self.pipeline.plan_for(wildcards.out).machine

    def _needs_gpu(self, wildcards: Any) -> bool:
        """Return whether a job runs a network, and a GPU is both allowed and worthwhile for it."""
        load = self._find_job(wildcards).load
        device = self._machine(wildcards).device  # "cpu", "cuda" or "auto"
        failed_its_check = self.pipeline.cpu_only  # the GPU was tested before the run began
        if not load.network or device == "cpu" or failed_its_check:
            return False
        if device == "cuda":
            return True
        # A small network with no encoder is not worth the wait for one of a cluster's GPUs.
        # `visible_cards` lists the GPUs of this machine that may be used.
        return load.encoder if self.pipeline.engine.on_cluster else bool(visible_cards())

    def gpu_resources(self) -> dict[str, WildcardFunction]:
        """Return a rule's GPU resources, as functions that give 0 or None if a job needs no GPU.

        A job asks for one GPU, unless the profile sets Slurm's resources `gpu`, `gres` or
        `gpu_model` for the rule. The resource `local_gpu` limits the running jobs to one for each
        GPU of this machine, so it is 0 on a cluster. `gpu` is a number of GPUs, and `gres` is
        Slurm's request for generic resources, as in "gpu:2". `take_gpu_request` removes these from
        the profile and returns them, with the rule's partition.
        """
        engine = self.pipeline.engine
        request = {"gpu": 1} | engine.take_gpu_request(self.name)
        partition: Any = request.pop("slurm_partition", None)
        if "gres" in request:  # a cluster that takes --gres may reject --gpus
            request = {"gres": request["gres"], "gpu": 0}
        if not request["gpu"]:
            request.pop("gpu_model", None)
        asks_for_gpu = any(request.values())
        functions = {name: self._only_if_gpu_needed(value) for name, value in request.items()}
        functions["local_gpu"] = lambda wildcards: int(
            asks_for_gpu and not engine.on_cluster and self._needs_gpu(wildcards)
        )

        def choose_partition(wildcards: Any) -> str | None:
            """Return the rule's partition, unless that is for a GPU which this job does without."""
            is_for_gpus = asks_for_gpu and self._machine(wildcards).device != "cpu"
            if is_for_gpus and not self._needs_gpu(wildcards):
                return engine.default_partition
            return partition

        if partition:
            functions["slurm_partition"] = choose_partition
        return functions

    def _only_if_gpu_needed(self, resource_value: Any) -> WildcardFunction:
        """Return a function that gives this value for a GPU job, and otherwise 0 or None."""
        unset_value = 0 if isinstance(resource_value, int) else None
        return lambda wildcards: resource_value if self._needs_gpu(wildcards) else unset_value

    def _has_gpu(self, wildcards: Any) -> bool:
        """Return whether a job needs a GPU, and the profile has not taken that from its rule."""
        placement = self.pipeline.engine.placement_of(self.name)
        is_denied = placement.get("gpu") == "0" and "gres" not in placement
        return self._needs_gpu(wildcards) and not is_denied

    def group(self, wildcards: Any) -> str | None:
        """Return the group that makes one cluster job of a model's training and predictions.

        Rules that the profile sends to different places, such as partitions, get different groups.
        """
        engine = self.pipeline.engine
        model_id = self._find_job(wildcards).model_id
        if not engine.on_cluster or not model_id:
            return None
        group = f"{model_id}-{digest([wildcards.out, engine.placement_of(self.name)])[:4]}"
        n_jobs = len(self.pipeline.plan_for(wildcards.out).jobs_by_model[model_id])
        engine.submit_together(group, n_jobs)
        return group

    def turn(self, wildcards: Any) -> int:
        """Return the resource by which the jobs of one cluster job take turns, or 0 locally."""
        return int(self.pipeline.engine.on_cluster)

    def training_priority(self, wildcards: Any) -> int:
        """Return a training job's Snakemake priority. Jobs with a higher one run first.

        The rules that evaluate a model have the priorities 1 and 2. Small networks train before any
        evaluation, so that short jobs fill the cores at the end of a run. Fine-tuning an encoder
        takes hours, so each one is evaluated before the next starts.
        """
        return 0 if self._find_job(wildcards).load.encoder else 3

    def threads(self, wildcards: Any) -> int:
        """Return the study's `threads` for a job that runs an encoder on the CPU, or else 1."""
        has_encoder = self._find_job(wildcards).load.encoder
        has_encoder_on_cpu = has_encoder and not self._has_gpu(wildcards)
        return self._machine(wildcards).threads if has_encoder_on_cpu else 1

    def memory_mb(self, wildcards: Any, attempt: int) -> int:
        """Return the megabytes of memory to request, as estimated by `resources`.

        It grows with `attempt`, which counts Snakemake's tries at the job from 1.
        """
        return resources.memory_mb(self._find_job(wildcards), attempt, self._machine(wildcards))

    def minutes(self, wildcards: Any, attempt: int) -> int:
        """Return the minutes of run time to ask a scheduler for, as estimated by `resources`.

        It grows with `attempt`, which counts Snakemake's tries at the job from 1. Snakemake adds up
        the times in a group, so each job gets no more than its share of the study's cap.
        """
        plan = self.pipeline.plan_for(wildcards.out)
        job = self._find_job(wildcards)
        estimate = partial(
            resources.minutes,
            attempt=attempt,
            machine=plan.machine,
            on_gpu=self._has_gpu(wildcards),
        )
        if job.model_id:
            group_minutes = sum(map(estimate, plan.jobs_by_model[job.model_id]))
        else:  # Each model in a group may have a second job, for its out-of-distribution rows.
            group_minutes = estimate(job) * max(
                2 * self.pipeline.engine.runs_per_group(self.name), 1
            )
        return max(int(estimate(job) * min(plan.machine.max_minutes / group_minutes, 1)), 1)


def _is_repeatable_output(path: str) -> bool:
    """Whether a path, relative to the results folder, is the output of a repeatable stage."""
    return any(path.startswith(f"cache/{stage}/") for stage in REPEATABLE_STAGES)


def _is_finished_with_ancestors(plan: Plan, job: Job) -> bool:
    """Return whether a job has finished, and so have all the earlier jobs that it depends on.

    The jobs of repeatable stages do not count, because remaking their outputs reruns nothing.
    """
    if not job.is_cached(plan.folder):  # its results are not in the cache yet
        return False
    input_paths = [path for paths in job.inputs.values() for path in paths]
    # A job's output is the folder "cache/<its id>".
    return all(
        _is_finished_with_ancestors(plan, plan.jobs[path.removeprefix("cache/")])
        for path in input_paths
        if not _is_repeatable_output(path)
    )
