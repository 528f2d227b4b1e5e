"""Wraps everything that fairsure uses of Snakemake beyond Snakemake's documented interface.

No other module imports Snakemake, and pyproject.toml pins its version. A *profile* is a folder with
default settings for Snakemake, such as which resources each rule asks the Slurm scheduler for.

A profile asks Slurm for GPUs through the resources `gpu` (a number), `gres` (its generic resources,
as in "gpu:2") and `gpu_model`.
"""

import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from snakemake.io import IOFile, ancient
from snakemake.settings.types import DeploymentMethod, RerunTrigger

from fairsure.common.paths import PIPELINE

__all__ = ["LOGGER", "Engine", "Submission", "ancient", "launch"]

LOGGER = "snakemake.logging"  # the name of Snakemake's logger
# A profile can send a rule to a GPU by these resources. Each pattern matches a literal value.
GPU_RESOURCE_PATTERNS = {
    "gpu": r"\d+",
    "gres": r"gpu(:[\w.]+)*",
    "gpu_model": r"[\w.]+",
    "slurm_partition": r"[\w.,-]+",
}
# Slurm's commands find the cluster by these environment variables, where it has no default path.
SLURM_LOCATION_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER")


class Submission(NamedTuple):
    """What one job, or one group of jobs, asks of a cluster's scheduler."""

    gpus: int
    cores: int
    minutes: int


