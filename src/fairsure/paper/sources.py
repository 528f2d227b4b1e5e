"""Download a data set of Kuzmin et al. (2023), or take a user's copy, and check that it is intact.

A *source* is one such data set. `SOURCES` maps its name to its `SourceLayout`, which has its
`address` (a URL, or a name on the Hugging Face Hub), the glob patterns of its files with their
expected numbers of rows (`rows_by_pattern`), how far those may be off (`row_tolerance`), any commit
to take from the Hub (`revision`), and a function to `read` a file. Its `find_files` lists the files
that match a pattern, and raises an error if there are none.

*The config* is the user's configuration file. *Pinned* checksums are SHA-256 sums that the user
gave in the config, under keys of the form "<source>/<file name>". The source "bios" is the paper's
biographies, and `HUB_BIOS` names a separately crawled version of them on the Hub. `checksum`
computes a file's SHA-256. A `FairsureError` is shown to the user without a traceback.
"""

import base64
import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from fairsure.common.errors import FairsureError
from fairsure.data import hub
from fairsure.paper.layouts import HUB_BIOS, SOURCES, SourceLayout
from fairsure.store.files import checksum

DOWNLOAD_RETRIES = 3
TIMEOUT_SECONDS = 60


def fetch(
    source: str,
    target_folder: Path,
    local_copy: Path | None,
    pinned_checksums: dict[str, str],
    is_synthetic: bool = False,
) -> dict[str, str]:
    """Put a source's files into a folder, check them, and return their SHA-256 by relative path.

    The files are downloaded unless `local_copy` names a folder that has them. `is_synthetic` says
    that they are small generated files, whose numbers of rows are not checked. The source
    "20newsgroups" is the 20 Newsgroups posts, which are first converted to one file.
    """
    layout = SOURCES[source]
    if source == "20newsgroups":
        _fetch_newsgroups(local_copy, target_folder)
    else:
        origin = local_copy if local_copy else _download(source, layout, pinned_checksums)
        _copy_files(layout, origin, target_folder)
    checksums: dict[str, str] = {}
    remedy = f"To use another copy, add `sources: {{{source}: FOLDER}}` to the config."
    for pattern, expected_rows in layout.rows_by_pattern.items():
        paths = layout.find_files(target_folder, pattern)
        problem = f"{source}/{pattern} from {local_copy or layout.address} is truncated or altered"
        try:
            n_rows = sum(len(layout.read(path)) for path in paths)
        except (ValueError, KeyError, EOFError, OSError, pa.ArrowException) as error:
            raise FairsureError(f"{problem}: {error}. {remedy}") from error
        if not is_synthetic and abs(n_rows - expected_rows) > layout.row_tolerance:
            raise FairsureError(f"{problem}: {n_rows:,} rows, not {expected_rows:,}. {remedy}")
        checksums |= {path.relative_to(target_folder).as_posix(): checksum(path) for path in paths}
    _check_pinned_checksums(source, checksums, pinned_checksums)
    return checksums


def _check_pinned_checksums(
    source: str, checksums: dict[str, str], pinned_checksums: dict[str, str]
) -> None:
    """Raise an error if a file lacks the SHA-256 that the user pinned for it."""
    for file_name, expected in pinned_checksums.items():
        actual = checksums.get(file_name.removeprefix(f"{source}/"))
        if actual != expected.lower():
            raise FairsureError(
                f"{file_name} is truncated or altered: its SHA-256 is {actual}, not {expected}. "
                "Use another copy of the file, or correct `checksums` in the config."
            )


def _build_download_error(source: str, cause: Exception) -> FairsureError:
    """Build the error for a failed download, which says how to use a local copy instead.

    For "20newsgroups", the 20 Newsgroups posts, a copy is the test folder of their archive. In the
    message, `setups` is the config's section that lists each pair of a data set and a model, and
    "bert" is an example name for one.
    """
    layout = SOURCES[source]
    if source == "20newsgroups":
        needed_files = "20news-bydate-test/"
    else:
        needed_files = ", ".join(layout.rows_by_pattern)
    message = (
        f"{source} could not be downloaded from {layout.address} ({cause}). To use a copy, put "
        f"{needed_files} in a folder and add `sources: {{{source}: FOLDER}}` to the config."
    )
    if source == "bios":
        message += (
            f" The Hub has another crawl, which is not the paper's rows: for that, set `source: "
            f"{HUB_BIOS}` under `data`, as in `setups: {{bert: {{data: {{source: {HUB_BIOS}}}}}}}`."
        )
    return FairsureError(message)


