"""This module finds the images that a column of a user's table names, and reads them one by one.

A value there is a path from the table's folder, an image's bytes, a record with the fields "bytes"
and "path", or a `Link` to such a record in a parquet file. Only the paths and links are kept in
memory. An image's *hash* is of its file's content, and stands for it in a study's cache. A `Sheet`
is a user's table.
"""

import hashlib
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError, Problems, short_list
from fairsure.data.decoding import MAX_MEGABYTES, MISSING, TOO_LARGE, UnusableImageError, decode
from fairsure.data.formats.embedded import Link, RecordReader
from fairsure.data.sheet import Sheet

HASH_BYTES = 16
IMAGES_PER_CHECK = 8  # so many are decoded at once, each in a thread
MAX_ROWS_NAMED = 20
MIN_ROWS_FOR_WRONG_FOLDER = 10
FOLDER_ADVICE = "A path starts from the folder of the file that it is in."

Location = Path | Link | bytes | None


class Images:
    """The images of some rows, by their positions."""

    def __init__(self, locations: list[Location]) -> None:
        self._locations = locations
        self._reader: RecordReader | None = None  # of the parquet file that was last read

    @classmethod
    def of(cls, sheet: Sheet, column: str) -> Self:
        """Locate the images in a column, without reading any."""
        return cls([_locate(value, sheet.folder) for value in sheet.column(column).to_pylist()])

    @classmethod
    def joined(cls, parts: Iterable["Images"]) -> Self:
        """Put the rows of several tables one after another."""
        return cls([location for part in parts for location in part._locations])

    def __len__(self) -> int:
        return len(self._locations)

    def in_reading_order(self, positions: Iterable[int]) -> list[int]:
        """Sort positions so that each parquet file is read once, from its start to its end."""

        def place(position: int) -> tuple[str, int]:
            """Return a linked image's file and row. Any other keeps its position."""
            location = self._locations[position]
            if isinstance(location, Link):
                return str(location.file), location.row
            return "", position

        return sorted(positions, key=place)

    def content(self, position: int) -> bytes:
        """Read an image's file, or raise `UnusableImageError`."""
        location = self._locations[position]
        try:
            if isinstance(location, Link):
                location = _locate(self._read_record(location), location.file.parent)
            if isinstance(location, Path) and (file := _find_file(location)):
                _check_size(file.stat().st_size)
                return file.read_bytes()
        except FairsureError:
            raise
        except (OSError, ValueError) as error:
            raise UnusableImageError(MISSING) from error
        if not isinstance(location, bytes):
            raise UnusableImageError(MISSING)
        _check_size(len(location))
        return location

    def _read_record(self, link: Link) -> Any:
        """Read the record that a link leads to."""
        if not self._reader or (self._reader.file, self._reader.column) != link[:2]:
            if not link.file.is_file():
                raise FileNotFoundError(link.file)
            self._reader = RecordReader(link.file, link.column)
        return self._reader.follow(link)

    @cached_property
    def hashes(self) -> list[bytes | None]:
        """Each image's hash, or None if it is missing or its file is too large."""
        hashes: list[bytes | None] = [None] * len(self)
        for position in self.in_reading_order(range(len(self))):
            with suppress(UnusableImageError):
                hashes[position] = hashlib.sha256(self.content(position)).digest()[:HASH_BYTES]
        return hashes

    @property
    def keys(self) -> pd.Series:
        """The same hashes as a pandas column, by which equal images are found."""
        return pd.Series(self.hashes, dtype=object)

    def checksum(self) -> str:
        """Return one SHA-256 for all the images, in their order."""
        return hashlib.sha256(
            b"".join(each or bytes(HASH_BYTES) for each in self.hashes)
        ).hexdigest()

    def decoded(self, positions: Sequence[int], pool: ThreadPoolExecutor) -> list[Any]:
        """Read a few images and decode them in parallel. For an unusable one, give its error."""
        contents = [_or_its_error(self.content, position) for position in positions]
        return list(pool.map(partial(_or_its_error, decode), contents))

    def find_faults(self) -> Iterator[tuple[int, str]]:
        """Decode every image, and yield the position of each unusable one, with the reason."""
        positions = self.in_reading_order(range(len(self)))
        with ThreadPoolExecutor() as pool:
            for start in range(0, len(positions), IMAGES_PER_CHECK):
                batch = positions[start : start + IMAGES_PER_CHECK]
                for position, image in zip(batch, self.decoded(batch, pool), strict=True):
                    if isinstance(image, UnusableImageError):
                        yield position, str(image)


def _or_its_error(step: Callable[[Any], Any], value: Any) -> Any:
    """Apply one step of reading an image, and return its error or an earlier one as the result."""
    try:
        return value if isinstance(value, UnusableImageError) else step(value)
    except UnusableImageError as error:
        return error


def _find_file(path: Path) -> Path | None:
    """Return the regular file at a path, whichever way its accents are composed, or else None.

    A device or a pipe does not count, since it could be read without end.
    """
    spellings = (Path(unicodedata.normalize(form, str(path))) for form in ("NFC", "NFD"))
    return next((each for each in chain([path], spellings) if each.is_file()), None)


def _check_size(n_bytes: int) -> None:
    """Raise `UnusableImageError` if a file of this size is past the limit."""
    if n_bytes > MAX_MEGABYTES * 1e6:
        raise UnusableImageError(TOO_LARGE)


def _locate(value: Any, folder: Path) -> Location:
    """Say where the image in one value of a table is. `folder` is the table's."""
    if isinstance(value, dict):
        value = value.get("bytes") or value.get("path")
    if isinstance(value, bytes):
        return value
    if not isinstance(value, str):
        return None
    text = value.strip()
    if link := Link.parse(text):
        return link._replace(file=folder / link.file)
    return folder / text.replace("\\", "/")  # A table from Windows has backslashes.


def refuse_unusable_images(sheet: Sheet, column: str) -> None:
    """Raise one error that lists the rows of all unusable images, by what is wrong with them."""
    lines_by_fault = defaultdict(list)
    for position, fault in sorted(Images.of(sheet, column).find_faults()):
        lines_by_fault[fault].append(str(sheet.lines[position]))
    problems = Problems()
    for fault, lines in lines_by_fault.items():
        rows = f"{len(lines):,} rows:" if lines[1:] else "row"
        advice = FOLDER_ADVICE if fault == MISSING else "Replace the image, or remove its row."
        problems.messages.append(
            f"{sheet.source}, column {column!r}: {fault}, in {rows} "
            f"{short_list(lines, MAX_ROWS_NAMED)}. {advice}"
        )
    problems.raise_any()


def warn_of_unusable_images(sheet: Sheet, column: str, is_unusable: np.ndarray) -> None:
    """Warn that these new rows go to review, or raise an error if most rows would.

    The paths are then likely to be wrong, and to count so many rows as reviewed would flatter the
    policy's errors.
    """
    if not is_unusable.any():
        return
    problem = sheet.describe(column, is_unusable, "an image that is missing, damaged or too large")
    if is_unusable.sum() >= MIN_ROWS_FOR_WRONG_FOLDER and is_unusable.mean() > 0.5:
        raise FairsureError(f"{problem} That is most of the rows. {FOLDER_ADVICE}")
    warnings.warn(f"{problem} Those go to review.", stacklevel=2)
