"""Build the data splits of Kuzmin et al. (2023) from downloaded files, and read its tables.

That paper has two labelled data sets:

- *Bios* is biographies, labelled by profession and grouped by gender. `HUB_BIOS` names another
  version of it, on the Hugging Face Hub.
- *Moji* is tweets, labelled happy or sad and grouped by dialect: African American English (AAE) or
  Standard American English (SAE). It comes as texts, or as feature vectors from the model DeepMoji.
  It has one file for each *cell*, which is the rows of one class in one group. A cell is named by
  its sentiment and then by whether it is AAE, so "pos_neg" is happy SAE tweets.

The paper evaluates on "imbalanced" held-out sets, which are skewed like the training set, and on
"balanced" ones. The column `eval_split` says which. A `Dataset` holds a data frame of `rows`
(split, label and group), a table of the model's input `values`, and the type of that `input`:
`TextInput` for texts, or `TableInput` for feature vectors.

`SOURCES` maps each data set's name to its *layout*, which has the glob patterns of its files (the
keys of `rows_by_pattern`), a method `find_files` to list a pattern's matches, and a function to
`read` one. `MOJI_CELLS` maps each cell's name to its class and group. The values of `PROFESSIONS`
are the professions that the paper keeps. A `FairsureError` is shown to the user without a
traceback.
"""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.errors import FairsureError
from fairsure.data.dataset import Dataset
from fairsure.data.inputs.table import TableInput
from fairsure.data.inputs.text import TextInput
from fairsure.paper.layouts import HUB_BIOS, MOJI_CELLS, PROFESSIONS, SOURCES
from fairsure.store.files import checksum, read_json, reporting_damage, to_vectors

SPLITS = ("train", "validation", "test")
# Each Moji cell is cut into equal blocks: 20 for training, then one each for validation and test.
MOJI_TRAINING_BLOCKS = 20
MOJI_BLOCKS = MOJI_TRAINING_BLOCKS + 2
MOJI_BLOCK_ROWS = 2000
SYNTHETIC_MOJI_BLOCK_ROWS = 40
MAX_MISSING_MOJI_ROWS = 10  # the paper's percentages show that a cell can be a row or two short
MOJI_MAJORITY_CELLS = ("pos_pos", "neg_neg")
MOJI_MAJORITY_RATIO = 4  # a majority cell has this many times the rows of a minority cell
MOJI_SHUFFLE_SEED = 2020  # the one that the authors used
# How far a cell's share may be from the published one. Moji's shares follow from the way that it is
# cut, whereas those of Bios depend on the order of its rows.
TOLERANCE_PERCENTAGE_POINTS = {"bios": 0.5, "moji": 0.05}


class _Download(NamedTuple):
    """The parsed files of one downloaded data set."""

    source: str  # the data set's name in `SOURCES`
    contents: list[list[Any]]  # for each of its file patterns, the content of each matching file


def _read_download(download_folder: Path) -> _Download:
    """Parse a downloaded data set's files, after checking that none has changed since.

    The download left the files in the subfolder "files". Beside it, "record.json" has the data
    set's name, as "source", and each file's SHA-256, which `checksum` computes anew.
    """
    record = read_json(download_folder / "record.json")
    source = record["settings"]["source"]
    folder = download_folder / "files"
    for file_name, expected_checksum in record["checksums"].items():
        with reporting_damage(folder / file_name):  # turns an error into one that names the file
            if checksum(folder / file_name) != expected_checksum:
                raise ValueError("it changed after the download")
    layout = SOURCES[source]
    contents = []
    for pattern in layout.rows_by_pattern:
        contents.append([layout.read(path) for path in layout.find_files(folder, pattern)])
    return _Download(source=source, contents=contents)


