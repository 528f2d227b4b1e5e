"""An audit's work on a few cores. A study's jobs are spread by Snakemake instead."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from fairsure.errors import FairsureError
from fairsure.progress import counted

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_WORKERS = 4  # unless more are asked for: each needs memory of its own
_work: Callable[[int], Any]  # a worker's


def workers_for(cores: int | None) -> int:
    if sys.platform != "linux":  # elsewhere fork is unsafe
        return 1
    return cores or min(len(os.sched_getaffinity(0)), MOST_WORKERS)


def map_on(
    workers: int, work: Callable[[Item], Result], items: Sequence[Item], title: str
) -> list[Result]:
    """In order, with progress. Workers are forks, so only their results need to be copied."""
    if (workers := min(workers, len(items))) < 2:
        return [work(item) for item in counted(items, title)]
    forks = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(workers, forks, _begin, (lambda place: work(items[place]),))
    try:
        pending = [pool.submit(_do, place) for place in range(len(items))]
        return [future.result() for future in counted(pending, title)]
    except BrokenExecutor as fault:
        raise FairsureError(
            "A worker was killed, perhaps for lack of memory. --cores 1 needs the least."
        ) from fault
    finally:
        pool.shutdown(cancel_futures=True)


def _begin(work: Callable[[int], Any]) -> None:
    global _work
    _work = work
    threadpool_limits(1)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the parent says what happened
    threading.Thread(target=_die_with_parent, daemon=True).start()


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)


def _do(place: int) -> Any:
    return _work(place)
