"""A numeric column, such as an age, as groups."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.data.sheet import Sheet

MOST_CODES = 12  # a numeric group with more values is taken for a measurement
Bands = dict[str, list[float]]  # by column, where each band starts; none keeps every value


def bands_of(given: str | Iterable[str] | Mapping[str, Any]) -> Bands:
    """From texts such as age=35,50 and region=none, or from a mapping."""
    if not isinstance(given, Mapping):
        texts = [given] if isinstance(given, str) else given
        given = {name: edges for name, _, edges in (text.rpartition("=") for text in texts)}
    bands = {}
    for name, edges in given.items():
        if isinstance(edges, str):
            edges = [] if edges.strip() == "none" else edges.split(",")
        try:
            starts = [float(edge) for edge in np.ravel(edges)]
        except (TypeError, ValueError):
            starts = [np.nan]
        if not (name and np.isfinite(starts).all() and all(a < b for a, b in pairwise(starts))):
            raise FairsureError("--bands takes a column and rising numbers, as in age=35,50.")
        bands[str(name).strip()] = starts
    return bands


def banded(sheet: Sheet, name: str, starts: Sequence[float]) -> pd.Categorical:
    values = sheet.parse_numbers(name)[0]
    is_missing = sheet.strings(name).to_pandas().isin(sheet.missing or []).to_numpy()
    sheet[~is_missing].numbers(name, "--bands needs them.")
    edges = [f"{start:.15g}" for start in starts]
    between = (f"{low} to under {high}" for low, high in pairwise(edges))
    names = np.array([f"under {edges[0]}", *between, f"{edges[-1]} and over"], object)
    starts = [sheet.as_stored(name, start) for start in starts]
    found = pd.Series(names[np.searchsorted(starts, values, "right")], dtype="str")
    return pd.Categorical(found.mask(is_missing | np.isnan(values)))


def refuse_measurement(sheet: Sheet, name: str, groups: pd.Categorical) -> None:
    """Many small groups show a wide gap by chance alone."""
    if (count := len(groups.categories)) <= MOST_CODES:
        return
    values, not_numbers = sheet[~groups.isna()].parse_numbers(name)
    if not not_numbers.any() and np.isfinite(values).all():
        thirds = ",".join(
            f"{v:g}" for v in np.unique(np.quantile(values, [1 / 3, 2 / 3], method="higher"))
        )
        cut, kept = (shlex.quote(f"{name}={values}") for values in (thirds, "none"))
        raise FairsureError(
            f"{sheet.source}, column {name!r} looks like a measurement, not groups: it has "
            f"{count:,} different numbers. Cut it into bands, as in --bands {cut}. If they are "
            f"codes, give --bands {kept}, or to SelectiveClassifier a categorical column."
        )
