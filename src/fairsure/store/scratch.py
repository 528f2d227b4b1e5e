"""This module makes temporary files and folders, and cleans up those that a killed process left.

A temporary name holds the host and the id of the process that made it. So the next process can
tell which ones have been abandoned.
"""

import os
import re
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fairsure.common.errors import FairsureError

# In a glob pattern, this stands for any name but a temporary one, which starts with a dot.
FINISHED = "[!.]*"
TEMPORARY_NAME = re.compile(
    r"\.fairsure-partial-(?P<host>\w*)-(?P<process_id>\d+)\.(?P<target_name>.+)", re.DOTALL
)


def _host_name() -> str:
    """Return this machine's name in a short form that is safe in a file name."""
    return re.sub(r"\W", "", socket.gethostname())[:24]


def _temporary_prefix() -> str:
    """Return the start of the name of each temporary file or folder that this process makes.

    The word "partial" in it marks the file as unfinished.
    """
    return f".fairsure-partial-{_host_name()}-{os.getpid()}."


def _is_running(process_id: int) -> bool:
    """Return whether a process on this machine is alive, or True if there is no way to tell."""
    if os.name != "posix":  # on Windows, signal 0 is no harmless probe and would end the process
        return True
    with suppress(PermissionError):  # the process exists, and belongs to another user
        try:
            os.kill(process_id, 0)
        except ProcessLookupError:
            return False
    return True


def _remove_abandoned(folder: Path, target_name: str | None = None) -> None:
    """Delete the abandoned temporary files and folders in a folder.

    One from this machine is abandoned if its process has ended. Another machine's processes cannot
    be seen, so one from there counts as abandoned only if it was meant to become `target_name`,
    the file that the caller is about to write.
    """
    for path in folder.glob(".fairsure-partial-*"):
        match = TEMPORARY_NAME.fullmatch(path.name)
        if not match:
            continue
        if match["host"] == _host_name():
            is_abandoned = not _is_running(int(match["process_id"]))
        else:
            is_abandoned = match["target_name"] == target_name
        if not is_abandoned:
            continue
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path.parent, path.name)
    temporary_path = path.with_name(_temporary_prefix() + path.name)
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a new folder among the system's temporary files, and delete it afterwards.

    Only the current user can read it.
    """
    _remove_abandoned(Path(tempfile.gettempdir()))
    with tempfile.TemporaryDirectory(prefix=_temporary_prefix()) as folder:
        yield Path(folder)


def check_writable(folder: Path) -> None:
    """Raise an error if an output folder cannot be made or written in, without making it.

    Commands call this first, so that they do not fail only after all their work.
    """
    folder_and_parents = (folder.absolute(), *folder.absolute().parents)
    nearest_existing = next(path for path in folder_and_parents if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=nearest_existing).close()
    except OSError as error:
        raise FairsureError(
            f"Nothing can be written in {folder}: {error.strerror}. Choose another folder."
        ) from error
