"""Wraps everything that fairsure uses of Snakemake beyond Snakemake's documented interface.

No other module imports Snakemake, and pyproject.toml pins its version. A *profile* is a folder with
default settings for Snakemake, such as which resources each rule asks the Slurm scheduler for.

A profile asks Slurm for GPUs through the resources `gpu` (a number), `gres` (its generic resources,
as in "gpu:2") and `gpu_model`.
"""

import re
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from snakemake.io import IOFile, ancient
from snakemake.settings.types import RerunTrigger

from fairsure.common.paths import PIPELINE

__all__ = ["LOGGER", "Engine", "ancient", "launch"]

LOGGER = "snakemake.logging"  # the name of Snakemake's logger
# A profile can ask Slurm for a GPU by these resources. Each pattern matches a literal value.
GPU_RESOURCE_PATTERNS = {"gpu": r"\d+", "gres": r"gpu(:[\w.]+)*", "gpu_model": r"[\w.]+"}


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
        """Whether jobs are submitted to a cluster, or would be, or this process is such a job."""
        workflow = self._workflow
        # A dry run submits nothing, so there a Slurm partition in the profile is the only sign.
        default_resources = dict((workflow.resource_settings.default_resources or {}).items())
        is_cluster_dry_run = workflow.dryrun and "slurm_partition" in default_resources
        # The first says that jobs are submitted elsewhere, and the second that this is such a job.
        return workflow.non_local_exec or workflow.remote_exec or is_cluster_dry_run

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
        user_cap = self._workflow.global_resources.get(resource)
        self._workflow.register_resource(resource, user_cap or amount)

    def take_gpu_request(self, rule: str) -> dict[str, Any]:
        """Remove the GPU resources that the profile sets for a rule, and return them by name.

        If they stayed in the profile, every job of the rule would ask for a GPU, even one that
        needs none. A value that is a Python expression is left there for Snakemake to evaluate.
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
        resources_by_rule[rule_name] = type(rule_resources)(remaining)
        return request

    def forget_job(self, output: str) -> None:
        """Delete Snakemake's record of the inputs, params and code with which an output was made.

        A change in those can then no longer make Snakemake run that job again. This is not needed
        if only file dates trigger reruns, as under fairsure's default profile, or if Snakemake was
        asked only for a graph, a summary or a report.
        """
        if self._workflow.rerun_triggers != {RerunTrigger.MTIME} and not self.only_describes:
            self._workflow.persistence.cleanup_metadata(IOFile(output))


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
