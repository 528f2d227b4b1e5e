"""This module writes CSV files in which a spreadsheet will not run users' text as a formula."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from fairsure.store.files import write_text

# Matches the start of a text that a spreadsheet may run: = + - or @ with something after it, as in
# "=SUM(A1)" and " @cmd", or else a tab or a carriage return. A lone "-" does not match.
FORMULA_START = re.compile(r"\s*[=+\-@]\s*\S|[\t\r]")
# Matches a number such as "-1.5", "+1,000" or "-2e-3", which is harmless despite its sign.
NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)


def _escape_formula(value: Any) -> Any:
    """Put an apostrophe before a text that looks like a formula. Return any other value itself."""
    if isinstance(value, str) and FORMULA_START.match(value) and not NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def csv_text(frame: pd.DataFrame, separator: str = ",") -> tuple[str, int]:
    """Return the frame as CSV text with formulas escaped, and the number of values escaped.

    Column names are escaped too, but are not counted.
    """
    escaped_frame = frame.copy()
    escaped_count = 0
    for position, dtype in enumerate(frame.dtypes):
        if pd.api.types.is_numeric_dtype(dtype):
            continue
        values = frame.iloc[:, position]
        formulas = [value for value in values.unique() if _escape_formula(value) is not value]
        if formulas:
            escaped_count += int(values.isin(formulas).sum())
            replacements = {formula: _escape_formula(formula) for formula in formulas}
            escaped_frame.isetitem(position, values.astype(object).replace(replacements))
    escaped_frame = escaped_frame.rename(columns=_escape_formula)
    return escaped_frame.to_csv(index=False, sep=separator, lineterminator="\r\n"), escaped_count


def write_csv(path: Path, frame: pd.DataFrame, separator: str = ",") -> int:
    """Write the frame as a CSV file with formulas escaped, and return the number escaped."""
    text, escaped_count = csv_text(frame, separator)
    write_text(path, text)  # This writes UTF-8 atomically, and keeps the line endings.
    return escaped_count
