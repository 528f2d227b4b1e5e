"""Progress with the time left: a bar on a terminal, and elsewhere a line now and then."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Report = Callable[[float, str], None]  # the share of the work that is done, and a few words
LINE_SECONDS = 30


@contextmanager
def progress(title: str) -> Iterator[Report]:
    started = shown = time.monotonic()

    def text(share: float, words: str) -> str:
        if share < 0.02:
            return words
        return f"{words}, about {duration((time.monotonic() - started) * (1 / share - 1))} left"

    def line(share: float, words: str) -> None:
        nonlocal shown
        # Long work gets ever fewer lines.
        if time.monotonic() - shown > max(LINE_SECONDS, (shown - started) / 10):
            shown = time.monotonic()
            print(f"{title}: {text(share, words)}", file=sys.stderr, flush=True)

    if not sys.stderr.isatty():
        yield line
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = TextColumn(title), BarColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=1)
        yield lambda share, words: bar.update(task, completed=share, description=text(share, words))


def with_progress(items: Sequence[Item], title: str) -> Iterator[Item]:
    with progress(title) as report:
        for done, item in enumerate(items, 1):
            yield item
            report(done / len(items), f"{done:,} of {len(items):,}")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} hours"
