"""Files and folders that are not finished yet. What a killed process leaves, the next removes."""

import os
import re
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fairsure.common.errors import FairsureError

PARTIAL = re.compile(r"\.fairsure-partial-(?P<host>\w*)-(?P<process>\d+)\.(?P<name>.+)", re.DOTALL)


def _host() -> str:
    return re.sub(r"\W", "", socket.gethostname())[:24]


def _prefix() -> str:
    return f".fairsure-partial-{_host()}-{os.getpid()}."


def _is_running(process: int) -> bool:
    if os.name != "posix":  # signal 0 would end it
        return True
    with suppress(PermissionError):  # it is another user's
        try:
            os.kill(process, 0)
        except ProcessLookupError:
            return False
    return True


def _remove_abandoned(folder: Path, name: str | None = None) -> None:
    """Those of this machine's dead processes, and another machine's tries at the same `name`."""
    for path in folder.glob(".fairsure-partial-*"):
        if not (left := PARTIAL.fullmatch(path.name)):
            continue
        is_local = left["host"] == _host()
        if _is_running(int(left["process"])) if is_local else left["name"] != name:
            continue
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path.parent, path.name)
    scratch = path.with_name(_prefix() + path.name)
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Among the system's temporary files, and readable by this user alone."""
    _remove_abandoned(Path(tempfile.gettempdir()))
    with tempfile.TemporaryDirectory(prefix=_prefix()) as name:
        yield Path(name)


def check_writable(folder: Path) -> None:
    """Refuse, before any work, a folder that cannot be made or written in."""
    nearest = next(p for p in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(p))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as fault:
        raise FairsureError(
            f"Nothing can be written in {folder}: {fault.strerror}. Choose another --out."
        ) from fault
