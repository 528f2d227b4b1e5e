"""Where the paper's data is published, how it is laid out, and how many rows each file has."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from fairsure.errors import FairsureError

MOJI_CELLS = {
    "pos_pos": ("happy", "AAE"),
    "pos_neg": ("happy", "SAE"),
    "neg_pos": ("sad", "AAE"),
    "neg_neg": ("sad", "SAE"),
}
MOJI_LINES = {"pos_pos": 73_100, "pos_neg": 100_000, "neg_pos": 44_060, "neg_neg": 100_000}
DEEPMOJI_WIDTH = 2304


def _lines(path: Path) -> list[bytes]:
    # Not splitlines: a tweet may hold a carriage return.
    return path.read_bytes().removesuffix(b"\n").split(b"\n")


def _column(name: str) -> Callable[[Path], list[Any]]:
    return lambda path: pq.read_table(path, columns=[name])[name].to_pylist()


def _json_texts(path: Path) -> list[str]:
    return [json.loads(line)["text"] for line in _lines(path)]


def _encodings(path: Path) -> np.ndarray:
    values = np.load(path, mmap_mode="r", allow_pickle=False)
    if values.shape[1:] != (DEEPMOJI_WIDTH,):
        raise ValueError(f"its shape is {values.shape}, not rows × {DEEPMOJI_WIDTH}")
    return values


@dataclass(frozen=True)
class Source:
    address: str  # a Hub data set, the URL of a folder, or "scikit-learn"
    revision: str | None
    rows: dict[str, int]  # by file pattern
    read: Callable[[Path], Any]
    slack: int = 0  # how far a count may be off, where it is only known roughly

    def files(self, folder: Path, pattern: str) -> list[Path]:
        if not (found := sorted(folder.glob(pattern))):
            raise FairsureError(f"{folder} has no file {pattern}.")
        return found


SOURCES = {
    "bios": Source(
        "LabHC/bias_in_bios",
        "052f01de644dba841176e0449528b41f27d94a61",
        {
            "data/train-*.parquet": 257_478,
            "data/dev-*.parquet": 39_642,
            "data/test-*.parquet": 99_069,
        },
        lambda path: pq.read_table(path, columns=["hard_text", "profession", "gender"]),
    ),
    "moji": Source(
        "https://raw.githubusercontent.com/mbzuai-nlp/fairlib_uncertainty/"
        "75f9a6eb92496f32fab0be6bec225a48bad0cf92/data/src/Moji/text_moji/",
        None,
        {f"{cell}_text": lines for cell, lines in MOJI_LINES.items()},
        _lines,
        slack=1000,
    ),
    "deepmoji": Source(
        "https://storage.googleapis.com/ai2i/nullspace/deepmoji/",
        None,
        {f"{cell}.npy": 44_000 for cell in MOJI_CELLS},
        _encodings,
        slack=1,
    ),
    "imdb": Source(
        "stanfordnlp/imdb",
        "e6281661ce1c48d982bc483cf8a173c1bbeb5d31",
        {"plain_text/test-00000-of-00001.parquet": 25_000},
        _column("text"),
    ),
    "20newsgroups": Source("scikit-learn", None, {"test.jsonl": 7532}, _json_texts),
    "trec": Source("SetFit/TREC-QC", None, {"test.jsonl": 500}, _json_texts),
    "sst2": Source(
        "stanfordnlp/sst2",
        "8d51e7e4887a4caaa95b3fbebbf53c0490b58bbb",
        {"data/validation-00000-of-00001.parquet": 872},
        _column("sentence"),
    ),
    "wmt16": Source(
        "wmt/wmt16",
        "41d8a4013aa1489f28fea60ec0932af246086482",
        {"de-en/test-00000-of-00001.parquet": 2999},
        lambda path: [pair["en"] for pair in _column("translation")(path)],
        slack=1,
    ),
}
