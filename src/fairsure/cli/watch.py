"""This module shows the progress of a running Snakemake workflow by watching its folder.

A `Forecast` has the workflow's `plan` of jobs, and in `costs()` an estimate of each job's
`seconds`, by the job's id. `plan.folder` is the workflow's folder. A `Job` is one step of the
workflow, with a unique `id`. Its `stage` is its type, such as "train". While a job runs it has a
folder in "cache/scratch", and it has finished when its `outputs` exist. Most outputs have a hash of
the job's settings in their name. A *published* job writes files for the user under fixed names
instead, such as the report.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fairsure.common.progress import progress
from fairsure.study.plan.estimate import Forecast
from fairsure.study.plan.job import Job

POLL_SECONDS = 0.5
MAX_FRACTION_WHILE_RUNNING = 0.9  # A running job counts as no more than this far along.


class ProgressTracker:
    """Estimates the fraction of the work that is done, weighting each job by its expected time."""

    def __init__(self, forecast: Forecast) -> None:
        """Start with the jobs whose results are not cached, and the published ones."""
        plan = forecast.plan
        self.forecast = forecast
        self.folder = Path(plan.folder).absolute()
        self.cost_by_job_id = forecast.costs()
        # The stage "partial" reports on an unfinished workflow, and runs only when asked for.
        published = [job for job in plan.jobs.values() if job.published and job.stage != "partial"]
        # `plan.unfinished()` lists the jobs with no cached result, and never a published one.
        self.remaining_jobs = plan.unfinished() + published
        self.n_jobs = len(self.remaining_jobs)
        self.done_seconds = 0.0  # The sum of the finished jobs' expected times.
        self.start_time_by_job_id: dict[str, float] = {}

    def poll(self) -> tuple[float, str]:
        """Look at the folder, and return the fraction done and a status such as "3 of 9 jobs"."""
        # A published job's files may be left from an earlier run with other settings, so they are
        # looked at only after all the other jobs have finished.
        unpublished = [job for job in self.remaining_jobs if not job.published]
        jobs_to_check = unpublished if unpublished else list(self.remaining_jobs)
        for job in jobs_to_check:
            has_published = all((self.folder / path).exists() for path in job.outputs)
            if has_published if job.published else job.is_cached(self.folder):
                self._mark_finished(job)
        scratch = self.folder / "cache/scratch"
        running = [job for job in self.remaining_jobs if (scratch / job.id).exists()]
        running_seconds = sum(
            min(
                self._elapsed_seconds(job), MAX_FRACTION_WHILE_RUNNING * self._expected_seconds(job)
            )
            for job in running
        )
        total_seconds = self.done_seconds + sum(map(self._expected_seconds, self.remaining_jobs))
        status = f"{self.n_jobs - len(self.remaining_jobs)} of {self.n_jobs} jobs"
        if running:
            status += f" ({', '.join(dict.fromkeys(job.stage for job in running))})"
        return (self.done_seconds + running_seconds) / total_seconds, status

    def _mark_finished(self, job: Job) -> None:
        """Take the job off the remaining ones, and count its expected time as done."""
        self.remaining_jobs = [other for other in self.remaining_jobs if other is not job]
        # A "download" job may fetch the pretrained text encoder, and an "encode" job runs it.
        if job.stage == "download":  # The estimates improve once a text encoder's size is known.
            self.cost_by_job_id = self.forecast.costs()
        seconds = self._expected_seconds(job)
        if job.stage == "encode":  # Texts whose embeddings were cached took no time to encode.
            seconds = min(seconds, self._elapsed_seconds(job))
        self.done_seconds += seconds

    def _expected_seconds(self, job: Job) -> float:
        """Return the forecast of the job's running time."""
        return self.cost_by_job_id[job.id].seconds

    def _elapsed_seconds(self, job: Job) -> float:
        """Return how long the job has run, assuming that it began one poll before it was seen.

        A poll is one look at the folder. The first call for a job records its start time.
        """
        now = time.monotonic()
        return now - self.start_time_by_job_id.setdefault(job.id, now - POLL_SECONDS)


@contextmanager
def show_workflow_progress(forecast: Forecast) -> Iterator[None]:
    """Show the workflow's progress from a background thread for as long as this block runs."""
    tracker = ProgressTracker(forecast)
    block_ended = threading.Event()

    def poll_until_ended() -> None:
        """Update the progress display at each poll, until the caller's block has ended."""
        # This shows a bar with that title. `report_progress` takes a fraction and a status.
        with progress("Running") as report_progress:
            while not block_ended.wait(POLL_SECONDS):
                report_progress(*tracker.poll())

    thread = threading.Thread(target=poll_until_ended, daemon=True)
    thread.start()
    try:
        yield
    finally:
        block_ended.set()
        thread.join()
