"""What has to be known about a user's files before a study of them can be planned.

A file that cannot be read gets the usual answer here, and its error from `read_dataset`.
"""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.data.dataset import ColumnSettings
from fairsure.data.groups import lacks_training_groups
from fairsure.data.rows import read_sheet

FIRST_ROWS = 200


def has_training_groups(files: dict[str, Path], columns: ColumnSettings) -> bool:
    """The first rows nearly always show one, which saves reading the rest."""
    training = {split: path for split, path in files.items() if split in ("all", "train")}
    first = _rows(training, columns, FIRST_ROWS)
    if (first["split"] == "all").any():  # the splits are drawn within each group
        return True
    if (first["split"] == "train").any() and not lacks_training_groups(first):
        return True
    return not lacks_training_groups(_rows(training, columns))


def given_splits(files: dict[str, Path], columns: ColumnSettings) -> set[str]:
    return set(_rows(files, columns)["split"])


def _rows(
    files: dict[str, Path], columns: ColumnSettings, limit: int | None = None
) -> pd.DataFrame:
    """The labelled ones."""
    parts = [pd.DataFrame({"split": []})]
    with suppress(FairsureError):
        for split, path in files.items():
            parts.append(read_sheet(columns.open(path, limit), split, columns.roles).frame)
    return pd.concat(parts)
