"""All that we use of Snakemake beyond its documented interface. pyproject.toml pins its version."""

import re
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from snakemake.io import IOFile, ancient
from snakemake.settings.types import RerunTrigger

from fairsure.common.paths import PIPELINE

__all__ = ["LOGGER", "Engine", "ancient", "launch"]
LOGGER = "snakemake.logging"
CARD_RESOURCES = {"gpu": r"\d+", "gres": r"gpu(:[\w.]+)*", "gpu_model": r"[\w.]+"}


class Engine:
    """The `workflow` object of a Snakefile, while that file is being read and afterwards."""

    def __init__(self, workflow: Any) -> None:
        self._workflow, self._modifier = workflow, workflow.modifier
        self.module = str(workflow.modifier.namespace)

    @property
    def is_main_process(self) -> bool:
        """False in a cluster job, which reads the workflow again."""
        return self._workflow.is_main_process

    @property
    def only_shows(self) -> bool:
        """Whether Snakemake was asked for a graph, a summary or a report."""
        return self._workflow.executor_plugin is None

    @property
    def executes(self) -> bool:
        rehearses = self.only_shows or self._workflow.dryrun or self._workflow.touch
        return self.is_main_process and not rehearses

    @property
    def on_cluster(self) -> bool:
        workflow = self._workflow
        # A dry run has no executor, so there the profile's partition tells.
        defaults = dict((workflow.resource_settings.default_resources or {}).items())
        rehearsal = workflow.dryrun and "slurm_partition" in defaults
        return workflow.non_local_exec or workflow.remote_exec or rehearsal

    @property
    def targets(self) -> Collection[str]:
        return self._workflow.dag_settings.targets

    @property
    def forced_rules(self) -> set[str]:
        return set(self._workflow.dag_settings.forcerun)

    @property
    def forces_anything(self) -> bool:
        asked = self._workflow.dag_settings
        return bool(asked.forceall or asked.forcetargets or asked.forcerun)

    def limit(self, resource: str, amount: int) -> None:
        """Cap a resource's use, unless the user has."""
        given = self._workflow.global_resources.get(resource)
        self._workflow.register_resource(resource, given or amount)

    def take_card_request(self, rule: str) -> dict[str, Any]:
        """What the profile sets for a rule's GPU. It is removed there, or every job would ask."""
        profile = self._workflow.resource_settings._parsed_overwrite_resources
        own = profile.get(self._modifier.modify_rulename(rule))
        if not own:
            return {}
        typed = {name: str(own[name].raw).strip("'\"") for name in own if name in CARD_RESOURCES}
        request: dict[str, Any] = {
            name: int(text) if name == "gpu" else text
            for name, text in typed.items()
            if re.fullmatch(CARD_RESOURCES[name], text)  # an expression stays Snakemake's business
        }
        rest = {name: value for name, value in own.items() if name not in request}
        profile[self._modifier.modify_rulename(rule)] = type(own)(rest)
        return request

    def forget(self, output: str) -> None:
        """Drop Snakemake's record of a job, so that no change in its rule can make it run again."""
        # Our own profile tells Snakemake to heed no such change.
        if self._workflow.rerun_triggers != {RerunTrigger.MTIME} and not self.only_shows:
            self._workflow.persistence.cleanup_metadata(IOFile(output))


def launch(arguments: list[str]) -> None:
    """Run Snakemake in this process, so that a signal reaches it and our lock stays held."""
    import snakemake.cli

    # A user's own ./slurm profile comes before ours.
    ours = str((Path.cwd() if Path("slurm/config.yaml").exists() else PIPELINE) / "slurm")
    sys.argv = ["snakemake"]
    for word in arguments:
        if word == "--profile=slurm":
            word = f"--profile={ours}"
        sys.argv.append(ours if (sys.argv[-1], word) == ("--profile", "slurm") else word)
    sys.argv += ["--snakefile", str(PIPELINE / "Snakefile")]
    sys.stdout.flush()
    snakemake.cli.main()
