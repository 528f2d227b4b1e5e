"""This module turns a numeric column, such as an age, into groups.

A *band* is a range of values, and the *edges* are the values at which a new band starts. The edges
35 and 50 give the groups "under 35", "35 to under 50" and "50 and over". A `Sheet` is a user's
table. Its `parse_numbers` returns a column as floats, with a mask of the rows that hold other text.
Its `strings` returns a column as text, its `source` names the file, and `sheet[mask]` selects rows.
`setting` writes an option's name, and any value, as the user would type them.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.common.options import is_python_caller, setting
from fairsure.data.sheet import Sheet

MAX_NUMERIC_GROUPS = 12  # A group column with more distinct numbers is taken for a measurement.
# The edges of each banded column. An empty list says that the column's numbers are codes, such as
# postcodes, so that each is a group.
Bands = dict[str, list[float]]


def bands_of(specification: str | Iterable[str] | Mapping[str, Any]) -> Bands:
    """Parse the user's option `bands` into the edges of each column.

    It is one or more texts such as "age=35,50", or a mapping from columns to their edges.
    "postcode=none" gives no edges, which says that each number in that column is a group.
    """
    unparsed_by_column: dict[str, Any] = {}
    if isinstance(specification, Mapping):
        unparsed_by_column.update(specification)
    else:
        texts = [specification] if isinstance(specification, str) else specification
        for text in texts:
            column, _, edges_text = text.rpartition("=")
            unparsed_by_column[column] = edges_text
    bands = {}
    for column, unparsed_edges in unparsed_by_column.items():
        edges = _parse_edges(unparsed_edges)
        if not column or edges is None:
            raise FairsureError(
                f"{setting('bands')} takes a column and rising numbers, as in age=35,50."
            )
        bands[str(column).strip()] = edges
    return bands


def _parse_edges(unparsed: Any) -> list[float] | None:
    """Parse one column's edges from a number, a list, or a text such as "35,50" or "none".

    "none" gives an empty list. The result is None unless the edges are finite and strictly rising.
    """
    if isinstance(unparsed, str):
        unparsed = [] if unparsed.strip() == "none" else unparsed.split(",")
    try:
        edges = [float(edge) for edge in np.ravel(unparsed)]
    except (TypeError, ValueError):
        return None
    are_rising = all(lower < upper for lower, upper in pairwise(edges))
    return edges if np.isfinite(edges).all() and are_rising else None


def read_bands(sheet: Sheet, column: str, edges: Sequence[float]) -> pd.Categorical:
    """Read the name of each row's band, which is NaN where its number is missing.

    Words such as "NA" stand for a missing number, as do any that the user put in `sheet.missing`.
    """
    values, _ = sheet.parse_numbers(column)
    is_missing_word = sheet.strings(column).to_pandas().isin(sheet.missing or []).to_numpy()
    # If any other row holds text that is not a number, this raises an error with the given advice.
    sheet[~is_missing_word].numbers(column, f"({setting('bands')} needs numbers).")
    edge_texts = [f"{edge:.15g}" for edge in edges]
    middle_bands = [f"{lower} to under {upper}" for lower, upper in pairwise(edge_texts)]
    band_names = [f"under {edge_texts[0]}", *middle_bands, f"{edge_texts[-1]} and over"]
    # `as_stored` rounds an edge to float32 if the column has that type, so that a value 0.7 still
    # reaches the edge 0.7.
    rounded_edges = [sheet.as_stored(column, edge) for edge in edges]
    band_codes = np.searchsorted(rounded_edges, values, "right")
    row_bands = pd.Series(np.array(band_names, object)[band_codes], dtype="str")
    return pd.Categorical(row_bands.mask(is_missing_word | np.isnan(values)))


def refuse_measurement(sheet: Sheet, column: str, groups: pd.Categorical) -> None:
    """Raise an error if a group column holds many distinct numbers, and suggest bands for it.

    `groups` has the column's value in each row. Such a column is probably a continuous measurement.
    Taken as groups, it would give many small ones, whose error rates differ widely by chance alone.
    `SelectiveClassifier`, which the message names, is fairsure's scikit-learn estimator.
    """
    group_count = len(groups.categories)
    if group_count <= MAX_NUMERIC_GROUPS:
        return
    values, is_not_number = sheet[~groups.isna()].parse_numbers(column)
    if is_not_number.any() or not np.isfinite(values).all():
        return
    tertiles = np.unique(np.quantile(values, [1 / 3, 2 / 3], method="higher")).tolist()
    remedy = (
        f"Cut it into bands, as in {setting('bands', {column: tertiles})}. If they are codes, give "
        f"{setting('bands', {column: 'none'})}."
    )
    if is_python_caller():
        remedy += " SelectiveClassifier takes groups from pd.cut, or a categorical column, instead."
    raise FairsureError(
        f"{sheet.source}, column {column!r} looks like a measurement, not groups: it has "
        f"{group_count:,} different numbers. {remedy}"
    )
