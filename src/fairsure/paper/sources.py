"""Fetching the paper's data, or taking a user's copy, and checking that it is whole."""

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

RETRIES, TIMEOUT_SECONDS = 3, 60


def fetch(
    name: str, target: Path, copy: Path | None, pinned: dict[str, str], made_up: bool = False
) -> dict[str, str]:
    """Put a source's files into `target`, and return their SHA-256 sums."""
    source = SOURCES[name]
    if name == "20newsgroups":
        _newsgroups(copy, target)
    else:
        _link(source, copy or _download(name, source, pinned), target)
    sums: dict[str, str] = {}
    for pattern, expected in source.rows.items():
        files = source.files(target, pattern)
        where = f"{name}/{pattern} from {copy or source.address}"
        try:
            rows = sum(len(source.read(file)) for file in files)
        except (ValueError, KeyError, EOFError, OSError, pa.ArrowException) as fault:
            raise FairsureError(f"{where} is truncated or altered: {fault}") from fault
        if not made_up and abs(rows - expected) > source.slack:
            raise FairsureError(
                f"{where} is truncated or altered: {rows:,} rows, not {expected:,}."
            )
        sums |= {file.relative_to(target).as_posix(): checksum(file) for file in files}
    for file, expected_sum in pinned.items():
        if (found := sums.get(file.removeprefix(f"{name}/"))) != expected_sum.lower():
            raise FairsureError(
                f"{file} is truncated or altered: its SHA-256 is {found}, not {expected_sum}."
            )
    return sums


def _failed(name: str, fault: Exception) -> FairsureError:
    source = SOURCES[name]
    layout = "20news-bydate-test/" if name == "20newsgroups" else ", ".join(source.rows)
    other = (
        f" The Hub has another crawl, which is not the paper's rows: for that, set `source: "
        f"{HUB_BIOS}` under `data`, as in `setups: {{bert: {{data: {{source: {HUB_BIOS}}}}}}}`."
    )
    return FairsureError(
        f"{name} could not be downloaded from {source.address} ({fault}). To use a copy, put "
        f"{layout} in a folder and add `sources: {{{name}: FOLDER}}` to the config."
        + (other if name == "bios" else "")
    )


def _download(name: str, source: SourceLayout, pinned: dict[str, str]) -> Path:
    """A folder in the user's cache that holds the source."""
    try:
        if source.address.startswith("http"):
            return _from_urls(name, source, pinned)
        folder = hub.snapshot(source.address, source.revision, list(source.rows), "dataset")
    except Exception as fault:  # the clients and their HTTP libraries raise many kinds
        raise _failed(name, fault) from fault
    for pattern in source.rows:
        for file in source.files(folder, pattern):
            hub.verify(file)
    return folder


def _from_urls(name: str, source: SourceLayout, pinned: dict[str, str]) -> Path:
    import pooch

    folder = Path(pooch.os_cache("fairsure")) / name
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUT_SECONDS)
    for file in source.rows:
        # The sum from the first download stays beside the file, and exposes any later change.
        first = folder / f"{file}.sha256"
        known = pinned.get(f"{name}/{file}") or (first.read_text() if first.exists() else None)
        registry = {file: known or _announced_hash(source.address + file)}
        store = pooch.create(folder, source.address, registry=registry, retry_if_failed=RETRIES)
        first.write_text(checksum(Path(store.fetch(file, downloader=downloader))))
    return folder


def _announced_hash(url: str) -> str | None:
    """The MD5 that Google Cloud Storage states for a file."""
    import requests

    headers = requests.head(url, timeout=TIMEOUT_SECONDS, allow_redirects=True).headers
    found = re.search(r"md5=([^,\s]+)", headers.get("x-goog-hash", ""))
    return f"md5:{base64.b64decode(found[1]).hex()}" if found else None


def _link(source: SourceLayout, folder: Path, target: Path) -> None:
    for pattern in source.rows:
        for file in source.files(folder, pattern):
            place = target / file.relative_to(folder)
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, place)


def _newsgroups(copy: Path | None, target: Path) -> None:
    """The test posts with their headers, from scikit-learn or from the unpacked archive."""
    texts: Iterable[str]
    if copy:
        posts = SOURCES["20newsgroups"].files(copy, "20news-bydate-test/*/*")
        texts = (post.read_bytes().decode("latin-1") for post in posts)
    else:
        from sklearn.datasets import fetch_20newsgroups

        try:
            texts = fetch_20newsgroups(subset="test", shuffle=False, n_retries=RETRIES).data
        except Exception as fault:  # as above
            raise _failed("20newsgroups", fault) from fault
    target.mkdir(parents=True)
    (target / "test.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
