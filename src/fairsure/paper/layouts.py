"""List the data sets of Kuzmin et al. (2023): where each is published, and how to read its files.

- *Bios* is biographies, labelled by profession and grouped by gender. The paper's version is in
  pickle files. The Hugging Face Hub has another, which was crawled separately and has other rows.
- *Moji* is tweets, labelled happy or sad and grouped by dialect: African American English (AAE) or
  Standard American English (SAE). It has one file for each *cell*, which is the rows of one class
  in one group. "deepmoji" is the same task as feature vectors from the model DeepMoji.
- The other data sets are unrelated texts, which serve as out-of-distribution rows.

Each value of `SOURCES` is a `SourceLayout`, and its key is the name by which the user's config file
can give a local folder for it, under `sources`. A `FairsureError` is shown to the user without a
traceback.
"""

import json
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fairsure.common.errors import FairsureError

HUB_BIOS = "bios_hub"  # the name of the Hub's version of Bios
# The notice on every output that was made from that version.
NOT_THE_PAPERS = (
    "These are not the paper's rows: Bios comes from another crawl, LabHC/bias_in_bios."
)
# The nine professions that the paper keeps, by their codes in the Hub's version.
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
# Each cell's class and group. Its name gives the sentiment, and then whether the dialect is AAE.
MOJI_CELLS = {
    "pos_pos": ("happy", "AAE"),
    "pos_neg": ("happy", "SAE"),
    "neg_pos": ("sad", "AAE"),
    "neg_neg": ("sad", "SAE"),
}
MOJI_LINE_COUNTS = {"pos_pos": 73_100, "pos_neg": 100_000, "neg_pos": 44_060, "neg_neg": 100_000}
DEEPMOJI_WIDTH = 2304  # the number of features per tweet


def _read_lines(path: Path) -> list[bytes]:
    """Read a file's undecoded lines, split at newlines only."""
    # `splitlines` would also split at a carriage return, which a tweet may hold.
    return path.read_bytes().removesuffix(b"\n").split(b"\n")


def _read_parquet_column(path: Path, column: str) -> list[Any]:
    """Read one column of a parquet file as a list."""
    return pq.read_table(path, columns=[column])[column].to_pylist()


def _read_english_sentences(path: Path) -> list[str]:
    """Read the English side of a parquet file of translated sentence pairs."""
    return [pair["en"] for pair in _read_parquet_column(path, "translation")]


def _read_json_lines_texts(path: Path) -> list[str]:
    """Read the field "text" from a file with one JSON object per line."""
    return [json.loads(line)["text"] for line in _read_lines(path)]


def _read_deepmoji_features(path: Path) -> np.ndarray:
    """Memory-map an array of tweets × features, and check its shape."""
    features = np.load(path, mmap_mode="r", allow_pickle=False)
    if features.shape[1:] != (DEEPMOJI_WIDTH,):
        raise ValueError(f"its shape is {features.shape}, not rows × {DEEPMOJI_WIDTH}")
    return features


class _PlainUnpickler(pickle.Unpickler):
    """An unpickler that loads only plain data, such as lists, dicts, strings and numbers."""

    def find_class(self, module: str, name: str) -> Any:
        """Refuse every class and function that a pickle asks for, so that it can run no code."""
        raise FairsureError(f"it names {module}.{name}, and only plain values are read")


def _is_plain(value: object) -> bool:
    """Return whether a value is None, a string, a number, or a list of strings and numbers."""
    if isinstance(value, list):
        return all(isinstance(item, str | int | float) for item in value)
    return value is None or isinstance(value, str | int | float)


def _read_pickled_bios(path: Path) -> pa.Table:
    """Read a file of the paper's Bios without running any code from it, and check its rows.

    The file is a list of dicts. In each, "hard_text" is the biography, "p" is the profession, and
    "g" is the gender, "f" or "m". Anything else raises a ValueError, or a KeyError for a missing
    key.
    """
    try:
        with path.open("rb") as file:
            rows = _PlainUnpickler(file).load()
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ValueError(f"it is not a pickle of plain values: {error}") from error
    if not isinstance(rows, list) or not all(
        isinstance(row, dict) and all(map(_is_plain, row.values())) for row in rows
    ):
        raise ValueError("it must hold a list of dicts of plain strings and numbers")
    texts = [row["hard_text"] for row in rows]
    professions = [row["p"] for row in rows]
    genders = [row["g"] for row in rows]
    are_strings = all(isinstance(value, str) for value in (*texts, *professions))
    if not are_strings or not set(genders) <= {"f", "m"}:
        raise ValueError("each row needs the strings hard_text and p, and f or m as g")
    return _build_bios_table(texts, professions, is_female=[gender == "f" for gender in genders])


