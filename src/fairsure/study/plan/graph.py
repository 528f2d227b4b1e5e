"""Collects the jobs of a study, which is one run of the pipeline, while it is being planned.

A `Job` is one step of the pipeline, and its `outputs` are the paths that it writes. `Study` is the
checked config. `Code` describes the version of the code that a job runs, and `KeyMaker` computes
the hash that identifies a job. `Registered` is the base class of the debiasing methods, uncertainty
scores and types of classifier.
"""

from collections.abc import Iterable, Mapping, Sequence

from fairsure.common.notes import Tags
from fairsure.common.registry import Registered
from fairsure.study.config.schema import Study
from fairsure.study.plan.code import Code
from fairsure.study.plan.job import Job, JobSize
from fairsure.study.plan.keys import KeyMaker
from fairsure.study.plan.settings import Settings

# The earlier jobs that a job reads, by role, which is the name under which it asks for them.
JobsByRole = Mapping[str, Job | Sequence[Job] | None]


class Graph:
    """A study's config, and the jobs that have been planned for it so far, by id.

    A job's id includes its key, which is a hash of its code's version, settings and inputs.
    """

    def __init__(self, study: Study) -> None:
        self.study = study
        self.key_maker = KeyMaker(study)
        self.jobs: dict[str, Job] = {}

    def add(
        self,
        stage: str,
        name: str,
        settings: Settings,
        *,
        inputs: JobsByRole | None = None,
        tags: Tags | None = None,
        uses: Iterable[str | type[Registered]] = (),
        size: JobSize | None = None,
        published: Sequence[str] = (),
    ) -> Job:
        """Add a job and return it. If it is there already, return that one, so that work is shared.

        Args:
            stage: The type of job, such as "train".
            name: A readable name for its folder and log.
            settings: What the stage's code is told.
            inputs: The earlier jobs that it reads, by role. A role with no job is left out.
            tags: Which data set, debiasing method, seed and so on the job is about.
            uses: The code that it runs beside its stage's, whose version then enters its key. Each
                item is the class of a method, score or classifier, or the name of the code that
                makes or splits a built-in data set.
            size: The facts from which its memory and time are estimated.
            published: The files with fixed names that it writes for the user, if any. Other jobs
                write into a cache folder that is named by their key.
        """
        code = Code.of(stage, uses)
        tags = tags or Tags()
        input_keys = {}
        input_paths = {}
        for role, job_or_jobs in (inputs or {}).items():
            if not job_or_jobs:
                continue
            input_jobs = [job_or_jobs] if isinstance(job_or_jobs, Job) else job_or_jobs
            input_keys[role] = [job.key for job in input_jobs]
            input_paths[role] = [path for job in input_jobs for path in job.outputs]
        job = Job(
            stage=stage,
            name=name,
            key=self.key_maker.make_key(code, tags, settings, input_keys),
            tags=tags,
            settings=settings,
            inputs=input_paths,
            code=code,
            load=size or JobSize(),  # the default is for a job with no data and no network
            published=list(published),
        )
        return self.jobs.setdefault(job.id, job)
