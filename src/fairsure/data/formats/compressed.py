"""This module opens a table's file, which may be gzipped, or be alone in a zip archive."""

import gzip
import zipfile
from pathlib import Path, PurePath
from typing import BinaryIO, cast

from fairsure.common.errors import FairsureError, short_list


def inner_name(path: Path) -> PurePath:
    """Return the name of the table in a file, such as rows.csv for rows.csv.gz."""
    if _is_zip_archive(path):
        return PurePath(_only_member(path).filename)
    return path.with_suffix("") if path.suffix.lower() in (".gz", ".zip") else path


def stated_size(path: Path) -> int:
    """Return a file's size in bytes, or for a zip archive the size of its table when unpacked."""
    return _only_member(path).file_size if _is_zip_archive(path) else path.stat().st_size


def open_unpacked(path: Path) -> BinaryIO:
    """Open a file for reading the bytes of the table in it."""
    if path.suffix.lower() == ".gz":
        return cast(BinaryIO, gzip.open(path))
    if path.suffix.lower() != ".zip":
        return path.open("rb")
    try:
        with zipfile.ZipFile(path) as archive:  # A member stays open after its archive is closed.
            return cast(BinaryIO, archive.open(_only_member(path).filename))
    except RuntimeError as error:  # It needs a password, or its compression is unknown.
        raise FairsureError(f"{path} cannot be unpacked ({error}). Unpack it first.") from error


def _is_zip_archive(path: Path) -> bool:
    """Return whether a file is named as a zip archive, and is one."""
    return path.suffix.lower() == ".zip" and zipfile.is_zipfile(path)


def _only_member(path: Path) -> zipfile.ZipInfo:
    """Return the one file in a zip archive, apart from the hidden ones that macOS adds."""
    try:
        with zipfile.ZipFile(path) as archive:
            files = [member for member in archive.infolist() if not member.is_dir()]
    except zipfile.BadZipFile as error:
        raise FairsureError(f"{path} cannot be read as zip: {error}") from error
    files = [member for member in files if not PurePath(member.filename).name.startswith(".")]
    if len(files) != 1:
        names = short_list(member.filename for member in files)
        raise FairsureError(f"{path} holds {len(files)} files ({names}). Unpack the one to read.")
    return files[0]
