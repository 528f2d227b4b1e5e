"""This module has file locks that end with their holder, however that process dies.

Nobody waits on a lock for ever. A lock is the operating system's `flock` where the file system has
that. Elsewhere it is a lease: a file that its holder keeps renewing, and that a process on any host
may take over once it has gone unrenewed for `LEASE_SECONDS`.
"""

import errno
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from fairsure.common.errors import FairsureError

LEASE_SECONDS = 60.0
FLOCK_UNSUPPORTED_ERRORS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def locked(paths: Sequence[Path], wait: float, busy: str) -> Iterator[Path]:
    """Hold whichever of these lock files comes free first, and yield its path.

    If none comes free within `wait` seconds, raise an error whose message is `busy`.
    """
    locks = {path: _make_lock(path) for path in paths}
    if any(isinstance(lock, SoftFileLease) for lock in locks.values()):
        wait = max(wait, 1.5 * LEASE_SECONDS)  # long enough to see a dead holder's lease run out
    deadline = time.monotonic() + wait
    while True:
        for path, lock in locks.items():
            try:
                acquired_lock = lock.acquire(blocking=False)
            except Timeout:
                continue
            with acquired_lock:
                yield path
            return
        if time.monotonic() >= deadline:
            raise FairsureError(busy)
        time.sleep(0.2)


def _make_lock(path: Path) -> BaseFileLock:
    """Make a `flock` lock if a trial shows that the file system has those, and else a lease."""
    try:
        probe = FileLock(path.with_name(".probe"), fallback_to_soft=False)
        with suppress(Timeout), probe.acquire(blocking=False):
            pass
    except OSError as error:
        if error.errno not in FLOCK_UNSUPPORTED_ERRORS:
            raise
        return SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS)
    return FileLock(path)
