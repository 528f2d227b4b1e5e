"""This module reads a table's numbers, categories and vectors as a model's features.

Everything is learnt from the training rows. A number is standardised, and a missing one (a *gap*)
becomes the mean. A category becomes an integer code, and a vector is used as it is. A row is
*unreadable* if it has a category that training never had, or a gap in a column that had none. A
deployed model sends such a row to a person for review.

A `Sheet` is a user's table. `sheet.strings` gives a column as text. `sheet.parse_numbers` gives it
as floats, with a mask of the rows that hold other text. `sheet.column` gives it unparsed,
`sheet.categories` as a categorical, and `sheet.vectors` as rows × length. `sheet.refuse` raises an
error that points to the rows of a mask, if it has any, `sheet.describe` words a warning about them,
and `sheet.source` names the file. Column names are compared by `normalise_name`, which ignores case
and surrounding spaces. `short_list(names, n)` joins the first n names for a message, and `setting`
writes an option as the user would type it. `Problems` gathers several errors into one.

`Input` is the interface of each type of model input. Its `read` returns `InputValues`, an Arrow
table with warnings, and its `encoder` an `Encoder`, a function from that table to features. Those
are a `FeatureMatrix`: a rows × columns array with categories as codes, and each column's number of
categories (`levels`). `to_vectors` and `from_vectors` convert such an array to and from an Arrow
column of lists.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.errors import FairsureError, Problems, short_list
from fairsure.common.options import setting
from fairsure.data.features import FeatureMatrix
from fairsure.data.inputs.base import UNREADABLE, EncodedRows, Encoder, Input, InputValues
from fairsure.data.inputs.numbers import looks_numeric
from fairsure.data.names import normalise_name
from fairsure.data.sheet import Sheet
from fairsure.store.files import Json, from_vectors, to_vectors

MAX_CATEGORIES = 2000
# Matches the names under which pandas saves a row index: "__index_level_0__" and "Unnamed: 0".
PANDAS_INDEX_COLUMN = re.compile(r"__index_level_\d+__|Unnamed: \d+")


@dataclass(frozen=True)
class FeatureColumn:
    """What was learnt about one feature column from the training rows.

    Attributes:
        name: The column's name.
        kind: What it holds, which is "number", "category" or "vector".
        mean: A number's mean.
        spread: A number's standard deviation, or 1 if it is constant.
        has_gaps: Whether a number was ever missing. If so, it gets a second feature that is 1 in
            the rows where it is missing.
        categories: The sorted categories, whose positions are their codes.
        width: A vector's length, and 0 for the other kinds.
    """

    name: str
    kind: str
    mean: float = 0.0
    spread: float = 1.0
    has_gaps: bool = False
    categories: list[str] = field(default_factory=list)
    width: int = 0


@dataclass(frozen=True)
class _ColumnFeatures:
    """The features that one column gives for some rows.

    Attributes:
        values: An array of rows × features.
        has_problem: A mask of the rows that have a gap, or a category that training never had.
        problem: The phrase with which a warning describes those rows.
    """

    values: np.ndarray
    has_problem: np.ndarray
    problem: str = ""


class TableInput(Input):
    """A model input that is made of a table's feature columns.

    Attributes:
        features: What was learnt about each column from the training rows.
        missing: The user's words for a missing value, which hold for numbers in new rows too.
    """

    name = "features"  # the config key that asks for this input
    noun = "row (all features)"  # what a warning calls one row's input
    needs_encoder = False  # No pretrained network is needed.
    unreadable = "unfamiliar"  # the reason shown when an unreadable row is sent to review

    features: list[FeatureColumn] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)

    @classmethod
    def select_columns(
        cls, sheet: Sheet, requested: Sequence[str], reserved: Sequence[str]
    ) -> list[str]:
        """Expand the user's column names and patterns, such as "x*", to a list without repeats.

        A pattern matches in any case. It never takes in a `reserved` column, which has another role
        such as the label, nor a nameless column or a saved pandas index. A name or pattern that
        matches nothing stays in the list, so that it is reported later as an unknown column.
        """
        reserved_names = {"", *map(normalise_name, reserved)}
        eligible = [
            name
            for name in sheet.columns
            if normalise_name(name) not in reserved_names
            and not PANDAS_INDEX_COLUMN.fullmatch(name)
        ]
        selected = []
        for request in requested:
            if request in sheet:
                selected.append(request)
            else:
                pattern = normalise_name(request)
                matches = [name for name in eligible if fnmatchcase(normalise_name(name), pattern)]
                selected += matches if matches else [request]
        return list(dict.fromkeys(selected))

    @classmethod
    def fit(cls, train: Sheet, columns: Sequence[str], categorical: Sequence[str]) -> Self:
        """Learn how to read each column. Those in `categorical` are never taken for numbers.

        The error lists every column that cannot be read.
        """
        categorical_names = set(map(normalise_name, categorical))
        problems = Problems()
        features = []
        mixed_columns = []  # those that look like numbers, but have other text too
        for name in columns:
            with problems.gather():
                if pa.types.is_nested(train.column(name).type):
                    width = train.vectors(name).shape[1]
                    features.append(FeatureColumn(name=name, kind="vector", width=width))
                elif normalise_name(name) in categorical_names or not looks_numeric(train, name):
                    features.append(_fit_category(train, name))
                elif train.with_booleans_as_numbers(name).parse_numbers(name)[1].any():
                    mixed_columns.append(name)
                else:
                    features.append(_fit_number(train, name))
        # One value of the option settles all the mixed columns, and keeps those already in it.
        as_categories = setting("categorical", [*categorical, *mixed_columns])
        remedy = (
            f"If it holds categories, give {as_categories}. If that word marks a gap, add it to "
            f"{setting('missing')}. Otherwise write plain numbers, with no units or grouping; for "
            f"a decimal comma, give {setting('decimal', ',')}"
        )
        for name in mixed_columns:
            with problems.gather():
                _, is_not_number = train.with_booleans_as_numbers(name).parse_numbers(name)
                train.refuse(name, is_not_number, "not a number", remedy)
        problems.raise_any()
        return cls(features=features, missing=list(train.missing or ()))

    @property
    def columns(self) -> list[str]:
        """The names of the feature columns."""
        return [column.name for column in self.features]

    @property
    def levels(self) -> list[int]:
        """For each value in a row from `read`, its number of categories, or 0 for a number."""
        levels = []
        for column in self.features:
            if column.kind == "category":
                levels.append(len(column.categories))
            elif column.kind == "vector":
                levels += [0] * column.width
            else:
                levels += [0, 0] if column.has_gaps else [0]  # The second says if it is missing.
        return levels

    @property
    def is_tabular(self) -> bool:
        """Whether there are features and none is a vector, such as an embedding.

        Each feature then has a meaning of its own, which decision trees need.
        """
        return bool(self.features) and all(column.kind != "vector" for column in self.features)

    def read(self, sheet: Sheet) -> InputValues:
        """Read the sheet's features, with warnings about gaps and new categories.

        The resulting table has a float32 vector for each row in the column "features", in which a
        category is its code. A second column, `UNREADABLE`, marks the unreadable rows.
        """
        sheet = replace(sheet, missing=[*self.missing, *(sheet.missing or ())])
        blocks = []
        notes = []
        is_unreadable = np.zeros(len(sheet), bool)
        for column in self.features:
            features = _read_column(sheet, column)
            blocks.append(features.values.astype(np.float32, copy=False))
            if features.has_problem.any():
                notes.append(sheet.describe(column.name, features.has_problem, features.problem))
                notes += _note_lost_zeros(sheet, column)
            if not column.has_gaps:  # Gaps are familiar to the model if training had some.
                is_unreadable |= features.has_problem
        table = pa.table({"features": to_vectors(np.hstack(blocks)), UNREADABLE: is_unreadable})
        return InputValues(table=table, notes=notes)

    def encoder(self, folder: Path, architecture: Json | None, weights: Json) -> Encoder:
        """Return the function that turns a table from `read` into a matrix of features.

        The arguments are a saved model's folder, and its pretrained text network's configuration
        and arrays, as dicts (`Json`). A table needs none of them.
        """

        def encode(table: pa.Table, _sheets: Iterable[Sheet]) -> EncodedRows:
            """Return the features, and the mask in the column `UNREADABLE`.

            If the table lacks that column, an empty array takes the mask's place.
            """
            values = from_vectors(table["features"]).copy()  # rows × values
            # The table may also be one that training saved to disk. If its rows are not as long as
            # `levels`, any categories are taken to be one-hot already, and so to be plain numbers.
            holds_codes = values.shape[1] == len(self.levels)
            features = FeatureMatrix(values, self.levels if holds_codes else [])
            has_mask = UNREADABLE in table.column_names
            return EncodedRows(features, table[UNREADABLE].to_numpy() if has_mask else np.empty(0))

        return encode

    def equality_keys(self, table: pa.Table) -> pd.Series | None:
        """Hash each row's features in a table from `read`, so that equal rows can be found.

        The result is None if every feature is a category, since equal rows are then to be expected.
        """
        if all(column.kind == "category" for column in self.features):
            return None
        features = pd.DataFrame(from_vectors(table["features"]), copy=False)
        return pd.util.hash_pandas_object(features, index=False)

    def named_columns(self, features: FeatureMatrix) -> Mapping[str, np.ndarray]:
        """Recover the user's numbers and categories from their features. Vectors are left out."""
        if features.values.shape[1] != len(self.levels):  # A cached table may be one-hot already.
            return {}
        return _DecodedColumns(self.features, features.values)

    def describe(self) -> Iterator[str]:
        """Yield lines that tell the user which columns are numbers, categories and vectors."""
        for kind in ("number", "category", "vector"):
            if names := [column.name for column in self.features if column.kind == kind]:
                yield f"Read as {kind}: {short_list(names, 30)}"


