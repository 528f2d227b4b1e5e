"""The progress of a running workflow, read off its folder."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fairsure.common.progress import progress
from fairsure.study.plan.estimate import Forecast
from fairsure.study.plan.job import Job

LOOK_SECONDS = 0.5
MOST_CREDIT = 0.9  # of its estimate, for a job that is still running


class Watch:
    """The share of the work that is done. Jobs are weighed by their estimated times."""

    def __init__(self, forecast: Forecast) -> None:
        plan, self.forecast = forecast.plan, forecast
        self.root, self.costs = Path(plan.folder).absolute(), forecast.costs()
        last = [job for job in plan.jobs.values() if job.published and job.stage != "partial"]
        self.left = plan.unfinished() + last
        self.count, self.done_seconds = len(self.left), 0.0
        self.began: dict[str, float] = {}

    def look(self) -> tuple[float, str]:
        # What has a fixed name may be there from earlier settings, so it counts only at the end.
        for job in [job for job in self.left if not job.published] or [*self.left]:
            if all((self.root / path).exists() for path in job.outputs):
                self._finish(job)
        running = [job for job in self.left if (self.root / "cache/scratch" / job.id).exists()]
        credit = sum(min(self._age(job), MOST_CREDIT * self._weight(job)) for job in running)
        whole = self.done_seconds + sum(map(self._weight, self.left))
        stages = ", ".join(dict.fromkeys(job.stage for job in running))
        words = f"{self.count - len(self.left)} of {self.count} jobs"
        return (self.done_seconds + credit) / whole, f"{words} ({stages})" if stages else words

    def _finish(self, job: Job) -> None:
        self.left = [other for other in self.left if other is not job]
        if job.stage == "download":
            self.costs = self.forecast.costs()
        # Texts that were in the user's cache took no time, whatever the estimate.
        most = self._age(job) if job.stage == "encode" else math.inf
        self.done_seconds += min(self._weight(job), most)

    def _weight(self, job: Job) -> float:
        return self.costs[job.id].seconds

    def _age(self, job: Job) -> float:
        """Since it was first seen."""
        return time.monotonic() - self.began.setdefault(job.id, time.monotonic() - LOOK_SECONDS)


@contextmanager
def watched(forecast: Forecast) -> Iterator[None]:
    watch, over = Watch(forecast), threading.Event()

    def show() -> None:
        with progress("Running") as report:
            while not over.wait(LOOK_SECONDS):
                report(*watch.look())

    watcher = threading.Thread(target=show, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
