"""This module looks into a user's files for what must be known before training can be planned.

`files` maps each split to its file, or the key "all" to a single file. `ColumnSettings` says which
columns hold what: its `roles` name the label, group and split columns, and its `open` reads a file
as a table. A row's split is "all" if the user gave it none. A file that cannot be read is passed
over here, since its error is reported later, when `read_dataset` reads it in full.
"""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.data.columns import ColumnSettings
from fairsure.data.groups import lacks_training_groups
from fairsure.data.rows import read_sheet

PREVIEW_ROWS = 200


def has_training_groups(files: dict[str, Path], columns: ColumnSettings) -> bool:
    """Return whether any training row has a demographic group, or True if that cannot be read.

    The first rows nearly always show one, which saves reading the rest. `lacks_training_groups`
    says whether a frame has training rows, and none of them has a known group.
    """
    training_files = {split: path for split, path in files.items() if split in ("all", "train")}
    preview = _read_labelled_rows(training_files, columns, PREVIEW_ROWS)
    if (preview["split"] == "all").any():
        # The user gave no splits. They will be drawn from these rows, so training gets groups too.
        return True
    if (preview["split"] == "train").any() and not lacks_training_groups(preview):
        return True
    return not lacks_training_groups(_read_labelled_rows(training_files, columns))


def given_splits(files: dict[str, Path], columns: ColumnSettings) -> set[str]:
    """Return the names of the splits that the user gave, as separate files or in a column.

    If the user gave none, the result is {"all"}.
    """
    return set(_read_labelled_rows(files, columns)["split"])


def _read_labelled_rows(
    files: dict[str, Path], columns: ColumnSettings, limit: int | None = None
) -> pd.DataFrame:
    """Read the split, label and groups of the labelled rows among each file's first `limit` rows.

    With no limit all rows are read. Reading stops at the first file that has an error, so the frame
    may be empty, but it always has the column "split". `read_sheet` checks one file's table, and
    has the resulting rows in its `frame`.
    """
    frames = [pd.DataFrame({"split": []})]
    with suppress(FairsureError):
        for split, path in files.items():
            frames.append(read_sheet(columns.open(path, limit), split, columns.roles).frame)
    return pd.concat(frames)