def labelled(download_folder: Path, sample_fraction: float, is_synthetic: bool) -> Dataset:
    """Load a labelled data set, Bios or Moji, with the paper's splits.

    Only `sample_fraction` of the rows are kept, drawn with a fixed seed. `is_synthetic` says that
    the files are small generated ones, so the blocks of rows that Moji's splits are cut from are
    smaller.
    """
    download = _read_download(download_folder)
    if download.source in ("bios", HUB_BIOS):
        data = _split_bios(download.contents)
    else:
        content_by_cell = {
            cell: content for cell, (content,) in zip(MOJI_CELLS, download.contents, strict=True)
        }
        block_rows = SYNTHETIC_MOJI_BLOCK_ROWS if is_synthetic else MOJI_BLOCK_ROWS
        data = _split_moji(content_by_cell, block_rows)
    if sample_fraction < 1:
        is_kept = _draw_sample_mask(len(data.rows), sample_fraction)
        kept_rows = data.rows[is_kept].reset_index(drop=True)
        data = Dataset(rows=kept_rows, values=data.values.filter(is_kept), input=data.input)
    return data


def ood_texts(download_folder: Path, sample_fraction: float) -> list[str]:
    """Load the texts of an out-of-distribution (OOD) data set, which has exactly one file.

    Only `sample_fraction` of them are kept, drawn with a fixed seed.
    """
    [[texts]] = _read_download(download_folder).contents
    is_kept = _draw_sample_mask(len(texts), sample_fraction)
    return [text for text, keep in zip(texts, is_kept, strict=True) if keep]


def _draw_sample_mask(n_rows: int, fraction: float) -> np.ndarray:
    """Return a mask of a random fraction of the rows. It has at least one, and a fixed seed."""
    return np.random.default_rng(0).permutation(n_rows) < max(fraction * n_rows, 1)


