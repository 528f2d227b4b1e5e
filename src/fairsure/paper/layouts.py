"""Where the paper's data is published, how it is laid out, and how many rows each file has."""

import json
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fairsure.common.errors import FairsureError

HUB_BIOS = "bios_hub"
NOT_THE_PAPERS = (
    "These are not the paper's rows: Bios comes from another crawl, LabHC/bias_in_bios."
)
# The paper's nine, by their codes on the Hub.
PROFESSIONS = {
    2: "attorney",
    6: "dentist",
    11: "journalist",
    13: "nurse",
    18: "photographer",
    19: "physician",
    22: "psychologist",
    25: "surgeon",
    26: "teacher",
}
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


class _PlainUnpickler(pickle.Unpickler):
    """With no global to call, a pickle can run no code."""

    def find_class(self, module: str, name: str) -> Any:
        raise FairsureError(f"it names {module}.{name}, and only plain values are read")


def _is_plain(value: object) -> bool:
    if isinstance(value, list):
        return all(isinstance(item, str | int | float) for item in value)
    return value is None or isinstance(value, str | int | float)


def _pickled_bios(path: Path) -> pa.Table:
    try:
        with path.open("rb") as file:
            rows = _PlainUnpickler(file).load()
    except Exception as fault:  # a damaged pickle can raise nearly anything
        raise ValueError(f"it is no pickle of plain values: {fault}") from fault
    if not isinstance(rows, list) or not all(
        isinstance(row, dict) and all(map(_is_plain, row.values())) for row in rows
    ):
        raise ValueError("it must hold a list of dicts of plain strings and numbers")
    texts, jobs, genders = ([row[key] for row in rows] for key in ("hard_text", "p", "g"))
    if not all(isinstance(value, str) for value in (*texts, *jobs)) or {*genders} - {"f", "m"}:
        raise ValueError("each row needs the strings hard_text and p, and f or m as g")
    return _bios(texts, jobs, [gender == "f" for gender in genders])


def _hub_bios(path: Path) -> pa.Table:
    rows = pq.read_table(path, columns=["hard_text", "profession", "gender"]).to_pydict()
    jobs = [PROFESSIONS.get(code, "other") for code in rows["profession"]]
    return _bios(rows["hard_text"], jobs, [gender == 1 for gender in rows["gender"]])


def _bios(texts: list[str], jobs: list[str], are_women: list[bool]) -> pa.Table:
    groups = ["female" if is_woman else "male" for is_woman in are_women]
    return pa.table({"text": texts, "label": jobs, "group": groups})


@dataclass(frozen=True)
class SourceLayout:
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
    "bios": SourceLayout(
        "https://storage.googleapis.com/ai2i/nullspace/biasbios/",
        None,
        {"train.pickle": 255_710, "dev.pickle": 39_369, "test.pickle": 98_344},
        _pickled_bios,
        slack=100,
    ),
    HUB_BIOS: SourceLayout(
        "LabHC/bias_in_bios",
        "052f01de644dba841176e0449528b41f27d94a61",
        {
            "data/train-*.parquet": 257_478,
            "data/dev-*.parquet": 39_642,
            "data/test-*.parquet": 99_069,
        },
        _hub_bios,
    ),
    "moji": SourceLayout(
        "https://raw.githubusercontent.com/mbzuai-nlp/fairlib_uncertainty/"
        "75f9a6eb92496f32fab0be6bec225a48bad0cf92/data/src/Moji/text_moji/",
        None,
        {f"{cell}_text": lines for cell, lines in MOJI_LINES.items()},
        _lines,
        slack=1000,
    ),
    "deepmoji": SourceLayout(
        "https://storage.googleapis.com/ai2i/nullspace/deepmoji/",
        None,
        {f"{cell}.npy": 44_000 for cell in MOJI_CELLS},
        _encodings,
        slack=1,
    ),
    "imdb": SourceLayout(
        "stanfordnlp/imdb",
        "e6281661ce1c48d982bc483cf8a173c1bbeb5d31",
        {"plain_text/test-00000-of-00001.parquet": 25_000},
        _column("text"),
    ),
    "20newsgroups": SourceLayout("scikit-learn", None, {"test.jsonl": 7532}, _json_texts),
    "trec": SourceLayout("SetFit/TREC-QC", None, {"test.jsonl": 500}, _json_texts),
    "sst2": SourceLayout(
        "stanfordnlp/sst2",
        "8d51e7e4887a4caaa95b3fbebbf53c0490b58bbb",
        {"data/validation-00000-of-00001.parquet": 872},
        _column("sentence"),
    ),
    "wmt16": SourceLayout(
        "wmt/wmt16",
        "41d8a4013aa1489f28fea60ec0932af246086482",
        {"de-en/test-00000-of-00001.parquet": 2999},
        lambda path: [pair["en"] for pair in _column("translation")(path)],
        slack=1,
    ),
}
