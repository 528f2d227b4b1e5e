"""An audit's work on a few cores. A study's jobs are spread by Snakemake instead."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection, wait
from multiprocessing.sharedctypes import Synchronized
from typing import Any, TypeVar, cast

from threadpoolctl import threadpool_limits

from fairsure.common.errors import FairsureError
from fairsure.common.progress import with_progress

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_WORKERS = 4  # unless more are asked for: each needs memory of its own


def workers_for(cores: int | None) -> int:
    if sys.platform != "linux":  # elsewhere fork is unsafe
        return 1
    return cores or min(len(os.sched_getaffinity(0)), MOST_WORKERS)


def parallel_map(
    workers: int, work: Callable[[Item], Result], items: Sequence[Item], title: str
) -> list[Result]:
    """In order, with progress. Workers are forks, so only their results need to be copied."""
    with threadpool_limits(1):  # the count of threads changes how a matrix product rounds
        if (workers := min(workers, len(items))) < 2:
            return [work(item) for item in with_progress(items, title)]
        with _forked(workers, work, items) as pipes:
            return _gathered(pipes, len(items), title)


@contextmanager
def _forked(
    workers: int, work: Callable[[Item], Any], items: Sequence[Item]
) -> Iterator[list[Connection]]:
    """A pipe from each worker: the standard pools hang if one dies writing to their shared pipe."""
    forks, pipes = multiprocessing.get_context("fork"), []
    taken = forks.Value("q", 0)
    with ExitStack() as stack:
        with _interrupts_deferred():
            for _ in range(workers):
                ours, theirs = forks.Pipe(duplex=False)
                pipes.append(stack.enter_context(ours))
                worker = forks.Process(target=_work, args=(work, items, taken, theirs), daemon=True)
                with theirs:
                    worker.start()
                stack.callback(worker.join)
                stack.callback(worker.kill)
        yield pipes


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Ctrl-C in mid-fork would orphan a worker. Forks keep this handler, and so never see one."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught = []
    # Blocking the signal would not do: any other thread could still receive it.
    usual = signal.signal(signal.SIGINT, lambda *_: caught.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if caught:
            signal.raise_signal(signal.SIGINT)


def _gathered(pipes: list[Connection], count: int, title: str) -> list[Any]:
    outcomes: dict[int, Any] = {}
    for place in with_progress(range(count), title):
        try:
            while place not in outcomes:
                outcomes.update(cast(Connection, pipe).recv() for pipe in wait(pipes))
        except (EOFError, OSError) as fault:
            raise FairsureError(
                "A worker was killed, perhaps for lack of memory. --cores 1 needs the least."
            ) from fault
        if isinstance(outcomes[place], Exception):
            raise outcomes[place]
    return [outcomes[place] for place in range(count)]


def _work(
    work: Callable[[Item], Any], items: Sequence[Item], taken: "Synchronized[int]", pipe: Connection
) -> None:
    watch = threading.Thread(target=_die_with_parent, daemon=True)
    watch.start()
    while (place := _take(taken)) < len(items):
        try:
            pipe.send((place, work(items[place])))
        except Exception as fault:
            fault.add_note(traceback.format_exc())
            pipe.send((place, fault))
    watch.join()  # a closed pipe would mean that the worker was killed


def _take(taken: "Synchronized[int]") -> int:
    with taken.get_lock():
        taken.value += 1
        return taken.value - 1


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)
