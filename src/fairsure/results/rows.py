"""Rows of the long table, gathered as arrays: a data frame for each few would cost far more."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

Names = str | np.ndarray | None
Numbers = float | np.ndarray


@dataclass(frozen=True)
class MetricRows:
    """As many rows as there are values. A field that is no array holds for them all."""

    metric: str
    value: Numbers
    score: str | None = None
    attribute: str | None = None
    group: Names = None
    label: Names = None
    low: Numbers = np.nan
    high: Numbers = np.nan


def frame_of(parts: Iterable[MetricRows]) -> pd.DataFrame:
    parts = list(parts)
    edges, columns = np.cumsum([0, *(np.size(part.value) for part in parts)]).tolist(), {}
    for field in fields(MetricRows):
        kind = float if field.type == Numbers else object
        column = columns[field.name] = np.empty(edges[-1], kind)
        for part, start, end in zip(parts, edges, edges[1:], strict=False):
            column[start:end] = getattr(part, field.name)
    return pd.DataFrame({name: pd.Series(v, dtype=v.dtype) for name, v in columns.items()})
