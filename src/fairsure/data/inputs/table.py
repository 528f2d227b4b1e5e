"""Numbers, categories and vectors as features. Everything is learnt from the training rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairsure.common.errors import FairsureError, short_list
from fairsure.data.features import FeatureMatrix
from fairsure.data.inputs.base import UNREADABLE, Encoder, Input, InputValues
from fairsure.data.names import normalise_name
from fairsure.data.sheet import NO_NUMBER, Sheet
from fairsure.store.files import Json, from_vectors, to_vectors

ROW_INDEX = re.compile(r"__index_level_\d+__|Unnamed: \d+")  # as pandas leaves it in a file
MAX_CATEGORIES = 2000
# Numbers as people write them: grouped, with a comma, a currency or a percent sign.
NUMBER_LIKE = r"^[-+(−'\p{Sc}\s]*\.?\d[\d.,'’\p{Zs}]*([eE][-+]?\d+)?[-%)\p{Sc}\p{Zs}]*$"
WITH_UNIT = r"^[-+−<>~]?\s*\d[\d.,]*\+?\s*(?P<unit>[\p{L}°][\p{L}°/²³. ]{0,14})$"
ORDINALS, MOST_UNITS = ["st", "nd", "rd", "th"], 3  # with more endings, they are codes such as 12C
# The share of the rows with a value of their own that makes an id; less if it is named like one.
ID_SHARE, NAMED_ID_SHARE, LEAST_ID_ROWS = 0.98, 0.3, 20
ID_NAME = re.compile(
    r"(?i:(^|[\W_]|case|record|row|user|customer|patient|person)"
    r"(id|uid|uuid|key|index|no|nr|num|number)$)|[a-z](Id|ID)$"
)
IN_ORDER = 0.9  # of its steps from row to row go one way, in a number that follows the file's order


@dataclass(frozen=True)
class FeatureColumn:
    name: str
    kind: str  # "number", "category" or "vector"
    mean: float = 0.0
    spread: float = 1.0
    has_gaps: bool = False  # a number that was missing in training gets an indicator
    categories: list[str] = field(default_factory=list)
    width: int = 0


class TableInput(Input):
    """A row is unreadable if it has a category or a missing value that training never had."""

    name = "features"
    noun = "row (all features)"
    needs_encoder = False
    unreadable = "unfamiliar"

    features: list[FeatureColumn] = field(default_factory=list)

    @classmethod
    def columns_in(cls, sheet: Sheet, asked: Sequence[str], reserved: Sequence[str]) -> list[str]:
        """A pattern never takes in a column with another role."""
        taken = {"", *map(normalise_name, reserved)}
        free = [
            c
            for c in sheet.columns
            if normalise_name(c) not in taken and not ROW_INDEX.fullmatch(c)
        ]
        matches = (
            [name] if name in sheet else [c for c in free if fnmatchcase(c, name)] or [name]
            for name in asked
        )
        return list(dict.fromkeys(name for names in matches for name in names))

    @classmethod
    def identifiers(cls, sheet: Sheet, columns: Sequence[str], named: Sequence[str]) -> list[str]:
        kept = set(map(normalise_name, named))
        return [
            name
            for name in columns
            if normalise_name(name) not in kept and identifies_rows(sheet, name)
        ]

    @classmethod
    def fit(cls, train: Sheet, columns: Sequence[str], categorical: Sequence[str]) -> Self:
        forced = set(map(normalise_name, categorical))
        return cls(features=[_fit(train, name, normalise_name(name) in forced) for name in columns])

    @property
    def columns(self) -> list[str]:
        return [column.name for column in self.features]

    @property
    def levels(self) -> list[int]:
        levels = []
        for column in self.features:
            plain = column.width or 1 + column.has_gaps
            levels += [len(column.categories)] if column.kind == "category" else [0] * plain
        return levels

    @property
    def is_tabular(self) -> bool:
        return bool(self.features) and all(column.kind != "vector" for column in self.features)

    def read(self, sheet: Sheet) -> InputValues:
        """The values, with a category as its code."""
        blocks, notes, unseen = [], [], np.zeros(len(sheet), bool)
        for column in self.features:
            block, novel, problem = _transform(sheet, column)
            blocks.append(block.astype(np.float32, copy=False))
            if novel.any():
                notes.append(sheet.describe(column.name, novel, problem))
            if not column.has_gaps:
                unseen |= novel
        values = {"features": to_vectors(np.hstack(blocks)), UNREADABLE: unseen}
        return InputValues(pa.table(values), notes)

    def encoder(self, folder: Path, architecture: Json | None, weights: Json) -> Encoder:
        def encode(table: pa.Table) -> tuple[FeatureMatrix, np.ndarray]:
            values = from_vectors(table["features"]).copy()
            has_marks = UNREADABLE in table.column_names
            # A study's cache may hold the categories one-hot already.
            features = FeatureMatrix(
                values, self.levels if values.shape[1] == len(self.levels) else []
            )
            return features, table[UNREADABLE].to_numpy() if has_marks else np.empty(0)

        return encode

    def fingerprints(self, table: pa.Table) -> pd.Series | None:
        if all(column.kind == "category" for column in self.features):
            return None
        return pd.Series([hash(row.tobytes()) for row in from_vectors(table["features"])])

    def describe(self) -> Iterator[str]:
        for kind in ("number", "category", "vector"):
            if names := [column.name for column in self.features if column.kind == kind]:
                yield f"Read as {kind}: {short_list(names, 30)}"


def identifies_rows(sheet: Sheet, name: str) -> bool:
    """Whether nearly every row has a whole number or a name of its own, as with a case number, or
    a number that follows the order of the file, as with a timestamp.

    Such a column can give the label away, since files are often sorted or numbered by class.
    """
    if pa.types.is_nested(sheet.column(name).type) or "binary" in str(sheet.column(name).type):
        return False
    values = _filled(sheet, name)
    least = NAMED_ID_SHARE if ID_NAME.search(name) else ID_SHARE
    distinct = pc.count_distinct(values).as_py()
    if len(values) < LEAST_ID_ROWS or distinct < NAMED_ID_SHARE * len(values):
        return False
    numbers, not_numbers = sheet.parse_numbers(name)
    steps = np.diff(numbers[np.isfinite(numbers)])
    if len(steps) >= LEAST_ID_ROWS and max(np.mean(steps >= 0), np.mean(steps <= 0)) >= IN_ORDER:
        return True
    if distinct < least * len(values):
        return False
    if not_numbers.any():  # numbers with units or grouping are refused later, with their cause
        return not _holds_numbers(sheet, name)
    return not np.nansum(numbers % 1)


def _fit(train: Sheet, name: str, categorical: bool) -> FeatureColumn:
    if pa.types.is_nested(train.column(name).type):
        return FeatureColumn(name, "vector", width=train.vectors(name).shape[1])
    if not categorical and _holds_numbers(train, name):
        values = _numbers(train, name)
        known = values[~np.isnan(values)]
        spread = float(known.std()) if np.ptp(known) else 1.0
        return FeatureColumn(name, "number", float(known.mean()), spread, len(known) < len(values))
    categories = list(train.categories(name).categories)
    if len(categories) > min(MAX_CATEGORIES, max(0.9 * len(train), 20)):
        raise FairsureError(
            f"{train.source}, column {name!r}: {len(categories):,} categories in {len(train):,} "
            f"training rows ({short_list(categories, 3)}); the limit is {MAX_CATEGORIES:,}, with "
            "several rows each. Leave out an id or a date, and give free text as --text."
        )
    return FeatureColumn(name, "category", categories=categories)


def _filled(sheet: Sheet, name: str) -> pa.ChunkedArray:
    """A column's values as text, without the gaps."""
    values = sheet.strings(name)
    return values.filter(pc.invert(pc.is_in(pc.utf8_lower(values), pa.array(NO_NUMBER))))


