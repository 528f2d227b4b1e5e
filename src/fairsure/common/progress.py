"""This module shows the progress of long work on standard error, with the time that is left.

A terminal gets a progress bar. Any other stream, such as a log file, gets a line now and then.
"""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
# It takes the fraction of the work that is done, and a short status such as "3 of 10".
ReportProgress = Callable[[float, str], None]
MIN_SECONDS_BETWEEN_LINES = 30
MIN_FRACTION_FOR_ESTIMATE = 0.02  # The time left is shown once this much of the work is done.


@contextmanager
def progress(title: str) -> Iterator[ReportProgress]:
    """Show progress under this title, and yield the function that updates it."""
    start_time = last_line_time = time.monotonic()

    def add_time_left(fraction_done: float, status: str) -> str:
        """Append the remaining time to the status, assuming that the pace stays the same."""
        if fraction_done < MIN_FRACTION_FOR_ESTIMATE:
            return status
        seconds_left = (time.monotonic() - start_time) * (1 / fraction_done - 1)
        return f"{status}, about {duration(seconds_left)} left"

    def print_line(fraction_done: float, status: str) -> None:
        """Print the status if a line is due. The longer the work runs, the rarer the lines."""
        nonlocal last_line_time
        pause_seconds = max(MIN_SECONDS_BETWEEN_LINES, (last_line_time - start_time) / 10)
        if time.monotonic() - last_line_time > pause_seconds:
            last_line_time = time.monotonic()
            print(f"{title}: {add_time_left(fraction_done, status)}", file=sys.stderr, flush=True)

    if not sys.stderr.isatty():
        yield print_line
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = TextColumn(title), BarColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=1)
        yield lambda fraction_done, status: bar.update(
            task, completed=fraction_done, description=add_time_left(fraction_done, status)
        )


def with_progress(items: Sequence[Item], title: str) -> Iterator[Item]:
    """Yield the items, and show under this title how many of them the caller has finished."""
    with progress(title) as report_progress:
        for n_done, item in enumerate(items, 1):
            yield item
            report_progress(n_done / len(items), f"{n_done:,} of {len(items):,}")


def duration(seconds: float) -> str:
    """Write a duration in seconds, from 90 seconds in minutes, and from 90 minutes in hours."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} hours"
