"""This module reads the columns by which users identify their rows, to join results back to them.

A `Sheet` is one file's table as it was given. A column is taken for an id by its name, such as
"id", "case_no" or "patientId", which `ID_COLUMN_NAME` matches.
"""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fairsure.data.inputs.unfit import ID_COLUMN_NAME
from fairsure.data.sheet import Sheet

# This matches a whole number that is spelt as Python spells it, so that no leading zero is lost.
PLAIN_INTEGER = r"^(0|-?[1-9]\d{0,17})$"


def read_id_columns(sheets: Sequence[Sheet], also: Iterable[str] = ()) -> dict[str, pa.Array]:
    """Return, by name, the id columns that all the files have, with their rows one after another.

    `also` names further columns to take for ids. Values are texts, unless all are plain integers.
    """
    names = [name for name in sheets[0].columns if ID_COLUMN_NAME.search(name)]
    return {
        name: _join_values(sheets, name)
        for name in dict.fromkeys([*names, *also])
        if all(_has_single_values(sheet, name) for sheet in sheets)
    }


def _has_single_values(sheet: Sheet, name: str) -> bool:
    """Return whether exactly one column has this name, and it holds no lists or records."""
    is_unique = len(sheet.column_positions(name)) == 1
    return is_unique and not pa.types.is_nested(sheet.column(name).type)


def _join_values(sheets: Sequence[Sheet], name: str) -> pa.Array:
    """Concatenate one column of all the files."""
    pieces = [sheet.strings(name).cast(pa.large_string()).combine_chunks() for sheet in sheets]
    texts = pa.concat_arrays(pieces)
    are_integers = pc.all(pc.match_substring_regex(texts, PLAIN_INTEGER)).as_py()
    return texts.cast(pa.int64()) if are_integers else texts