def _read_hub_bios(path: Path) -> pa.Table:
    """Read a file of the Hub's Bios, whose biographies are in the column "hard_text".

    A profession that the paper does not keep becomes "other".
    """
    columns = pq.read_table(path, columns=["hard_text", "profession", "gender"]).to_pydict()
    professions = [PROFESSIONS.get(code, "other") for code in columns["profession"]]
    is_female = [gender == 1 for gender in columns["gender"]]  # the Hub codes male as 0
    return _build_bios_table(columns["hard_text"], professions, is_female)


def _build_bios_table(texts: list[str], professions: list[str], is_female: list[bool]) -> pa.Table:
    """Build the table that both versions of Bios are read into, with the gender as the group."""
    groups = ["female" if female else "male" for female in is_female]
    return pa.table({"text": texts, "label": professions, "group": groups})


@dataclass(frozen=True)
class SourceLayout:
    """Where one data set is published, which files it has, and how to read them.

    Attributes:
        address: The name of a data set on the Hub, the URL of a folder, or "scikit-learn".
        revision: The commit to download from the Hub, if one is pinned.
        rows_by_pattern: For each glob pattern, the number of rows that its files have together.
        read: Parses one file into something whose length is its number of rows.
        row_tolerance: How far a number of rows may be off, where it is only known roughly.
    """

    address: str
    revision: str | None
    rows_by_pattern: dict[str, int]
    read: Callable[[Path], Any]
    row_tolerance: int = 0

    def find_files(self, folder: Path, pattern: str) -> list[Path]:
        """Return the folder's files that match a glob pattern, sorted. Raise if there are none."""
        paths = sorted(folder.glob(pattern))
        if not paths:
            raise FairsureError(
                f"{folder} has no file {pattern}. Give a folder that has it under `sources` in the "
                "config."
            )
        return paths


SOURCES = {
    "bios": SourceLayout(
        address="https://storage.googleapis.com/ai2i/nullspace/biasbios/",
        revision=None,
        rows_by_pattern={"train.pickle": 255_710, "dev.pickle": 39_369, "test.pickle": 98_344},
        read=_read_pickled_bios,
        row_tolerance=100,
    ),
    HUB_BIOS: SourceLayout(
        address="LabHC/bias_in_bios",
        revision="052f01de644dba841176e0449528b41f27d94a61",
        rows_by_pattern={
            "data/train-*.parquet": 257_478,
            "data/dev-*.parquet": 39_642,
            "data/test-*.parquet": 99_069,
        },
        read=_read_hub_bios,
    ),
    "moji": SourceLayout(
        address="https://raw.githubusercontent.com/mbzuai-nlp/fairlib_uncertainty/"
        "75f9a6eb92496f32fab0be6bec225a48bad0cf92/data/src/Moji/text_moji/",
        revision=None,
        rows_by_pattern={f"{cell}_text": lines for cell, lines in MOJI_LINE_COUNTS.items()},
        read=_read_lines,
        row_tolerance=1000,
    ),
    "deepmoji": SourceLayout(
        address="https://storage.googleapis.com/ai2i/nullspace/deepmoji/",
        revision=None,
        rows_by_pattern={f"{cell}.npy": 44_000 for cell in MOJI_CELLS},
        read=_read_deepmoji_features,
        row_tolerance=1,
    ),
    "imdb": SourceLayout(
        address="stanfordnlp/imdb",
        revision="e6281661ce1c48d982bc483cf8a173c1bbeb5d31",
        rows_by_pattern={"plain_text/test-00000-of-00001.parquet": 25_000},
        read=partial(_read_parquet_column, column="text"),
    ),
    "20newsgroups": SourceLayout(
        address="scikit-learn",
        revision=None,
        rows_by_pattern={"test.jsonl": 7532},
        read=_read_json_lines_texts,
    ),
    "trec": SourceLayout(
        address="SetFit/TREC-QC",
        revision=None,
        rows_by_pattern={"test.jsonl": 500},
        read=_read_json_lines_texts,
    ),
    "sst2": SourceLayout(
        address="stanfordnlp/sst2",
        revision="8d51e7e4887a4caaa95b3fbebbf53c0490b58bbb",
        rows_by_pattern={"data/validation-00000-of-00001.parquet": 872},
        read=partial(_read_parquet_column, column="sentence"),
    ),
    "wmt16": SourceLayout(
        address="wmt/wmt16",
        revision="41d8a4013aa1489f28fea60ec0932af246086482",
        rows_by_pattern={"de-en/test-00000-of-00001.parquet": 2999},
        read=_read_english_sentences,
        row_tolerance=1,
    ),
}