def _download(source: str, layout: SourceLayout, pinned_checksums: dict[str, str]) -> Path:
    """Download a source into the user's cache, unless it is there, and return its folder.

    `hub.snapshot` downloads the matching files from a Hub repository of the type "dataset".
    `hub.verify` raises an error unless a file's content has the hash that the Hub's cache stores it
    under.
    """
    try:
        if layout.address.startswith("http"):
            return _download_from_urls(source, layout, pinned_checksums)
        patterns = list(layout.rows_by_pattern)
        folder = hub.snapshot(layout.address, layout.revision, patterns, "dataset")
    except Exception as error:  # the clients and their HTTP libraries raise many types of error
        raise _build_download_error(source, error) from error
    for pattern in layout.rows_by_pattern:
        for path in layout.find_files(folder, pattern):
            hub.verify(path)
    return folder


def _download_from_urls(
    source: str, layout: SourceLayout, pinned_checksums: dict[str, str]
) -> Path:
    """Download a source's files over HTTP with the library pooch, and return their cache folder.

    Each file is checked against the first of these that exists: its pinned checksum, the checksum
    that was saved beside it at an earlier download, and the hash that the server states. The saved
    checksum exposes any later change to the file.
    """
    import pooch

    folder = Path(pooch.os_cache("fairsure")) / source
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUT_SECONDS)
    for file_name in layout.rows_by_pattern:  # here each pattern is a plain file name
        saved_checksum_path = folder / f"{file_name}.sha256"
        expected_hash = pinned_checksums.get(f"{source}/{file_name}")
        if not expected_hash and saved_checksum_path.exists():
            expected_hash = saved_checksum_path.read_text()
        if not expected_hash:
            expected_hash = _request_server_hash(layout.address + file_name)
        cache = pooch.create(
            folder,
            layout.address,
            registry={file_name: expected_hash},
            retry_if_failed=DOWNLOAD_RETRIES,
        )
        path = Path(cache.fetch(file_name, downloader=downloader))
        saved_checksum_path.write_text(checksum(path))
    return folder


def _request_server_hash(url: str) -> str | None:
    """Return the MD5 that Google Cloud Storage states for a file, as "md5:<hex>", if it does."""
    import requests

    headers = requests.head(url, timeout=TIMEOUT_SECONDS, allow_redirects=True).headers
    match = re.search(r"md5=([^,\s]+)", headers.get("x-goog-hash", ""))
    return f"md5:{base64.b64decode(match[1]).hex()}" if match else None


def _copy_files(layout: SourceLayout, origin_folder: Path, target_folder: Path) -> None:
    """Copy a source's files from one folder to another, keeping their relative paths."""
    for pattern in layout.rows_by_pattern:
        for path in layout.find_files(origin_folder, pattern):
            destination = target_folder / path.relative_to(origin_folder)
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, destination)


def _fetch_newsgroups(local_copy: Path | None, target_folder: Path) -> None:
    """Write the test posts of 20 Newsgroups, with their headers, as one file of JSON lines.

    They come from the unpacked archive in `local_copy`, or else from scikit-learn's download.
    """
    texts: Iterable[str]
    if local_copy:
        posts = SOURCES["20newsgroups"].find_files(local_copy, "20news-bydate-test/*/*")
        texts = (post.read_bytes().decode("latin-1") for post in posts)
    else:
        from sklearn.datasets import fetch_20newsgroups

        try:
            texts = fetch_20newsgroups(
                subset="test", shuffle=False, n_retries=DOWNLOAD_RETRIES
            ).data
        except Exception as error:  # its HTTP library raises many types of error
            raise _build_download_error("20newsgroups", error) from error
    target_folder.mkdir(parents=True)
    lines = (json.dumps({"text": text}) + "\n" for text in texts)
    (target_folder / "test.jsonl").write_text("".join(lines))