class _DecodedColumns(Mapping[str, np.ndarray]):
    """A table's numbers and categories by name, each decoded from its features when it is used."""

    def __init__(self, columns: list[FeatureColumn], features: np.ndarray) -> None:
        """Find where each column starts among the features, which are rows × values."""
        self._features = features
        self._located: dict[str, tuple[int, FeatureColumn]] = {}
        position = 0
        for column in columns:
            if column.kind != "vector":
                self._located[column.name] = position, column
            position += column.width if column.kind == "vector" else 1 + column.has_gaps

    def __iter__(self) -> Iterator[str]:
        return iter(self._located)

    def __len__(self) -> int:
        return len(self._located)

    def __getitem__(self, name: str) -> np.ndarray:
        """Return a category's integer codes, or a number in its own units, with NaN for a gap."""
        position, column = self._located[name]
        if column.kind == "category":
            return self._features[:, position].astype(int)
        numbers = self._features[:, position].astype(float) * column.spread + column.mean
        if column.has_gaps:  # The next feature is then 1 where the number is missing.
            numbers[self._features[:, position + 1] > 0] = np.nan
        return numbers


def _fit_number(train: Sheet, name: str) -> FeatureColumn:
    """Learn a numeric column's mean and spread, and whether it has gaps."""
    values = _read_numbers(train, name)
    present = values[~np.isnan(values)]
    return FeatureColumn(
        name=name,
        kind="number",
        mean=float(present.mean()),
        spread=float(present.std()) if np.ptp(present) else 1.0,
        has_gaps=len(present) < len(values),
    )