class Engine:
    """Answers questions about the running Snakemake, from the `workflow` object of a Snakefile."""

    def __init__(self, workflow: Any) -> None:
        """Wrap `workflow`. This must be called while the Snakefile is being read.

        Another workflow can import the Snakefile as a module. `workflow.modifier` then holds the
        module's name and its renaming of rules, but only during that reading, so it is kept here.
        """
        self._workflow = workflow
        self._modifier = workflow.modifier
        self.module_name = str(workflow.modifier.namespace)
        self._taken_resources: dict[str, Any] = {}  # by rule, all that the profile had set for it
        _keep_slurm_location()

    @property
    def is_main_process(self) -> bool:
        """Whether this is the process that the user started, and not a job on a cluster.

        A cluster job starts its own Snakemake, which reads the Snakefile again.
        """
        return self._workflow.is_main_process

    @property
    def only_describes(self) -> bool:
        """Whether Snakemake was asked only for a graph, a summary or a report, and runs no jobs."""
        # The executor is what runs or submits jobs, and Snakemake sets none in those modes.
        return self._workflow.executor_plugin is None

    @property
    def runs_jobs(self) -> bool:
        """Whether this is the user's own process, and it will really run jobs.

        It will not under --dry-run, nor under --touch, which only updates the dates of files.
        """
        runs_nothing = self.only_describes or self._workflow.dryrun or self._workflow.touch
        return self.is_main_process and not runs_nothing

    @property
    def on_cluster(self) -> bool:
        """Whether jobs are submitted to a cluster, or would be, or this process is such a job.

        Snakemake knows this only once it has read the Snakefile, as it does `is_dry_run`.
        """
        workflow = self._workflow
        # A dry run submits nothing, so there a Slurm partition in the profile is the only sign.
        default_resources = dict((workflow.resource_settings.default_resources or {}).items())
        is_cluster_dry_run = workflow.dryrun and "slurm_partition" in default_resources
        # The first says that jobs are submitted elsewhere, and the second that this is such a job.
        return workflow.non_local_exec or workflow.remote_exec or is_cluster_dry_run

    @property
    def is_dry_run(self) -> bool:
        """Whether the user gave --dry-run."""
        return self._workflow.dryrun

    @property
    def deploys_software(self) -> bool:
        """Whether jobs run in the conda environments of their rules, as under `--sdm conda`."""
        return DeploymentMethod.CONDA in self._workflow.deployment_settings.deployment_method

    @property
    def targets(self) -> Collection[str]:
        """The rules and files that the user asked Snakemake for on the command line."""
        return self._workflow.dag_settings.targets

    @property
    def forced_rules(self) -> set[str]:
        """The rules or files that the user named with --forcerun, to have them run again."""
        return set(self._workflow.dag_settings.forcerun)

    @property
    def forces_anything(self) -> bool:
        """Whether the user gave --forceall, --force or --forcerun, to rerun finished jobs."""
        settings = self._workflow.dag_settings
        return bool(settings.forceall or settings.forcetargets or settings.forcerun)

    def limit_resource(self, resource: str, amount: int) -> None:
        """Cap the running jobs' total use of a resource, unless the user has set a cap."""
        user_cap = self._workflow.global_resources.get(resource).value
        self._workflow.register_resource(resource, user_cap or amount)

    def take_gpu_request(self, rule: str) -> dict[str, Any]:
        """Remove the GPU resources that the profile sets for a rule, and return them by name.

        If they stayed in the profile, every job of the rule would ask for a GPU, even one that
        needs none. A value that is a Python expression is left there for Snakemake to evaluate.
        `restore_gpu_requests` must be called once the rules have been defined.
        """
        resources_by_rule = self._workflow.resource_settings._parsed_overwrite_resources
        rule_name = self._modifier.modify_rulename(rule)  # an importing workflow may rename it
        rule_resources = resources_by_rule.get(rule_name)
        if not rule_resources:
            return {}
        request: dict[str, Any] = {}
        for name in rule_resources:
            if name not in GPU_RESOURCE_PATTERNS:
                continue
            text = str(rule_resources[name].raw).strip("'\"")  # the value as the user typed it
            if re.fullmatch(GPU_RESOURCE_PATTERNS[name], text):
                request[name] = int(text) if name == "gpu" else text
        remaining = {name: value for name, value in rule_resources.items() if name not in request}
        self._taken_resources[rule_name] = rule_resources
        resources_by_rule[rule_name] = type(rule_resources)(remaining)
        return request

    def restore_gpu_requests(self) -> None:
        """Put back what `take_gpu_request` removed, so that Snakemake passes it to cluster jobs.

        Each of those reads the Snakefile again, and must come to the same request.
        """
        self._workflow.resource_settings._parsed_overwrite_resources.update(self._taken_resources)

    def placement_of(self, rule: str) -> dict[str, str]:
        """Return the resources that the profile sets for a rule, other than memory and time."""
        resources_by_rule = self._workflow.resource_settings._parsed_overwrite_resources
        resources = resources_by_rule.get(self._modifier.modify_rulename(rule), {})
        return {
            name: str(value.raw)
            for name, value in resources.items()
            if not name.startswith(("mem", "runtime"))
        }

    @property
    def default_partition(self) -> str | None:
        """The Slurm partition that the profile names for all rules, if it names one."""
        defaults = dict((self._workflow.resource_settings.default_resources or {}).items())
        partition = defaults.get("slurm_partition")
        return None if partition is None else str(partition.raw).strip("'\"")

    def submit_together(self, group: str, n_jobs: int) -> None:
        """Make one cluster job of a group's `n_jobs` jobs, even if none depends on another."""
        settings = self._workflow.group_settings
        if group not in settings.group_components:
            settings.group_components = {**settings.group_components, group: n_jobs}

    def runs_per_group(self, rule: str) -> int:
        """Return how many unrelated jobs of a rule the profile puts in one cluster job, or 0."""
        settings = self._workflow.group_settings
        group = settings.overwrite_groups.get(self._modifier.modify_rulename(rule))
        return settings.group_components.get(group, 1) if group else 0

    def planned_outputs(self) -> set[str]:
        """Return the outputs of all the jobs that a dry run has found to be needed."""
        return {str(path) for job in self._needed_jobs() for path in job.output}

    def planned_submissions(self) -> list[Submission]:
        """Return what a dry run would have submitted to the cluster, with each group once.

        A dry run treats every job as local, so Snakemake's own answers about them would be wrong.
        """
        requests_by_group = defaultdict(list)
        for job in self._needed_jobs():
            if not (job.rule.norun or job.rule.name in self._workflow._localrules):
                group = self._workflow.dag.get_job_group(job) or job
                requests_by_group[group].append(_request_of(job.resources))
        # The jobs of a group run in turn.
        return [
            Submission(
                gpus=max(request.gpus for request in requests),
                cores=max(request.cores for request in requests),
                minutes=sum(request.minutes for request in requests),
            )
            for requests in requests_by_group.values()
        ]

    def _needed_jobs(self) -> list[Any]:
        """Return Snakemake's jobs that had to run, which are none if it made no graph of jobs."""
        dag = self._workflow.dag
        return list(dag.needrun_jobs(exclude_finished=False)) if dag else []

    def forget_job(self, output: str) -> None:
        """Delete Snakemake's record of the inputs, params and code with which an output was made.

        A change in those can then no longer make Snakemake run that job again. This is not needed
        if only file dates trigger reruns, as under fairsure's default profile, or if Snakemake was
        asked only for a graph, a summary or a report.
        """
        if self._workflow.rerun_triggers != {RerunTrigger.MTIME} and not self.only_describes:
            self._workflow.persistence.cleanup_metadata(IOFile(output))


