"""This module defines what the reader of each file format returns."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class NumberedTable:
    """A file's rows, with the numbers by which an error message can point the user to them.

    Attributes:
        table: The values, with a column for each of the file's.
        lines: Each row's number in the file, from 1, as an editor or a spreadsheet shows it.
        unquoted_na_lines: By column position, the lines on which NA has no quotes although the
            column's other words have them. That is how the R language writes a missing value.
    """

    table: pa.Table
    lines: np.ndarray
    unquoted_na_lines: dict[int, list[int]] = field(default_factory=dict)

    @classmethod
    def number_from_one(cls, table: pa.Table) -> Self:
        """Number the rows 1, 2, 3 and so on, for a binary format that has no lines."""
        return cls(table=table, lines=np.arange(1, len(table) + 1))