def _fit_category(train: Sheet, name: str) -> FeatureColumn:
    """Learn a column's categories.

    Too many are an error, as is one for nearly every row, which suggests an id, a date or free
    text.
    """
    categories = list(train.categories(name).categories)
    if len(categories) > min(MAX_CATEGORIES, max(0.9 * len(train), 20)):
        raise FairsureError(
            f"{train.source}, column {name!r}: {len(categories):,} categories in {len(train):,} "
            f"training rows ({short_list(categories, 3)}); the limit is {MAX_CATEGORIES:,}, with "
            "several rows each. Leave out an id or a date, and give free text as --text."
        )
    return FeatureColumn(name=name, kind="category", categories=categories)


def _note_lost_zeros(sheet: Sheet, column: FeatureColumn) -> list[str]:
    """Return a warning if some new categories are known codes but for their leading zeros."""
    known_codes = {code.lstrip("0") for code in column.categories if code.isdigit()}
    if not known_codes:
        return []
    values = pd.Series(sheet.categories(column.name, known=column.categories)).astype("str")
    digits = values.str.removesuffix(".0").str.lstrip("0")
    differs = (digits.isin(known_codes) & ~values.isin([*column.categories, ""])).to_numpy()
    if not differs.any():
        return []
    description = sheet.describe(column.name, differs, "a known code but for its leading zeros")
    return [f"{description} Leading zeros were lost here or in training: keep the column as text."]


def _read_numbers(sheet: Sheet, name: str) -> np.ndarray:
    """Read a column as floats with NaN for a gap, refusing text and numbers beyond float32.

    True and false count as 1 and 0. `sheet.numbers` refuses the text, and adds the given advice to
    its error. `sheet.refuse_huge` refuses the numbers.
    """
    values = sheet.with_booleans_as_numbers(name).numbers(name, "(a gap may be left empty).")
    sheet.refuse_huge(name, values)
    return values


def _read_column(sheet: Sheet, column: FeatureColumn) -> _ColumnFeatures:
    """Turn one of the sheet's columns into features, using what was learnt about it in training."""
    if column.kind == "vector":
        vectors = sheet.vectors(column.name)
        has_wrong_length = np.full(len(sheet), vectors.shape[1] != column.width)
        sheet.refuse(column.name, has_wrong_length, f"a vector whose length is not {column.width}")
        return _ColumnFeatures(values=vectors, has_problem=np.zeros(len(sheet), bool))
    if column.kind == "number":
        standardised = (_read_numbers(sheet, column.name) - column.mean) / column.spread
        sheet.refuse_huge(column.name, standardised)  # The features must fit in float32.
        is_gap = np.isnan(standardised)
        features = [np.nan_to_num(standardised)]  # After standardising, the mean is 0.
        if column.has_gaps:
            features.append(is_gap)
        return _ColumnFeatures(
            values=np.column_stack(features),
            has_problem=is_gap,
            problem="no number, so the training mean is used,",
        )
    codes = sheet.codes(column.name, column.categories)
    return _ColumnFeatures(
        values=codes[:, None], has_problem=codes < 0, problem="a category not seen in training"
    )
