"""The progress of a running workflow, read off its folder."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fairsure.plan.estimate import Forecast
from fairsure.plan.job import Job
from fairsure.progress import progress

LOOK_SECONDS = 0.5


@contextmanager
def watched(forecast: Forecast) -> Iterator[None]:
    """The jobs are weighed by their estimated times."""
    plan = forecast.plan
    root, over = Path(plan.folder).absolute(), threading.Event()

    def is_done(job: Job) -> bool:
        return all((root / path).exists() for path in job.outputs)

    # What has a fixed name may be there from earlier settings, so it counts only at the end.
    waiting = [job for job in plan.jobs.values() if not job.published and not is_done(job)]
    last = [job for job in plan.jobs.values() if job.published and job.stage != "partial"]
    every = waiting + last

    def watch() -> None:
        left, costs = every, forecast.costs()
        with progress("Running") as report:
            while not over.wait(LOOK_SECONDS):
                done = {j.id: j for j in left if not j.published and is_done(j)}
                if any(job.stage == "download" for job in done.values()):
                    costs = forecast.costs()
                left = [job for job in left if job.id not in done]
                if all(job.published for job in left):
                    left = [job for job in left if not is_done(job)]
                stages = {
                    job.stage: 1 for job in left if (root / "cache/scratch" / job.id).exists()
                }
                words = f"{len(every) - len(left)} of {len(every)} jobs"
                words += f" ({', '.join(stages)})" * bool(stages)
                rest, whole = (sum(costs[job.id].seconds for job in jobs) for jobs in (left, every))
                report(1 - rest / whole, words)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
