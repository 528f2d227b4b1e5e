"""The progress of a running workflow, read off its folder."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fairsure.plan.job import Job, Plan
from fairsure.progress import progress

LOOK_SECONDS = 0.5


@contextmanager
def watched(plan: Plan, seconds: dict[str, float]) -> Iterator[None]:
    """`seconds` are the jobs' estimates, which weigh them."""
    root, over = Path(plan.folder).absolute(), threading.Event()

    def is_done(job: Job) -> bool:
        return all((root / path).exists() for path in job.outputs)

    # What has a fixed name may be there from earlier settings, so it counts only at the end.
    waiting = [job for job in plan.jobs.values() if not job.published and not is_done(job)]
    last = [job for job in plan.jobs.values() if job.published and job.stage != "partial"]
    count, whole = len(waiting) + len(last), sum(seconds[job.id] for job in waiting + last)

    def watch() -> None:
        nonlocal waiting
        with progress("Running") as report:
            while not over.wait(LOOK_SECONDS):
                waiting = [job for job in waiting if not is_done(job)]
                left = waiting + [job for job in last if waiting or not is_done(job)]
                stages = {
                    job.stage: 1 for job in left if (root / "cache/scratch" / job.id).exists()
                }
                words = f"{count - len(left)} of {count} jobs" + f" ({', '.join(stages)})" * bool(
                    stages
                )
                report(1 - sum(seconds[job.id] for job in left) / whole, words)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
