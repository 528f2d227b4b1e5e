"""The paper's splits, from the downloaded files."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.errors import FairsureError
from fairsure.data.dataset import Dataset
from fairsure.data.inputs.table import TableInput
from fairsure.data.inputs.text import TextInput
from fairsure.paper.layouts import HUB_BIOS, MOJI_CELLS, PROFESSIONS, SOURCES
from fairsure.store.files import checksum, read_json, reporting_damage, to_vectors

# Each Moji cell gives 20 units to training, then one each to validation and test.
MOJI_UNIT, MADE_UP_UNIT = 2000, 40
MOJI_SHORTFALL = 10  # the published shares show that a cell can be a row or two short
MOJI_MAJORITY = ("pos_pos", "neg_neg")
# In percentage points. Moji's shares follow from its recipe; Bios's depend on the row order.
PUBLISHED_TOLERANCE = {"bios": 0.5, "moji": 0.05}


def _contents(download: Path) -> tuple[str, dict[str, list[Any]]]:
    """The source's name, and what is in the files of each of its patterns."""
    record = read_json(download / "record.json")
    name, folder = record["settings"]["source"], download / "files"
    for file, expected in record["checksums"].items():
        with reporting_damage(folder / file):
            if checksum(folder / file) != expected:
                raise ValueError("it changed after the download")
    source = SOURCES[name]
    return name, {p: [source.read(file) for file in source.files(folder, p)] for p in source.rows}


def labelled(download: Path, sample: float, made_up: bool) -> Dataset:
    name, contents = _contents(download)
    if name in ("bios", HUB_BIOS):
        data = _bios(list(contents.values()))
    else:
        cells = {
            cell: content for cell, (content,) in zip(MOJI_CELLS, contents.values(), strict=True)
        }
        data = _moji(cells, MADE_UP_UNIT if made_up else MOJI_UNIT)
    if sample < 1:
        keep = _sample(len(data.rows), sample)
        data = Dataset(data.rows[keep].reset_index(drop=True), data.values.filter(keep), data.input)
    return data


def _sample(size: int, share: float) -> np.ndarray:
    return np.random.default_rng(0).permutation(size) < max(share * size, 1)


def _bios(tables: list[list[pa.Table]]) -> Dataset:
    parts = []
    for split, pieces in zip(("train", "validation", "test"), tables, strict=True):
        frame = pa.concat_tables(pieces).to_pandas()
        frame = frame[frame["label"].isin(PROFESSIONS.values())]
        parts.append(frame[: len(frame) // 2].assign(split=split))
    frame = pd.concat(parts, ignore_index=True)
    return Dataset(
        frame[["split", "label", "group"]], pa.table({"text": frame["text"]}), TextInput()
    )


def _moji(cells: dict[str, Any], unit: int) -> Dataset:
    parts, inputs = [], []
    for cell, content in cells.items():
        is_text = isinstance(content, list)
        if is_text:
            content = np.array(_valid_texts(content), object)
        # The authors shuffle the encodings with this seed, and leave the texts in file order.
        order = (
            np.arange(len(content))
            if is_text
            else np.random.RandomState(2020).permutation(len(content))
        )
        if len(order) < 22 * unit - MOJI_SHORTFALL:
            raise FairsureError(
                f"{cell} is truncated: {len(order):,} usable rows of {22 * unit:,}."
            )
        share = unit if cell in MOJI_MAJORITY else unit // 4
        label, group = MOJI_CELLS[cell]
        pools = order[: 20 * share], order[20 * unit : 21 * unit], order[21 * unit : 22 * unit]
        for split, pool in zip(("train", "validation", "test"), pools, strict=True):
            natural = (np.arange(len(pool)) < share) | (split == "train")
            parts.append(
                pd.DataFrame(
                    {"split": split, "label": label, "group": group, "imbalanced": natural}
                )
            )
            inputs.append(content[pool])
    rows, values = pd.concat(parts, ignore_index=True), np.concatenate(inputs)
    if is_text:
        return Dataset(rows, pa.table({"text": values.tolist()}), TextInput())
    features = to_vectors(values.astype(np.float32, copy=False))
    return Dataset(rows, pa.table({"features": features}), TableInput())


def _valid_texts(lines: list[bytes]) -> list[str]:
    texts = []
    for line in lines:
        try:
            texts.append(line.decode().strip())
        except UnicodeDecodeError:
            continue  # the authors drop these before they split
    return texts


def ood_texts(download: Path, sample: float) -> list[str]:
    ((texts,),) = _contents(download)[1].values()
    return [text for text, keep in zip(texts, _sample(len(texts), sample), strict=True) if keep]


def published(name: str) -> pd.DataFrame:
    with (files("fairsure.paper") / "published" / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)


@dataclass(frozen=True)
class Departure:
    """How far prepared splits are from the distributions in Tables 7 to 10."""

    points: float
    cell: str  # the one that is furthest
    differs: bool

    def __str__(self) -> str:
        return (
            f"The prepared splits {'DIFFER from' if self.differs else 'agree with'} the published "
            f"distributions: the largest difference is {self.points:.2f} points ({self.cell})."
        )


def published_shares() -> pd.DataFrame:
    """Tables 7 to 10, with our names for the groups and splits."""
    names = {"Female": "female", "Male": "male", "AA": "AAE", "SA": "SAE", "val": "validation"}
    return published("distributions").replace(names)


def against_published(source: str, cells: pd.DataFrame) -> Departure:
    dataset, theirs = "moji" if source.endswith("moji") else "bios", published_shares()
    keys = ["eval_split", "split", "label", "group"]
    both = theirs[theirs["dataset"] == dataset].merge(cells, "left", keys).fillna({"rows": 0})
    ours = 100 * both["rows"] / both.groupby(keys[:2])["rows"].transform("sum")
    gaps = (ours - both["percent"]).abs().fillna(100)
    worst = ", ".join(both.loc[gaps.idxmax(), keys])
    return Departure(gaps.max(), worst, gaps.max() > PUBLISHED_TOLERANCE[dataset])
