"""What one rule needs to know about its jobs. Snakemake calls these with a job's wildcards."""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairsure.common.paths import PIPELINE
from fairsure.gpu.cards import visible_cards
from fairsure.report.captions import caption
from fairsure.store.ownership import OutputFolder
from fairsure.study.plan import resources
from fairsure.study.plan.job import Job, Machine, Plan
from fairsure.study.plan.keys import REPEATABLE
from fairsure.study.plan.settings import Draw
from fairsure.study.workflow.engine import ancient
from fairsure.study.workflow.pipeline import OfWildcards, Pipeline, rerun_if
from fairsure.study.workflow.servers import server_for

# A job's output stays in its log, but for its warnings, and its last lines if it fails.
RUN = (
    "if {params.command} >{log:q} 2>&1; "
    "then grep -o ' Warning: .*' {log:q} | cut -c2-600 >&2 || true; "
    "else tail -n 40 {log:q} >&2; echo Log: {log:q} >&2; exit 1; fi"
)


def own_environment(wildcards: Any) -> str | None:
    """Jobs share Snakemake's environment: its folder, if it is conda's (envs/fairsure.yaml)."""
    return sys.prefix if Path(sys.prefix, "conda-meta").is_dir() else None


def utility_command(study: Pipeline, job_id: str) -> OfWildcards:
    """The command of a rule that has no job of its own in the graph."""
    return lambda wildcards, resources: _command(
        study.plan(wildcards.get("out", study.own_folder)), job_id
    )


def _command(plan: Plan, *words: object) -> str:
    script = PIPELINE / "scripts" / "run_job.py"
    return shlex.join(map(str, [sys.executable, script, plan.file, *words]))


@dataclass(frozen=True, eq=False)
class Stage:
    study: Pipeline
    name: str

    def job(self, wildcards: Any) -> Job:
        jobs, name = self.study.plan(wildcards.out).jobs, wildcards.get("job")
        only = (job for job in jobs.values() if job.stage == self.name)
        if not (job := jobs.get(f"{self.name}/{name}") if name else next(only, None)):
            wanted = f"{self.name} {name or ''}".strip()
            sys.exit(f"Error: with these settings the study has no such output: {wanted}.")
        return job

    def output(self, wildcards: Any) -> list[str]:
        return [wildcards.out + path for path in self.job(wildcards).outputs]

    def input(self, role: str) -> OfWildcards:
        def paths(wildcards: Any) -> list[str]:
            job, out = self.job(wildcards), wildcards.out
            return [
                edge for path in job.inputs.get(role, []) for edge in self._edge(out, job, path)
            ]

        return paths

    def _edge(self, out: str, job: Job, path: str) -> list[str]:
        """An input as Snakemake is told of it. Remaking a repeatable one must retrain nothing."""
        engine = self.study.engine
        if not _is_repeatable(path) or job.published or REPEATABLE & engine.forced_rules:
            return [out + path]
        if Path(out + path).exists() or engine.forces_anything or engine.only_shows:
            return [ancient(out + path)]
        if not _is_settled(self.study.plan(out), job):
            return [ancient(out + path)]
        # Snakemake reruns all that follows a missing file, even an ancient one.
        engine.forget(out + job.folder)
        return []

    def if_not_installed(self, wildcards: Any) -> str:
        """A model's files are no outputs of Snakemake's, so it cannot see that one is missing."""
        (place,), root = self.job(wildcards).published, Path(wildcards.out)
        files = [f"{place}/model.json", *OutputFolder(root).written(place)]
        return rerun_if(not all((root / name).exists() for name in files))

    def command(self, wildcards: Any, resources: Any) -> str:
        """Snakemake reruns a job if a param changes, unless that param takes `resources`."""
        plan, job = self.study.plan(wildcards.out), self.job(wildcards)
        options: list[object] = [server_for(plan, job)]
        if job.load.network:
            has_card = bool(resources.get("gpu")) or "gpu" in resources.get("gres", "")
            options += [int(has_card), resources.local_gpu]
        return _command(plan, job.id, *options)

    def caption(self, wildcards: Any) -> str:
        settings = self.job(wildcards).settings
        assert isinstance(settings, Draw)
        return caption(settings.views[0], settings.legend)

    def _machine(self, wildcards: Any) -> Machine:
        return self.study.plan(wildcards.out).machine

    def _needs_card(self, wildcards: Any) -> bool:
        device = self._machine(wildcards).device
        available = device == "cuda" or self.study.engine.on_cluster or bool(visible_cards())
        usable = available and device != "cpu" and not self.study.cpu_only
        return usable and self.job(wildcards).load.network

    def card(self) -> dict[str, OfWildcards]:
        """The resources by which those of a rule's jobs that run a network ask for a GPU."""
        request = {"gpu": 1} | self.study.engine.take_card_request(self.name)
        if "gres" in request:  # a cluster that takes --gres may reject --gpus
            request = {"gres": request["gres"], "gpu": 0}
        if not request["gpu"]:
            request.pop("gpu_model", None)
        # It is counted against this machine's cards, which a cluster's jobs are not.
        request["local_gpu"] = int(not self.study.engine.on_cluster)

        def if_needed(value: Any) -> OfWildcards:
            otherwise = 0 if isinstance(value, int) else None
            return lambda wildcards: value if self._needs_card(wildcards) else otherwise

        return {name: if_needed(value) for name, value in request.items()}

    def training_priority(self, wildcards: Any) -> int:
        """Heads train first, so that short jobs fill the cores at the end of a run.

        Encoders take hours, so each one's results come before the next starts.
        """
        return 0 if self.job(wildcards).load.encoder else 3

    def threads(self, wildcards: Any) -> int:
        on_cpu = self.job(wildcards).load.encoder and not self._needs_card(wildcards)
        return self._machine(wildcards).threads if on_cpu else 1

    def memory(self, wildcards: Any, attempt: int) -> int:
        return resources.memory_mb(self.job(wildcards), attempt, self._machine(wildcards))

    def minutes(self, wildcards: Any, attempt: int) -> int:
        return resources.minutes(self.job(wildcards), attempt, self._machine(wildcards))


def _is_repeatable(path: str) -> bool:
    return any(path.startswith(f"cache/{stage}/") for stage in REPEATABLE)


def _is_settled(plan: Plan, job: Job) -> bool:
    """Whether the job has finished, and so has all behind it that could make it run again."""
    behind = (path for paths in job.inputs.values() for path in paths if not _is_repeatable(path))
    return job.is_cached(plan.folder) and all(
        _is_settled(plan, plan.jobs[path.removeprefix("cache/")]) for path in behind
    )
