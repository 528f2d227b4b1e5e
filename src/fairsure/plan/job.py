"""One job, with everything it needs to know, and a study's worth of them."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from fairsure.storage import Json, read_json, write_json


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Job:
    """Paths are relative to the study's folder."""

    stage: str
    name: str
    key: str  # a hash of the settings, the code and the keys of the inputs
    tags: Json  # setup, debiasing, seed: whose job this is
    settings: Json
    inputs: dict[str, list[str]]  # by role
    code: list[str]  # the modules and plug-in files that it runs
    code_digest: str
    context: Json = field(default_factory=dict)  # what cannot change the result, such as paths
    published: list[str] = field(default_factory=list)  # outputs with fixed names, if any

    @property
    def id(self) -> str:
        return f"{self.stage}/{self.name}" + ("" if self.published else f"-{self.key}")

    @property
    def outputs(self) -> list[str]:
        return self.published or [f"cache/{self.id}"]


@dataclass
class Plan:
    folder: str
    jobs: dict[str, Job]
    targets: dict[str, list[str]]  # by name, the outputs that each stands for
    about: Json  # the resolved config and the code's versions

    @cached_property
    def key(self) -> str:
        return digest([sorted((job.id, job.key) for job in self.jobs.values()), self.about])

    @property
    def file(self) -> Path:
        return Path(self.folder, "cache", "plans", f"{self.key}.json")

    def save(self) -> Path:
        """Freeze the plan, so that its jobs are deaf to later edits of the config."""
        jobs = {name: vars(job) for name, job in self.jobs.items()}
        write_json(self.file, {"folder": self.folder, "jobs": jobs, "about": self.about})
        return self.file

    @classmethod
    def load(cls, path: Path) -> "Plan":
        saved = read_json(path)
        jobs = {name: Job(**job) for name, job in saved["jobs"].items()}
        return cls(saved["folder"], jobs, {}, saved["about"])
