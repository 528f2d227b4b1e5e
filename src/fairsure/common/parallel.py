"""A parallel `map` over forked worker processes, which stops cleanly on an error or on Ctrl-C.

It spreads the analysis of existing models' predictions over a few cores. The jobs of the training
pipeline do not need it, because Snakemake runs those in parallel.

`with_progress(items, title)` yields the items while it shows a progress bar. A `FairsureError` is
an error that the user can fix, which is printed without a traceback.
"""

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
DEFAULT_MAX_WORKERS = 4  # Each worker needs memory of its own, so more must be asked for.


def workers_for(cores: int | None) -> int:
    """Return how many worker processes to use, given the cores that the user asked for, if any."""
    if sys.platform != "linux":  # Forking is unsafe on other systems.
        return 1
    return cores or min(len(os.sched_getaffinity(0)), DEFAULT_MAX_WORKERS)


def parallel_map(
    workers: int,
    work: Callable[[Item], Result],
    items: Sequence[Item],
    title: str,
    meanwhile: Callable[[], object] = lambda: None,
) -> list[Result]:
    """Return `work(item)` for each item, in order, and show the progress under `title`.

    The workers are forks of this process, so only the results have to be pickled. With fewer than
    two workers or items, this process does the work itself. Otherwise it calls `meanwhile`, which
    can prepare the next step, before it waits for the workers.
    """
    workers = min(workers, len(items))
    # The number of threads changes how a matrix product rounds, so it is always one.
    with threadpool_limits(1):
        if workers < 2:
            return [work(item) for item in with_progress(items, title)]
        with _start_workers(workers, work, items) as pipes:
            meanwhile()
            return _collect_results(pipes, len(items), title)


@contextmanager
def _start_workers(
    workers: int, work: Callable[[Item], Any], items: Sequence[Item]
) -> Iterator[list[Connection]]:
    """Fork the workers, yield the pipes that their results come from, and kill them on leaving.

    Each worker has a pipe of its own. The standard library's pools share one pipe, and hang if a
    worker dies while it writes to it.
    """
    context = multiprocessing.get_context("fork")
    next_index = context.Value("q", 0)  # A 64-bit integer that all the workers share.
    pipes = []
    with ExitStack() as stack:
        with _defer_interrupts():
            for _ in range(workers):
                receiver, sender = context.Pipe(duplex=False)
                pipes.append(stack.enter_context(receiver))
                worker = context.Process(
                    target=_run_worker, args=(work, items, next_index, sender), daemon=True
                )
                with sender:
                    worker.start()
                stack.callback(worker.join)
                stack.callback(worker.kill)
        yield pipes


@contextmanager
def _defer_interrupts() -> Iterator[None]:
    """Delay any Ctrl-C until the end of this block, since one during a fork would orphan a worker.

    Workers that are forked in the block inherit its signal handler, and so never react to Ctrl-C.
    Only the main thread can set a handler, so in any other thread this does nothing.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    interrupts = []
    # Blocking the signal would not be enough, because any other thread could still receive it.
    previous_handler = signal.signal(signal.SIGINT, lambda *_: interrupts.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if interrupts:
            signal.raise_signal(signal.SIGINT)


def _collect_results(pipes: list[Connection], n_items: int, title: str) -> list[Any]:
    """Receive the workers' results, and return them in the order of the items.

    A worker sends pairs of an item's index and its result or exception. The exception of the
    earliest item that failed is raised here.
    """
    results: dict[int, Any] = {}
    for index in with_progress(range(n_items), title):
        try:
            while index not in results:
                results.update(cast(Connection, pipe).recv() for pipe in wait(pipes))
        except (EOFError, OSError) as error:
            raise FairsureError(
                "A worker was killed, perhaps for lack of memory. --cores 1 needs the least."
            ) from error
        if isinstance(results[index], Exception):
            raise results[index]
    return [results[index] for index in range(n_items)]


def _run_worker(
    work: Callable[[Item], Any],
    items: Sequence[Item],
    next_index: "Synchronized[int]",
    pipe: Connection,
) -> None:
    """Process items until none is left, and send each one's index with its result or exception.

    `next_index` is a counter that all the workers share, so that each item is taken only once.
    """
    parent_watcher = threading.Thread(target=_exit_with_parent, daemon=True)
    parent_watcher.start()
    while (index := _claim_index(next_index)) < len(items):
        try:
            pipe.send((index, work(items[index])))
        except Exception as error:
            error.add_note(traceback.format_exc())
            pipe.send((index, error))
    # Stay alive until killed, because the parent takes a closed pipe to mean that a worker died.
    parent_watcher.join()


def _claim_index(next_index: "Synchronized[int]") -> int:
    """Return the index of the next item that no worker has taken, and advance the shared count."""
    with next_index.get_lock():
        next_index.value += 1
        return next_index.value - 1


def _exit_with_parent() -> None:
    """Wait until the parent process ends, and then end this worker, so that it is not orphaned."""
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)