def _request_of(resources: Any) -> Submission:
    """Return what one job asks for, from its Snakemake resources."""
    # This matches "gpu", "gpu:2", "gpu:a100" and "gpu:a100:2", and captures the number.
    gres = re.fullmatch(r"gpu(?::.*?)??(?::(\d+))?", resources.get("gres") or "")
    gpus = int(gres[1] or 1) if gres else resources.get("gpu") or 0
    return Submission(gpus=gpus, cores=resources["_cores"], minutes=resources.get("runtime") or 0)


def _keep_slurm_location() -> None:
    """Keep Snakemake's Slurm plug-ins from dropping the variables by which Slurm is found.

    The one that runs inside a job removes every variable named SLURM_… before it calls `srun`. The
    one that submits jobs does the same if Snakemake was itself started inside a job.
    """
    location = {name: os.environ[name] for name in SLURM_LOCATION_VARIABLES if name in os.environ}
    if not location:
        return
    import snakemake_executor_plugin_slurm as submitter
    import snakemake_executor_plugin_slurm_jobstep as job_step

    delete_variables = submitter.delete_slurm_environment

    def delete_other_variables() -> None:
        """Remove Slurm's variables from this process, apart from those of its location."""
        delete_variables()
        os.environ.update(location)

    def start_step(command: str, env: dict[str, str], **options: Any) -> subprocess.Popen:
        """Start `srun` with Slurm's location added to its environment."""
        return subprocess.Popen(command, env=env | location, **options)

    submitter.delete_slurm_environment = delete_other_variables
    job_step.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": start_step})


def launch(arguments: list[str]) -> None:
    """Run Snakemake on fairsure's Snakefile with these command-line arguments.

    It runs in this process, so that signals reach it. The caller may also have locked the results
    folder against other runs, and that lock lasts only as long as this process. `--profile slurm`
    means ./slurm if the user has such a profile, and otherwise fairsure's own, which is beside the
    Snakefile in the folder `PIPELINE`.
    """
    import snakemake.cli

    has_local_profile = Path("slurm/config.yaml").exists()
    slurm_profile = str((Path.cwd() if has_local_profile else PIPELINE) / "slurm")
    command = ["snakemake"]
    for argument in arguments:
        if argument == "--profile=slurm":
            command.append(f"--profile={slurm_profile}")
        elif argument == "slurm" and command[-1] == "--profile":
            command.append(slurm_profile)
        else:
            command.append(argument)
    sys.argv = [*command, "--snakefile", str(PIPELINE / "Snakefile")]
    sys.stdout.flush()
    snakemake.cli.main()