def _holds_numbers(train: Sheet, name: str) -> bool:
    values = _filled(train, name)
    if not len(values) or pc.any(pc.match_substring_regex(values, r"^0\d+$")).as_py():
        return False  # 007 is a code
    if (plain := pc.sum(pc.match_substring_regex(values, NUMBER_LIKE)).as_py()) > len(values) / 2:
        return True  # without the pattern for units, which is slow to compile
    units = pc.struct_field(pc.extract_regex(values, WITH_UNIT), "unit").to_pandas().str.casefold()
    units = units[~units.isin(ORDINALS)].dropna().str.rstrip("s.")
    measured = len(units) if units.nunique() <= MOST_UNITS else 0
    return plain + measured > len(values) / 2


def _numbers(sheet: Sheet, name: str) -> np.ndarray:
    values = sheet.numbers(name, "(or name the column in --categorical).")
    sheet.refuse_huge(name, values)
    return values


def _transform(sheet: Sheet, column: FeatureColumn) -> tuple[np.ndarray, np.ndarray, str]:
    if column.kind == "vector":
        vectors = sheet.vectors(column.name)
        wrong = np.full(len(sheet), vectors.shape[1] != column.width)
        sheet.refuse(column.name, wrong, f"a vector whose length is not {column.width}")
        return vectors, wrong, ""
    if column.kind == "number":
        scaled = (_numbers(sheet, column.name) - column.mean) / column.spread
        sheet.refuse_huge(column.name, scaled)
        gaps = np.isnan(scaled)
        block = np.column_stack([np.nan_to_num(scaled), *([gaps] if column.has_gaps else [])])
        return block, gaps, "no number, so the training mean is used,"
    codes = sheet.categories(column.name, column.categories).set_categories(column.categories).codes
    return codes[:, None], codes < 0, "a category not seen in training"
