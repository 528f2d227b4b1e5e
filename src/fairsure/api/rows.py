"""The groups, units and times that `SelectiveClassifier.fit` is given, as a frame of rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from fairsure.common.errors import FairsureError
from fairsure.data.copies import COPIES, copies
from fairsure.data.formats.arrow import as_pandas
from fairsure.data.groups import EVERYONE, GROUP, GroupColumns
from fairsure.data.sheet import Sheet
from fairsure.data.times import read_times
from fairsure.data.units import NO_UNIT, refuse_unnamed_unit, unit_codes, unit_names


def groups_of(groups: Any, size: int, missing: Sequence[str] | None) -> pd.DataFrame:
    if groups is None:
        return pd.DataFrame({GROUP + "group": pd.Categorical([EVERYONE] * size)})
    frame = pd.DataFrame(as_pandas(groups))
    sheet = Sheet.of(
        frame.rename(columns={0: "group"}) if frame.shape[1] == 1 else frame, "groups", missing
    )
    return pd.DataFrame(GroupColumns(by=sheet.columns).read(sheet))


def times_of(times: Any, size: int) -> np.ndarray:
    return read_times(_column(times, "times", size), "times")


def units_of(
    units: Any, X: Any, rows: pd.DataFrame, has_goal: bool
) -> tuple[np.ndarray, str] | None:
    """Each row's unit, and what the units are."""
    if isinstance(units, str) and units == NO_UNIT:
        return None
    if units is not None:
        name = str(getattr(units, "name", None) or "unit")
        return unit_codes(unit_names(_column(units, name, len(rows)), name), name), name
    X = as_pandas(X)
    if has_goal and isinstance(X, pd.DataFrame):
        refuse_unnamed_unit(Sheet.of(X, "X"), [], "fit(..., units=X[{!r}]) or units='none'")
    found = copies(_inputs(X), rows)
    return None if found is None else (found, COPIES)


def _column(values: Any, name: str, size: int) -> Sheet:
    if np.shape(values) not in ((size,), (size, 1)):
        raise FairsureError(f"units and times take one value for each of the {size:,} rows.")
    return Sheet.of(pd.DataFrame(values).set_axis([name], axis=1), name)


def _inputs(X: Any) -> list[np.ndarray]:
    if issparse(X):  # equal rows have equal projections, and others all but never
        return [X @ np.random.default_rng(0).normal(size=X.shape[1])]
    if not isinstance(X, pd.DataFrame):
        values = X if isinstance(X, np.ndarray) else np.asarray(X, object)
        X = pd.DataFrame(values.reshape(len(values), -1)).infer_objects()
    return [
        column.to_numpy(float, na_value=np.nan)
        if pd.api.types.is_numeric_dtype(column)
        else column.map(str).to_numpy(object)
        for _, column in X.items()
    ]
