"""Adding jobs to a study's graph."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from fairsure.config.schema import Study
from fairsure.plan.code import code_digest
from fairsure.plan.job import Job, digest
from fairsure.registry import Registered
from fairsure.storage import Json, read_json

# The stages whose results `trained_with` keeps across a change of code.
TRAINING = {"generate", "download", "prepare", "encode", "train", "fairlib"}


def source_of(kind: type[Registered]) -> str:
    """The module of one of our methods or scores, or the file of a user's."""
    ours = kind.__module__.startswith("fairsure.")
    return kind.__module__ if ours else str(sys.modules[kind.__module__].__file__)


class Graph:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.jobs: dict[str, Job] = {}
        self.training_code: dict[str, str] = {}
        self.kept_code: Json = {}
        if study.trained_with:
            self.kept_code = read_json(study.folder / f"cache/code/{study.trained_with}.json")

    def add(
        self,
        stage: str,
        name: str,
        settings: Json,
        *,
        tags: Json | None = None,
        code: Iterable[str] = (),
        context: Json | None = None,
        published: Sequence[str] = (),
        **inputs: Job | Sequence[Job] | None,
    ) -> Job:
        """The job with this content. Asking twice gives the same one, so work is shared."""
        roots = [f"fairsure.stages.{stage}", *sorted(set(code))]
        hashed = present = code_digest(roots)
        if stage in TRAINING:
            label = " ".join(Path(root).name for root in roots)
            hashed = self.training_code[label] = self.kept_code.get(label, present)
        upstream = {
            role: [jobs] if isinstance(jobs, Job) else list(jobs)
            for role, jobs in inputs.items()
            if jobs
        }
        keys = {role: [job.key for job in jobs] for role, jobs in upstream.items()}
        job = Job(
            stage=stage,
            name=name,
            key=digest([stage, tags, settings, hashed, keys]),
            tags=tags or {},
            settings=settings,
            inputs={role: [job.outputs[0] for job in jobs] for role, jobs in upstream.items()},
            code=roots,
            code_digest=present,
            context=context or {},
            published=list(published),
        )
        return self.jobs.setdefault(job.id, job)
