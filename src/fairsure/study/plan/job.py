"""Defines a job, which is one step of the pipeline, and a plan, which is all the jobs of a study.

A study is one run of the pipeline, with its results in one folder. A job's *stage* is its type,
such as "train" or "predict", and its *key* is a hash of everything that decides its result. Most
jobs write into a folder of the study's cache that is named by their key. The others *publish*: they
write the files with fixed names that users open, such as `report.html`.

`Json` is a dictionary of JSON values. `to_json` and `from_json` convert dataclasses to and from
those, and `digest` gives a short hash of one.
"""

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
    """The facts from which a job's memory, time and need for a GPU are estimated."""

    megabytes: int = 0  # the size of the data set that the job works on
    network: bool = False  # whether it runs a neural network, and so can use a GPU
    encoder: bool = False  # whether that network includes a pretrained text encoder


@dataclass(frozen=True)
class Machine:
    """The study's settings that decide where and how jobs run. They are in no job's key."""

    device: str  # "auto", "cpu" or "cuda"
    threads: int  # for a job that runs a text encoder on the CPU
    # These are the most that one job may ask a cluster's scheduler for.
    max_memory_mb: int
    max_minutes: int


@dataclass(frozen=True)
class Job:
    """One step of the pipeline, with all that it needs to run.

    All its paths are relative to the study's folder.
    """

    stage: str
    name: str  # a readable name, which need not be unique
    key: str
    tags: Tags  # which data set, debiasing method, seed and so on the job is about
    settings: settings.Settings
    # The outputs of earlier jobs that it reads, by the name under which the stage asks for them.
    inputs: dict[str, list[str]]
    code: Code  # the version of the code that it was planned with
    load: JobSize = JobSize()
    published: list[str] = field(default_factory=list)  # the files or folders that it publishes

    @property
    def id(self) -> str:
        """The job's unique name in a plan, which includes its key unless the job publishes."""
        if self.published:
            return f"{self.stage}/{self.name}"
        return f"{self.stage}/{self.name}-{self.key}"

    @property
    def folder(self) -> str:
        """The job's folder in the study's cache."""
        return f"cache/{self.id}"

    @property
    def model_id(self) -> str | None:
        """For a job that trains or runs a network, the name and key of the job that completes it.

        That is its training, or the refit of its last layer. Any other job has None.
        """
        if self.stage not in ("train", "predict", "sample"):
            return None
        (folder,) = self.inputs.get("refit") or self.inputs.get("train") or [self.folder]
        return folder.rpartition("/")[2]

    @property
    def outputs(self) -> list[str]:
        """The paths that Snakemake is told the job makes.

        Snakemake deletes those before it runs a job. The stage "install" publishes the model that
        the study chose, which must stay usable until it is replaced, so that stage declares only
        its cache folder.
        """
        if self.published and self.stage != "install":
            return self.published
        return [self.folder]

    def is_cached(self, root: str | Path) -> bool:
        """Return whether the job has finished in the study folder `root`.

        A job leaves `record.json` in its cache folder only when it has succeeded.
        """
        return Path(root, self.folder, "record.json").exists()


@dataclass
class Plan:
    """All the jobs of a study, each listed after the jobs whose outputs it reads."""

    folder: str  # the study's folder
    jobs: dict[str, Job]  # by id
    machine: Machine
    stand_in: bool  # whether the data is generated, which every output then says
    # The files of each name that a user can ask Snakemake for, such as "all" for everything.
    targets: dict[str, list[str]] = field(default_factory=dict)
    # The ids of the jobs whose results an earlier release of fairsure left in the cache.
    carried_over: list[str] = field(default_factory=list)

    @property
    def plugins(self) -> list[Path]:
        """The plug-ins that any of the jobs runs, sorted by path.

        A plug-in is a user's Python file that adds a debiasing method, an uncertainty score or a
        type of classifier. `job.code.plugins` has the paths of one job's.
        """
        return sorted({Path(file) for job in self.jobs.values() for file in job.code.plugins})

    @cached_property
    def key(self) -> str:
        """A hash of every job's id and key, which changes whenever any job does."""
        return digest(sorted((job.id, job.key) for job in self.jobs.values()))

    @property
    def file(self) -> Path:
        """The JSON file that `save` writes."""
        return Path(self.folder, "cache", "plans", f"{self.key}.json")

    @property
    def published(self) -> dict[str, Job]:
        """The job that writes each published file or folder, by the path of that file or folder."""
        return {path: job for job in self.jobs.values() for path in job.published}

    @cached_property
    def publishing(self) -> settings.Publish:
        """The settings of the job that publishes the metrics, which describe the whole study."""
        all_settings = (job.settings for job in self.jobs.values())
        return next(each for each in all_settings if isinstance(each, settings.Publish))

    @cached_property
    def jobs_by_model(self) -> dict[str, list[Job]]:
        """The jobs that run a network, by the `model_id` that they share."""
        jobs: dict[str, list[Job]] = {}
        for job in self.jobs.values():
            if job.model_id:
                jobs.setdefault(job.model_id, []).append(job)
        return jobs

    def unfinished(self) -> list[Job]:
        """Return the jobs whose results are not in the cache yet, other than those that publish.

        The folder of a job that publishes is not named by its key, so it cannot show whether that
        job is up to date.
        """
        return [
            job
            for job in self.jobs.values()
            if not job.published and not job.is_cached(self.folder)
        ]

    def save(self) -> Path:
        """Write the plan to its file, and return the path.

        Jobs read this file and never the config, so editing the config in mid-run cannot affect
        them.
        """
        class_names = {job_id: type(job.settings).__name__ for job_id, job in self.jobs.items()}
        # The JSON is not indented, because every job has to parse it.
        write_json(self.file, to_json(self) | {"settings_types": class_names}, indent=None)
        return self.file

    @classmethod
    def load(cls, path: Path, only: str | None = None) -> "Plan":
        """Read a plan that `save` wrote.

        If `only` is a job's id, all other jobs are left out, which saves a short job much of its
        time.
        """
        saved: Json = read_json(path)
        saved_jobs = {only: saved["jobs"][only]} if only else saved["jobs"]
        plan = from_json(cls, saved | {"jobs": saved_jobs})
        # `Job` declares only the base class of the settings, so each job's are read again as the
        # subclass whose name was saved.
        for job_id, saved_job in saved_jobs.items():
            settings_class = getattr(settings, saved["settings_types"][job_id])
            job_settings = from_json(settings_class, saved_job["settings"])
            plan.jobs[job_id] = replace(plan.jobs[job_id], settings=job_settings)
        return plan
