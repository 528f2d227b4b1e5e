"""The column by which the latest rows are held out."""

import numpy as np
import pandas as pd

from fairsure.data.sheet import Sheet

TIME = "time"  # in a frame of rows, until they are split


def read_times(sheet: Sheet, column: str) -> np.ndarray:
    """Numbers, or dates that begin with the year: in 03/04/2024 the month could be either."""
    texts = sheet.texts(column).to_pandas()
    numbers, not_numbers = sheet.parse_numbers(column)
    if not not_numbers.any():
        sheet.refuse(column, ~np.isfinite(numbers), "no time", "Fill in or remove them.")
        return numbers
    dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    remedy = "Write dates with the year first, as in 2024-03-31, or give plain numbers."
    sheet.refuse(column, dates.isna().to_numpy(), "no date that can be ordered", remedy)
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
