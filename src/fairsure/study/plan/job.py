"""One job, with everything it needs to know, and a study's worth of them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from fairsure.common.notes import Tags
from fairsure.records import from_json, to_json
from fairsure.store.files import Json, digest, read_json, write_json
from fairsure.study.plan import settings
from fairsure.study.plan.code import Code


@dataclass(frozen=True)
class JobSize:
    """What a job's memory, time and device are worked out from."""

    megabytes: int = 0  # of the setup's data
    network: bool = False
    encoder: bool = False


@dataclass(frozen=True)
class Machine:
    """The study's settings that decide where and how jobs run, and never what they give."""

    device: str
    threads: int
    max_memory_mb: int
    max_minutes: int


@dataclass(frozen=True)
class Job:
    """Paths are relative to the study's folder."""

    stage: str
    name: str
    key: str
    tags: Tags
    settings: settings.Settings
    inputs: dict[str, list[str]]  # by role
    code: Code
    load: JobSize = JobSize()
    published: list[str] = field(default_factory=list)  # outputs with fixed names, if any

    @property
    def id(self) -> str:
        return f"{self.stage}/{self.name}" + ("" if self.published else f"-{self.key}")

    @property
    def folder(self) -> str:
        return f"cache/{self.id}"

    @property
    def outputs(self) -> list[str]:
        """What Snakemake is told. It deletes those before a job, so a model is not among them."""
        return [self.folder] if self.stage == "install" else self.published or [self.folder]

    def is_cached(self, root: str | Path) -> bool:
        """Whether it has finished in this study's folder."""
        return Path(root, self.folder, "record.json").exists()


@dataclass
class Plan:
    folder: str
    jobs: dict[str, Job]
    machine: Machine
    stand_in: bool
    targets: dict[str, list[str]] = field(default_factory=dict)  # the outputs of each, by name
    carried_over: list[str] = field(default_factory=list)  # the jobs that an earlier release ran

    @property
    def plugins(self) -> list[Path]:
        return sorted({Path(file) for job in self.jobs.values() for file in job.code.plugins})

    @cached_property
    def key(self) -> str:
        return digest(sorted((job.id, job.key) for job in self.jobs.values()))

    @property
    def file(self) -> Path:
        return Path(self.folder, "cache", "plans", f"{self.key}.json")

    @property
    def published(self) -> dict[str, Job]:
        """The job behind each file or folder with a fixed name."""
        return {name: job for job in self.jobs.values() for name in job.published}

    def unfinished(self) -> list[Job]:
        """Of the jobs that write into the cache."""
        caching = (job for job in self.jobs.values() if not job.published)
        return [job for job in caching if not job.is_cached(self.folder)]

    def save(self) -> Path:
        """Freeze the plan. Jobs read this file, so a later edit of the config cannot reach them."""
        kinds = {name: type(job.settings).__name__ for name, job in self.jobs.items()}
        # Not indented, since every job parses it.
        write_json(self.file, to_json(self) | {"settings_types": kinds}, indent=None)
        return self.file

    @classmethod
    def load(cls, path: Path, only: str | None = None) -> "Plan":
        """`only` leaves out all jobs but that one, which saves each job a good part of its time."""
        saved: Json = read_json(path)
        jobs = {only: saved["jobs"][only]} if only else saved["jobs"]
        plan = from_json(cls, saved | {"jobs": jobs})
        for name, job in jobs.items():
            typed = from_json(getattr(settings, saved["settings_types"][name]), job["settings"])
            plan.jobs[name] = replace(plan.jobs[name], settings=typed)
        return plan
