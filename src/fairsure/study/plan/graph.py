"""Adding jobs to a study's graph."""

from collections.abc import Iterable, Sequence

from fairsure.common.notes import Tags
from fairsure.common.registry import Registered
from fairsure.study.config.schema import Study
from fairsure.study.plan.code import Code
from fairsure.study.plan.job import Job, JobSize
from fairsure.study.plan.keys import Keys
from fairsure.study.plan.settings import Settings


class Graph:
    def __init__(self, study: Study) -> None:
        self.study, self.keys = study, Keys(study)
        self.jobs: dict[str, Job] = {}

    def add(
        self,
        stage: str,
        name: str,
        settings: Settings,
        *,
        tags: Tags | None = None,
        uses: Iterable[str | type[Registered]] = (),
        load: JobSize | None = None,
        published: Sequence[str] = (),
        **inputs: Job | Sequence[Job] | None,
    ) -> Job:
        """The job with this content. Asking twice gives the same one, so work is shared."""
        code, tags = Code.of(stage, uses), tags or Tags()
        upstream = {
            role: [jobs] if isinstance(jobs, Job) else list(jobs)
            for role, jobs in inputs.items()
            if jobs
        }
        keys = {role: [job.key for job in jobs] for role, jobs in upstream.items()}
        job = Job(
            stage=stage,
            name=name,
            key=self.keys.of(code, tags, settings, keys),
            tags=tags,
            settings=settings,
            inputs={
                role: [path for job in jobs for path in job.outputs]
                for role, jobs in upstream.items()
            },
            code=code,
            load=load or JobSize(),
            published=list(published),
        )
        return self.jobs.setdefault(job.id, job)
