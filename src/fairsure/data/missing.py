"""This module decides whether a word such as "NA" among labels or groups is a missing value.

It could also be a name, as of North America. Guessing wrongly would silently drop a group or invent
one, so such a word is refused unless the file or the user settles its meaning. A `Sheet` is a
user's table: `sheet.strings` gives a column as text, and `sheet.refuse` raises an error that points
to the rows of a mask, if it has any. `sheet.unquoted_na_in` lists the lines on which a column has
NA without quotes although its other words have them, which is how the R language writes a missing
value. `sheet.lines` has each row's line in the file. `setting` writes an option's name, and any
value, as the user would type them.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairsure.common.options import setting
from fairsure.data.sheet import NUMBER, Sheet, to_mask

# Matches the words that often stand for a missing value: "NA", "N/A", "n.a.", "<NA>", "NaN" and
# "NULL" in any case, and "None", "\N", "?", "-", "--" and "." exactly.
MAY_BE_MISSING = re.compile(r"(?i:na|n/a|n\.a\.|<na>|nan|null)|None|\\N|\?|--?|\.")


def read_names_or_missing(sheet: Sheet, column: str, known: Sequence[str] = ()) -> pd.Categorical:
    """Read a column of class or group names as a categorical, in which missing values are NaN.

    A value is missing if it is empty, if it is a word that certainly means missing, or if it is an
    NA without quotes among quoted names, as the R language writes it. `known` lists the class or
    group names of a trained model, if the rows are read for one. A word such as "NA" among them is
    never refused for being either a name or a missing value.

    `sheet.table` is the sheet's Arrow table, and `sheet.column` gives one column of it unparsed.
    `sheet.column_positions` lists the columns that have a name, since a file may repeat one.
    """
    text = sheet.strings(column)
    if not sheet.column_positions(column):
        # No column has this name, so it is a field within a column of records, as "meta.region" is.
        # `renamed` copies it to a column of its own, which can be edited.
        return read_names_or_missing(sheet.renamed({column: column}), column, known)
    is_missing = np.isin(sheet.lines, sheet.unquoted_na_in(column))
    is_missing |= _is_one_of(text, _find_missing_words(sheet, column, text, known))
    blanked = pc.if_else(is_missing, "", text) if is_missing.any() else sheet.column(column)
    table = sheet.table
    for position in sheet.column_positions(column):
        table = table.set_column(position, table.column_names[position], blanked)
    # `names` reads the column as a categorical. With `optional`, "" becomes NaN. A value that means
    # the same as a `known` name takes its spelling, as "3.0" does for "3".
    return replace(sheet, table=table).names(column, optional=True, known=known)


def _find_missing_words(
    sheet: Sheet, column: str, text: pa.ChunkedArray, known: Sequence[str]
) -> list[str]:
    """Return the words that certainly mean missing in a column, and refuse any that are in doubt.

    `text` is the column as text, and `known` lists the class or group names of a trained model.
    `sheet.missing` is the user's own list of such words, which settles the question if it is given.
    """
    if sheet.missing is not None:
        return list(sheet.missing)
    values = [value for value in pc.unique(text).to_pylist() if value and value not in known]
    candidates = [value for value in values if MAY_BE_MISSING.fullmatch(value)]
    doubtful = candidates
    if "+" in values:  # If "+" is the name of a class or group, then "-" is one too.
        doubtful = [word for word in doubtful if word != "-"]
    if sheet.unquoted_na_in(column):
        # The file writes a missing value as NA without quotes, so a quoted "NA" is a name.
        doubtful = [word for word in doubtful if word != "NA"]
    elif _are_numbers_or_booleans((set(values) - set(candidates)) | set(known)):
        return candidates  # Among such values, a word can only stand for a missing one.
    remedy = (
        f"If it means missing, give {setting('missing', doubtful)}. If it is a name, "
        f"give {setting('missing', [])}."
    )
    problem = "a word that may be a name or a missing value"
    sheet.refuse(column, _is_one_of(text, doubtful), problem, remedy)
    return []  # Nothing was refused, so every word is a name.


def _is_one_of(text: pa.ChunkedArray, words: list[str]) -> np.ndarray:
    """Return a NumPy mask of the rows whose text is one of the words."""
    return to_mask(pc.is_in(text, pa.array(words, text.type)))  # This converts Arrow's booleans.


def _are_numbers_or_booleans(values: set[str]) -> bool:
    """Return whether there are two or more values, and each is a number, "true" or "false".

    `NUMBER` matches text such as "-1.5". A decimal comma is accepted too.
    """
    return len(values) > 1 and all(
        re.match(NUMBER, value.replace(",", ".")) or value.lower() in ("true", "false")
        for value in values
    )