def _split_bios(tables_by_split: list[list[pa.Table]]) -> Dataset:
    """Keep the paper's nine professions, and then the first half of each official split.

    The official splits are the training, validation and test files that Bios is published in. Each
    file is one table, with the columns "text", "label" and "group".
    """
    split_frames = []
    for split, tables in zip(SPLITS, tables_by_split, strict=True):
        frame = pa.concat_tables(tables).to_pandas()
        frame = frame[frame["label"].isin(PROFESSIONS.values())]
        split_frames.append(frame[: len(frame) // 2].assign(split=split))
    frame = pd.concat(split_frames, ignore_index=True)
    return Dataset(
        rows=frame[["split", "label", "group"]],
        values=pa.table({"text": frame["text"]}),
        input=TextInput(),
    )


def _split_moji(content_by_cell: dict[str, Any], block_rows: int) -> Dataset:
    """Cut each Moji cell into training, validation and test rows, as the paper's authors did.

    A cell's content is a list of undecoded lines, or an array of rows × features. Each cell is cut
    into blocks of `block_rows` rows. The majority cells are happy AAE and sad SAE tweets, and the
    other two are the minority cells. A minority cell gives only a quarter of its training blocks.
    It gives its whole validation and test blocks, but the column `imbalanced` marks only their
    first quarter as belonging to the imbalanced sets.
    """
    is_text = all(isinstance(content, list) for content in content_by_cell.values())
    validation_start = MOJI_TRAINING_BLOCKS * block_rows
    test_start = validation_start + block_rows
    rows_needed = MOJI_BLOCKS * block_rows
    row_frames = []
    input_arrays = []
    for cell, content in content_by_cell.items():
        # The authors leave the texts in file order, and shuffle the feature vectors.
        if is_text:
            content = np.array(_decode_valid_lines(content), object)
            order = np.arange(len(content))
        else:
            order = np.random.RandomState(MOJI_SHUFFLE_SEED).permutation(len(content))
        if len(order) < rows_needed - MAX_MISSING_MOJI_ROWS:
            raise FairsureError(
                f"{cell} is truncated: {len(order):,} usable rows of {rows_needed:,}. Give a "
                "folder with a complete copy of the Moji files under `sources` in the config."
            )
        is_majority = cell in MOJI_MAJORITY_CELLS
        skewed_block_rows = block_rows if is_majority else block_rows // MOJI_MAJORITY_RATIO
        indices_by_split = {
            "train": order[: MOJI_TRAINING_BLOCKS * skewed_block_rows],
            "validation": order[validation_start:test_start],
            "test": order[test_start:rows_needed],
        }
        label, group = MOJI_CELLS[cell]
        for split, indices in indices_by_split.items():
            in_imbalanced = (np.arange(len(indices)) < skewed_block_rows) | (split == "train")
            columns = {"split": split, "label": label, "group": group, "imbalanced": in_imbalanced}
            row_frames.append(pd.DataFrame(columns))
            input_arrays.append(content[indices])
    rows = pd.concat(row_frames, ignore_index=True)
    inputs = np.concatenate(input_arrays)
    if is_text:
        return Dataset(rows=rows, values=pa.table({"text": inputs.tolist()}), input=TextInput())
    features = to_vectors(inputs.astype(np.float32, copy=False))  # one Arrow list per row
    return Dataset(rows=rows, values=pa.table({"features": features}), input=TableInput())


def _decode_valid_lines(lines: list[bytes]) -> list[str]:
    """Decode and strip the lines. Drop those that are not UTF-8, as the paper's authors did."""
    texts = []
    for line in lines:
        try:
            texts.append(line.decode().strip())
        except UnicodeDecodeError:
            continue
    return texts


def read_published(name: str) -> pd.DataFrame:
    """Read our copy of the paper's tables, where `name` is "results" or "distributions".

    "results" has the metrics that the paper reports, and "distributions" each cell's percent of its
    split.
    """
    with (files("fairsure.paper") / "published" / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)


def read_published_shares() -> pd.DataFrame:
    """Read each cell's percent of its split from the paper's Tables 7 to 10.

    The paper's names for the groups and splits are replaced by those that this package uses. Its
    "AA" and "SA" are the dialects AAE and SAE. The column `dataset` is "bios" or "moji".
    """
    names = {"Female": "female", "Male": "male", "AA": "AAE", "SA": "SAE", "val": "validation"}
    return read_published("distributions").replace(names)


@dataclass(frozen=True)
class DistributionCheck:
    """How far the cells' shares of our splits are from those in the paper's Tables 7 to 10."""

    largest_difference: float  # in percentage points
    worst_cell: str  # the cell that has this difference
    exceeds_tolerance: bool

    def __str__(self) -> str:
        """Return the result as a sentence for the report."""
        verdict = "DIFFER from" if self.exceeds_tolerance else "agree with"
        return (
            f"The prepared splits {verdict} the published distributions: the largest difference is "
            f"{self.largest_difference:.2f} points ({self.worst_cell})."
        )


def against_published(source: str, cell_sizes: pd.DataFrame) -> DistributionCheck:
    """Compare each cell's share of our splits with the share that the paper reports.

    `source` names a version of Bios or Moji, and `cell_sizes` has each cell's size in its column
    `rows`. A cell that it lacks counts as having no rows, and a split that it lacks as a difference
    of 100 percentage points.
    """
    dataset = "moji" if source.endswith("moji") else "bios"  # "deepmoji" is Moji's feature vectors
    published = read_published_shares()
    published = published[published["dataset"] == dataset]
    cell_columns = ["eval_split", "split", "label", "group"]
    cells = published.merge(cell_sizes, how="left", on=cell_columns).fillna({"rows": 0})
    split_sizes = cells.groupby(["eval_split", "split"])["rows"].transform("sum")
    our_percent = 100 * cells["rows"] / split_sizes
    differences = (our_percent - cells["percent"]).abs().fillna(100)
    return DistributionCheck(
        largest_difference=differences.max(),
        worst_cell=", ".join(cells.loc[differences.idxmax(), cell_columns]),
        exceeds_tolerance=differences.max() > TOLERANCE_PERCENTAGE_POINTS[dataset],
    )
