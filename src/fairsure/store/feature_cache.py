"""This module caches the feature vectors of texts, so that several studies can share them.

A study is one run of the fairsure pipeline. The features come from a frozen text encoder, which is
one whose weights are not trained, so the same text always gets the same features.

The cache is a folder of parquet files, each with a column "text" that holds the hashes of texts,
and a column "features". Files are written whole and never changed, so parallel runs need no lock.
If one is missing or damaged, its texts are just encoded again.

`read_vectors` reads a parquet column of vectors as a NumPy matrix, and `to_vectors` makes such a
column. `write_table` takes a path, a table and its metadata. Reading a damaged file raises a
`FairsureError`.
"""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from fairsure.common.errors import FairsureError
from fairsure.store.files import read_table, read_vectors, to_vectors, write_table

FOLDER_ENVIRONMENT_VARIABLE = "FAIRSURE_CACHE"
MAX_ROWS_PER_FILE = 10_000
MAX_PARQUET_OVERHEAD = 1.1  # a file's size as a multiple of the size of its values
FILE_PATTERN = "features-*-*.parquet"  # a hash of the encoder, and then a hash of the texts


@dataclass(frozen=True)
class SharedFeatures:
    """The settings of the cache: its folder, and the most megabytes that it may take up."""

    folder: str
    megabytes: int


def shared_features(named_folder: Path | None, megabytes: int) -> SharedFeatures | None:
    """Return the settings of the cache, or None if features are not to be shared.

    Texts can be partly recovered from their features. So they are shared only if the user chooses a
    folder, and allows it more than 0 megabytes. The folder is `named_folder`, from the study's
    config, or else the environment variable FAIRSURE_CACHE.
    """
    has_folder = bool(named_folder or os.environ.get(FOLDER_ENVIRONMENT_VARIABLE))
    if not megabytes or not has_folder:
        return None
    return SharedFeatures(folder=str(cache_folder(named_folder)), megabytes=megabytes)


def cache_folder(named_folder: Path | None = None) -> Path:
    """Return the cache's folder, inside `named_folder` or else the one in $FAIRSURE_CACHE.

    If neither is set, it is inside the operating system's cache folder for this user. Nothing is
    written there, but the command `fairsure cache` looks there for files of earlier releases.
    """
    from platformdirs import user_cache_path  # The small distribution lacks it.

    parent = (
        named_folder or os.environ.get(FOLDER_ENVIRONMENT_VARIABLE) or user_cache_path("fairsure")
    )
    return Path(parent).expanduser().absolute() / "features"


def cached_files(folder: Path) -> dict[Path, os.stat_result]:
    """List the cache's files with their sizes and times.

    The list includes the hidden, half-written files that a killed run left behind.
    """
    status_by_file = {}
    for path in (*folder.glob(FILE_PATTERN), *folder.glob(f".*.{FILE_PATTERN}")):
        with suppress(FileNotFoundError):  # a parallel run has just deleted it
            status_by_file[path] = path.stat()
    return status_by_file


def trim(folder: Path, megabytes: float) -> None:
    """Shrink the cache to this size, keeping the most recently used files that fit."""
    free_bytes = megabytes * 1e6
    status_by_file = cached_files(folder)
    for path in sorted(status_by_file, key=lambda file: -status_by_file[file].st_mtime):
        file_bytes = status_by_file[path].st_size
        if file_bytes < free_bytes:
            free_bytes -= file_bytes
        else:
            path.unlink(missing_ok=True)


@dataclass(frozen=True)
class FeatureCache:
    """The cached features of one encoder."""

    folder: Path
    encoder: str  # a hash of everything that determines a text's features, other than the text
    megabytes: int  # the most that the whole folder may take up

    def find(self, text_hashes: Sequence[bytes]) -> dict[bytes, np.ndarray]:
        """Return the feature vector of each of these texts that is in the cache, by its hash."""
        still_wanted = set(text_hashes)
        features_by_hash: dict[bytes, np.ndarray] = {}
        for path in sorted(self.folder.glob(f"features-{self.encoder}-*.parquet")):
            with suppress(FairsureError, OSError):  # the file is damaged, or was just deleted
                file_hashes = read_table(path, ["text"])["text"].to_pylist()
                rows = [row for row, hashed in enumerate(file_hashes) if hashed in still_wanted]
                if not rows:
                    continue
                features = read_vectors(path, "features")[rows]
                features_by_hash |= zip((file_hashes[row] for row in rows), features, strict=True)
                still_wanted.difference_update(file_hashes)
                os.utime(path)  # marks it as recently used, for `trim`
        return features_by_hash

    def keep(self, text_hashes: Sequence[bytes], features: np.ndarray) -> None:
        """Add features (texts × dimensions) to the cache, as many as its size limit allows.

        Older files are deleted to make room.
        """
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        row_bytes = MAX_PARQUET_OVERHEAD * (features[0].nbytes + len(text_hashes[0]))
        rows_that_fit = min(len(text_hashes), int(self.megabytes * 1e6 / row_bytes))
        for start in range(0, rows_that_fit, MAX_ROWS_PER_FILE):
            rows = slice(start, min(start + MAX_ROWS_PER_FILE, rows_that_fit))
            file_hash = hashlib.sha256(b"".join(text_hashes[rows])).hexdigest()[:24]
            table = pa.table({"text": text_hashes[rows], "features": to_vectors(features[rows])})
            write_table(self.folder / f"features-{self.encoder}-{file_hash}.parquet", table, {})
        trim(self.folder, self.megabytes)
