"""CSV files in which users' text stays text."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from fairsure.storage import atomic

FORMULA = re.compile(r"\s*[=+\-@]\s*\S|[\t\r]")
NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?", re.IGNORECASE)


def inert(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    risky = isinstance(value, str) and FORMULA.match(value) and not NUMBER.fullmatch(value)
    return f"'{value}" if risky else value


def write_csv(path: Path, frame: pd.DataFrame, separator: str = ",") -> int:
    """Returns how many values had to be made inert."""
    safe, guarded = frame.copy(), 0
    for place, kind in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(kind):
            values = frame.iloc[:, place].tolist()
            changed = [inert(value) for value in values]
            guarded += sum(new is not old for new, old in zip(changed, values, strict=True))
            safe.isetitem(place, pd.Series(changed, frame.index, object))
    with atomic(path) as scratch:
        safe.rename(columns=inert).to_csv(
            scratch, index=False, sep=separator, lineterminator="\r\n"
        )

    return guarded
