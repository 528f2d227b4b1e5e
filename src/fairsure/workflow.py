"""What the Snakemake rules ask about a study's plan."""

import json
import os
import sys
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from snakemake.io import ancient

from fairsure.errors import FairsureError
from fairsure.gpus import visible_cards
from fairsure.plan import resources
from fairsure.plan.job import Job, Plan
from fairsure.warm import start_servers

FROZEN = "FAIRSURE_PLANS"
# These give the same bytes every time, so their age says nothing about what was built on them.
REPEATABLE = {"prepare", "encode", "encoder", "download", "made_up", "labelled"}
OfWildcards = Callable[..., Any]


def own_environment(wildcards: Any) -> str | None:
    """Jobs share Snakemake's environment: its folder, if it is conda's (envs/fairsure.yaml)."""
    return sys.prefix if Path(sys.prefix, "conda-meta").is_dir() else None


def _prefix(plan: Plan) -> str:
    """The study's folder as the `out` wildcard spells it."""
    return "" if plan.folder == "." else f"{plan.folder}/"


class Pipeline:
    """The user's study and the paper's. Methods that take a stage return functions for a rule."""

    def __init__(self, workflow: Any, config: dict[str, Any]) -> None:
        self.workflow, self.config = workflow, config
        self.used: dict[str, Plan] = {}  # by the `out` wildcard
        self.locks: list[FileLock] = []
        self.files: dict[str, str] = {}
        if workflow.remote_exec and FROZEN in os.environ:
            # A cluster job parses the workflow again, but must not see a config edited since.
            self.files = json.loads(os.environ[FROZEN])
            self.used = {out: Plan.load(Path(file)) for out, file in self.files.items()}
            self.study = next(iter(self.used.values()))
        else:
            self.study = self._plan(config)
            workflow.register_resource(
                "local_gpu", workflow.global_resources.get("local_gpu") or len(visible_cards()) or 1
            )

    @staticmethod
    def _plan(config: dict[str, Any]) -> Plan:
        from fairsure.config.load import load_study
        from fairsure.plan.study import plan_study

        try:
            return plan_study(load_study(config))
        except FairsureError as fault:
            sys.exit(f"Error: {fault}")

    @cached_property
    def paper(self) -> Plan:
        from fairsure.config.load import brings_data

        if "table_1" in self.study.targets:
            return self.study
        overrides = {} if brings_data(self.config) or "base" in self.config else self.config
        return self._plan(overrides | {"base": "paper"})

    def target(self, name: str, paper: bool = False) -> OfWildcards:
        def files(wildcards: Any) -> list[str]:
            plan = self.paper if paper else self.study
            out = self._use(plan)
            if name not in plan.targets:
                sys.exit(f"Error: with these settings the study has no {name}.")
            return [self._stamp(out), *(out + path for path in plan.targets[name])]

        return files

    @property
    def own_folder(self) -> str:
        return _prefix(self.study)

    def _use(self, plan: Plan) -> str:
        self.used[_prefix(plan)] = plan
        return _prefix(plan)

    def plan(self, out: str) -> Plan:
        if out not in self.used:
            self._use(self.study if _prefix(self.study) == out else self.paper)
        if out not in self.used:
            sys.exit(f"Error: {out} is not the folder of this study or of the paper.")
        return self.used[out]

    def frozen(self, wildcards: Any) -> str:
        """The file that `start` saves the plan in."""
        return str(self.plan(wildcards.get("out", None) or self._use(self.study)).file)

    def _stamp(self, out: str) -> str:
        return f"{out}cache/started/{self.plan(out).key}"

    def job(self, stage: str, wildcards: Any) -> Job:
        jobs = self.plan(wildcards.out).jobs
        named = [f"{stage}/{wildcards.job}"] if "job" in wildcards.keys() else []  # noqa: SIM118
        wanted = named or [name for name in jobs if name.startswith(f"{stage}/")]
        if not wanted or wanted[0] not in jobs:
            sys.exit(f"Error: with these settings the study has no such output: {wanted or stage}.")
        return jobs[wanted[0]]

    def inputs(self, stage: str) -> OfWildcards:
        def paths(wildcards: Any) -> list[str]:
            job, out = self.job(stage, wildcards), wildcards.out
            # A finished job must not run again just because a repeatable input is made anew.
            finished = not job.published and Path(out + job.outputs[0], "record.json").exists()
            found = [
                ancient(out + path) if role in REPEATABLE else out + path
                for role, paths in job.inputs.items()
                for path in paths
                if not (finished and role in REPEATABLE)
            ]
            return found + ([self._stamp(out)] if job.published else [])

        return paths

    @cached_property
    def _now(self) -> Any:
        return tempfile.NamedTemporaryFile(prefix="plan-changed-")

    def if_changed(self, wildcards: Any) -> list[str]:
        """Something newer than any output, when the plan is not the one last started.

        Snakemake would otherwise take a finished table for current, though its inputs are new.
        """
        return [] if Path(self._stamp(wildcards.out)).exists() else [self._now.name]

    def start(self) -> None:
        """Claim each study's folder, and freeze its plan for the jobs to read."""
        for out, plan in self.used.items():
            if set(self.workflow.dag_settings.targets) != {"partial"}:
                self.locks.append(FileLock(f"{out}cache/locks/study"))
                try:
                    self.locks[-1].acquire(blocking=False)
                except Timeout:
                    sys.exit(f"Error: another run is at work in {Path(out).resolve()}.")
            self.files[out] = str(plan.save().resolve())
        os.environ[FROZEN] = json.dumps(self.files)
        self.servers = [] if self._on_cluster() else start_servers()

    def finish(self) -> None:
        for out in self.used:
            if (report := Path(out, "report.html")).exists():
                print(f"Report: {report.resolve()}", file=sys.stderr)

    def id(self, stage: str) -> OfWildcards:
        return lambda wildcards: self.job(stage, wildcards).id

    def _settings(self, wildcards: Any) -> dict[str, Any]:
        return self.plan(wildcards.out).about["config"]

    def _on_cluster(self) -> bool:
        workflow = self.workflow
        # A dry run has no executor, so there the profile's partition tells.
        defaults = dict((workflow.resource_settings.default_resources or {}).items())
        rehearsal = workflow.dryrun and "slurm_partition" in defaults
        return workflow.non_local_exec or workflow.remote_exec or rehearsal

    def _wants_gpu(self, stage: str, wildcards: Any) -> bool:
        device = self._settings(wildcards)["device"]
        available = device == "cuda" or self._on_cluster() or bool(visible_cards())
        return (
            device != "cpu"
            and available
            and self.job(stage, wildcards).context.get("network", False)
        )

    def gpu(self, stage: str) -> OfWildcards:
        return lambda wildcards: int(self._wants_gpu(stage, wildcards))

    def local_gpu(self, stage: str) -> OfWildcards:
        """As `gpu`, but counted against this machine's cards, which a cluster's jobs are not."""
        return lambda wildcards: int(self._wants_gpu(stage, wildcards) and not self._on_cluster())

    def threads(self, stage: str) -> OfWildcards:
        def count(wildcards: Any) -> int:
            heavy = self.job(stage, wildcards).context.get("encoder")
            on_cpu = heavy and not self._wants_gpu(stage, wildcards)
            return self._settings(wildcards)["threads"] if on_cpu else 1

        return count

    def _estimate(self, estimate: Callable[..., int], stage: str) -> OfWildcards:
        return lambda wildcards, attempt: estimate(
            self.job(stage, wildcards), attempt, self._settings(wildcards)["cluster"]
        )

    def memory(self, stage: str) -> OfWildcards:
        return self._estimate(resources.memory_mb, stage)

    def minutes(self, stage: str) -> OfWildcards:
        return self._estimate(resources.minutes, stage)
