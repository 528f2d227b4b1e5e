"""Collect measured values for the table of metrics, which has one row for each value.

The values are held in light records and become one data frame at the end, because building a data
frame for every few rows would be far slower.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pandas as pd

from fairsure.metrics.shares import Estimate

Names = str | np.ndarray | None  # one name, an array with a name for each row, or none
Numbers = float | np.ndarray  # one number, or an array with a number for each row


@dataclass(frozen=True)
class MetricRows:
    """One or more rows of the table of metrics, all for the same metric.

    There are as many rows as `value` has items. Another field is either an array of that length, or
    a single value that holds for all the rows. A name is None where it does not apply.
    """

    metric: str
    value: Numbers
    score: str | None = None  # the uncertainty score that was measured
    attribute: str | None = None  # what the rows were grouped by, such as sex
    group: Names = None
    label: Names = None  # the class
    low: Numbers = np.nan  # the lower end of the 95% interval
    high: Numbers = np.nan  # the upper end of the 95% interval

    @classmethod
    def of(
        cls,
        metric: str,
        estimate: Estimate,
        attribute: str | None = None,
        group: Names = None,
        label: Names = None,
    ) -> Self:
        """Build the rows of a metric whose values come with their intervals."""
        return cls(
            metric,
            estimate.value,
            attribute=attribute,
            group=group,
            label=label,
            low=estimate.low,
            high=estimate.high,
        )


def frame_of(records: Iterable[MetricRows]) -> pd.DataFrame:
    """Build one data frame from the records, with a column per field and a row per value."""
    records = list(records)
    offsets = np.cumsum([0, *(np.size(record.value) for record in records)]).tolist()
    columns = {}
    for field in fields(MetricRows):
        dtype = float if field.type == Numbers else object
        column = np.empty(offsets[-1], dtype)
        for record, start, end in zip(records, offsets[:-1], offsets[1:], strict=True):
            column[start:end] = getattr(record, field.name)
        columns[field.name] = pd.Series(column, dtype=column.dtype)
    return pd.DataFrame(columns)
