"""This module defines `Sheet`, a user's table, whose columns are read as text, names or numbers.

A *name* is a value that stands for a class, a group or a category. Names are kept as they were
typed, so "007" is not 7, but spellings that mean the same are merged: "3" with "3.0", and "true"
with "True". `canonical_value` gives the form that such spellings share, and `match_spelling`
replaces values by known names that mean the same. Columns are looked up by `normalise_name`, which
ignores case and surrounding spaces. To *refuse* rows is to raise a `FairsureError` that points the
user to them.

In a method's arguments, `name` is a column's name. `setting` writes an option's name, and any
value, as the user would type them. `short_list` joins the first few names for a message.
"""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairsure.common.errors import FairsureError, short_list, unknown_name_message
from fairsure.common.options import setting
from fairsure.data import formats
from fairsure.data.formats import json_rows
from fairsure.data.formats.arrow import from_pandas
from fairsure.data.formats.grid import no_header_advice
from fairsure.data.names import (
    DIGIT_BY_BOOLEAN,
    WHOLE,
    canonical_value,
    match_spelling,
    normalise_name,
)

FLOAT32_MAX = float(np.finfo(np.float32).max)
# Matches a lower-case number with a decimal point, such as "12", "-.5", "1e-3" or "inf".
NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
# Matches a proportion that is written with a decimal comma, such as "0,25", "1,0" or "3,2e-05".
SHARE_WITH_COMMA = r"^([01],\d+|\d,\d+[eE]-\d+)$"
# `WHOLE` matches a whole number such as "3.0", and captures "3". This one does so for "3,0".
WHOLE_WITH_COMMA = WHOLE.replace(r"\.", ",")
# Matches "age#2", the second of the columns named age, and captures "age" and "2".
NUMBERED_COLUMN = re.compile(r"(.+)#([1-9]\d*)")
SPREADSHEET_ERRORS = ["#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"]
# Among numbers, these and a spreadsheet's errors can only mean a missing value, in any case.
MISSING_NUMBER_WORDS = [
    *("", "?", "-", "--", ".", r"\N"),
    *("NA", "N/A", "n.a.", "<NA>", "NaN", "None", "NULL"),
]
MAX_USUAL_HEADER_CHARACTERS = 40  # A longer column name suggests that data was taken for a header.
# With this table, `str.translate` deletes zero-width spaces, word joiners and byte-order marks.
DELETE_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))


@dataclass(frozen=True)
class Sheet:
    """A table from a user's file or data frame, with what is needed to parse it and report faults.

    Attributes:
        source: What messages call the table, such as its file's path.
        table: The values as they were given.
        lines: Each row's number in the source, from 1, which messages quote.
        decimal: The decimal mark, which is "." or ",".
        missing: The words that the user has said stand for a missing value, such as "NA".
            None means that the user has not said.
        unquoted_na_lines: By column position, the lines on which NA has no quotes although the
            column's other words have them. That is how the R language writes a missing value.
        folder: The folder that relative paths in the table start from.
    """

    source: str
    table: pa.Table
    lines: np.ndarray
    decimal: str = "."
    missing: Sequence[str] | None = None
    unquoted_na_lines: dict[int, list[int]] = field(default_factory=dict)
    folder: Path = Path()

    @classmethod
    def read(
        cls,
        path: Path,
        wanted: Sequence[str],
        layout: formats.Layout = formats.DEFAULT_LAYOUT,
        limit: int | None = None,
    ) -> "Sheet":
        """Read a file's first `limit` rows, or all of them, and refuse a file that has none.

        `wanted` lists the column names that the caller expects, which tell which row is the header.
        `layout` has the user's settings for the file, such as its encoding and decimal mark.
        `formats.read` parses the file by its suffix, and gives a record of the fields `table`,
        `lines` and `unquoted_na_lines`.
        """
        parsed_file = formats.read(path, wanted, layout, limit)
        if not len(parsed_file.table):
            raise FairsureError(f"{path} has no rows.")
        return cls(
            source=str(path),
            table=parsed_file.table,
            lines=parsed_file.lines,
            decimal=layout.decimal,
            missing=layout.missing,
            unquoted_na_lines=parsed_file.unquoted_na_lines,
            folder=path if path.is_dir() else path.parent,
        )

    @classmethod
    def of(
        cls, frame: pd.DataFrame, source: str = "The rows", missing: Sequence[str] | None = None
    ) -> "Sheet":
        """Build a sheet from a pandas frame, with its rows numbered from 1."""
        table = from_pandas(frame)
        return cls(source=source, table=table, lines=np.arange(1, len(frame) + 1), missing=missing)

    def __len__(self) -> int:
        return len(self.table)

    def __contains__(self, name: str) -> bool:
        """Return whether a column has this name, or a nested field such as "meta.region" does."""
        return bool(self.column_positions(name)) or self._nested_field(name) is not None

    def __getitem__(self, keep: np.ndarray) -> "Sheet":
        """Return the rows that a boolean mask selects."""
        if keep.all():
            return self
        return replace(self, table=self.table.filter(keep), lines=self.lines[keep])

    def take(self, positions: np.ndarray) -> "Sheet":
        """Return the rows at these positions, which must be distinct and ascending."""
        if len(positions) == len(self):
            return self
        return replace(self, table=self.table.take(positions), lines=self.lines[positions])

    def checksum(self) -> str:
        """Return the SHA-256 of the table's values, in Arrow's stream format."""
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, self.table.schema) as writer:
            writer.write_table(self.table.combine_chunks())
        return hashlib.sha256(stream.getvalue()).hexdigest()

    @cached_property
    def columns(self) -> list[str]:
        """The column names, without surrounding spaces."""
        return [name.strip() for name in self.table.column_names]

    @cached_property
    def _positions_by_normalised_name(self) -> dict[str, list[int]]:
        """The positions of the columns that have each name, when case and spaces are ignored."""
        positions = defaultdict(list)
        for position, name in enumerate(self.columns):
            positions[normalise_name(name)].append(position)
        return dict(positions)

    def column_positions(self, name: str) -> list[int]:
        """Return the positions of the columns with this name, of which there may be none or many.

        Columns with exactly this spelling are preferred to those that differ in case. Of several
        columns named age, "age#2" selects the second.
        """
        positions = self._positions_by_normalised_name.get(normalise_name(name), [])
        if positions:
            exact = [position for position in positions if self.columns[position] == name]
            return exact if exact else positions
        if numbered := NUMBERED_COLUMN.fullmatch(name):
            number = int(numbered[2])
            return self.column_positions(numbered[1])[number - 1 : number]
        return []

    @cached_property
    def _nested_field_cache(self) -> dict[str, pa.ChunkedArray | None]:
        """The results of `_nested_field` so far, by name, since parsing JSON text is slow."""
        return {}

    def _nested_field(self, name: str) -> pa.ChunkedArray | None:
        """Return the values of a field within a column of records, or None if there are none.

        For example, "meta.region" is the field "region" of the records in the column "meta".
        """
        if name not in self._nested_field_cache:
            parent, _, key = name.rpartition(".")
            values = None
            if parent and parent in self:
                # The records are Arrow structs, or JSON objects written as text. This gives None if
                # the column holds something else, or if no record has that field.
                values = json_rows.extract_field(self.column(parent), key)
            self._nested_field_cache[name] = values if values is not None and len(values) else None
        return self._nested_field_cache[name]

    def column(self, name: str) -> pa.ChunkedArray:
        """Return the unparsed values of a column or nested field, or refuse an unknown name.

        Several columns may share a name only if they hold the same values.
        """
        positions = self.column_positions(name)
        if not positions:
            nested = self._nested_field(name)
            if nested is None:
                raise self._unknown_column_error(name)
            return nested
        first, *others = [self.table.column(position) for position in positions]
        if not all(first.to_pandas().equals(other.to_pandas()) for other in others):
            raise FairsureError(
                f"{self.source} has {len(positions)} columns named {name!r}, and they differ. "
                f"Choose one as '{name}#1' or '{name}#2', or rename one in the file."
            )
        return first

    def _unknown_column_error(self, name: str) -> FairsureError:
        """Build the error for an absent column, with advice if the header looks like data.

        `unknown_name_message` lists the valid names and suggests the nearest. `no_header_advice`
        says how to name the columns of a file that has no header row.
        """
        message = f"{self.source}: {unknown_name_message('column', name, self.columns)}"
        header_looks_like_data = any(
            re.match(NUMBER, column) or len(column) > MAX_USUAL_HEADER_CHARACTERS
            for column in self.columns
        )
        if header_looks_like_data:
            message += f" {no_header_advice()}"
        return FairsureError(message)

    def renamed(self, new_names: dict[str, str]) -> "Sheet":
        """Return the sheet with a copy of each column in `new_names` added under its new name.

        `new_names` maps old names to new ones. Columns that already have a new name are dropped.
        """
        replaced_names = set(map(normalise_name, new_names.values()))
        old_positions = [
            position
            for position, name in enumerate(self.columns)
            if normalise_name(name) not in replaced_names
        ]
        table = self.table.select(old_positions)
        na_lines = [self.unquoted_na_lines.get(position, []) for position in old_positions]
        for old_name, new_name in new_names.items():
            table = table.append_column(new_name, self.column(old_name))
            na_lines.append(self.unquoted_na_in(old_name))
        return replace(self, table=table, unquoted_na_lines=dict(enumerate(na_lines)))

    def unquoted_na_in(self, name: str) -> list[int]:
        """Return the lines on which this column has R's missing value, an NA without quotes."""
        positions = self.column_positions(name)
        return self.unquoted_na_lines.get(positions[0], []) if positions else []

    def with_shares_in(self, names: Iterable[str]) -> "Sheet":
        """Return the sheet set to a decimal comma, if these columns of shares are written with one.

        A *share* is a proportion, from 0 to 1. It has no thousands to separate, so a comma in it is
        the decimal mark.
        """
        for name in names:
            if _is_numeric(self.column(name).type):
                continue
            if pc.any(pc.match_substring_regex(self.strings(name), SHARE_WITH_COMMA)).as_py():
                return replace(self, decimal=",")
        return self

    def describe(self, name: str, is_bad: np.ndarray, problem: str) -> str:
        """Write a sentence that says which rows of a column have a problem.

        It gives the number of rows in the mask `is_bad`, and the line of the first. `problem` is a
        phrase such as "no label". It quotes no value, because warnings go into reports that may be
        shared.
        """
        count = int(is_bad.sum())
        rows = f"{count:,} rows, such as row" if count > 1 else "1 row, row"
        return f"{self.source}, column {name!r}: {problem} in {rows} {self.lines[is_bad.argmax()]}."

    def refuse(self, name: str, is_bad: np.ndarray, problem: str, remedy: str = "") -> None:
        """Raise an error if any row is bad, with the problem, the first bad value and the remedy.

        `remedy` is a sentence that says what to do. Only the user sees an error, so it may quote a
        value where a warning may not.
        """
        if not is_bad.any():
            return
        value = self.column(name)[int(is_bad.argmax())].as_py() if name in self else None
        # `short_list` also cuts a long value short.
        quoted_value = f" ({short_list([repr(value)])})" if value not in (None, "") else ""
        description = self.describe(name, is_bad, problem).removesuffix(".")
        raise FairsureError(f"{description}{quoted_value}. {remedy}".strip())

    def strings(self, name: str) -> pa.ChunkedArray:
        """Return a column as text without surrounding spaces, with "" for a missing value."""
        column = self.column(name)
        if pa.types.is_nested(column.type):
            raise self._wrong_type_error(name, "lists or records, not single values")
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
            # Whole numbers become integers first, since a long float is written with an exponent.
            with suppress(pa.ArrowException):
                column = column.cast(pa.int64())
        if pa.types.is_boolean(column.type):
            column = pc.if_else(column, "True", "False")
        try:
            text = column.cast(pa.large_string()).fill_null("")
        except pa.ArrowException as error:
            raise self._wrong_type_error(name, f"{column.type} data that is no text") from error
        if not pc.all(pc.string_is_ascii(text)).as_py():
            unified = map(_unify_unicode, text.to_pylist())
            text = pa.chunked_array([pa.array(unified, pa.large_string())])
        return pc.utf8_trim_whitespace(text)

    def _wrong_type_error(self, name: str, content: str) -> FairsureError:
        """Build the error for a column of an unusable type. `content` says what it holds."""
        return FairsureError(
            f"{self.source}, column {name!r}: holds {content}. Convert it, or leave it out by "
            "naming the columns to use."
        )

    def texts(self, name: str) -> pa.ChunkedArray:
        """Return a column as text, and refuse any row in which it is empty."""
        values = self.strings(name)
        self.refuse(name, to_mask(pc.equal(values, "")), "no value", "Fill in or remove them.")
        return values

    def categories(self, name: str, known: Sequence[str] = ()) -> pd.Categorical:
        """Return a column as a categorical with sorted categories, of which "" may be one.

        Values that mean the same, such as "3" and "3.0", get one spelling. It is the one in `known`
        (the categories that a trained model has), or else the commonest in the column.
        """
        text = self.strings(name)
        if self.decimal == ",":
            text = pc.replace_substring_regex(text, WHOLE_WITH_COMMA, r"\1")
        codes, spellings = pd.factorize(text.to_pandas())
        commonest_first = spellings[np.argsort(-np.bincount(codes), kind="stable")]
        spelling_by_meaning: dict[str, str] = {}
        for spelling in (*known, *commonest_first):
            spelling_by_meaning.setdefault(canonical_value(spelling), spelling)
        known_spellings = set(known)  # A saved model may have both "3" and "3.0", and keeps both.
        merged = [
            value if value in known_spellings else spelling_by_meaning[canonical_value(value)]
            for value in spellings
        ]
        return pd.Categorical(match_spelling(merged, known))[codes]

    def codes(self, name: str, known: Sequence[str]) -> np.ndarray:
        """Return the position of each row's value among the `known` categories, or −1 if it is new.

        A value that means the same as a known one counts as that, as "3.0" does for "3".
        """
        column = self.column(name)
        is_plain = pa.types.is_integer(column.type) or column.type in (
            pa.string(),
            pa.large_string(),
        )
        if is_plain and self.decimal == ".":
            # Mostly every value is spelt exactly as in training, which is far quicker to see.
            codes = pc.index_in(column.cast(pa.large_string()), pa.array(known, pa.large_string()))
            if not codes.null_count:
                return codes.to_numpy()
        return self.categories(name, known).set_categories(known).codes

    def names(self, name: str, optional: bool = False, known: Sequence[str] = ()) -> pd.Categorical:
        """Return a column of class or group names as a categorical with sorted categories.

        "3.0" becomes "3", and a value that means the same as a `known` name (a class or group of a
        trained model) is spelt as that is. An empty value is missing if `optional` is set, and is
        refused otherwise. Values that look like accidents are always refused: a spreadsheet's error
        code, a repeated header, or a variant spelling, such as "Red" beside "red".
        """
        if not optional:
            self.texts(name)  # This refuses empty values.
        categorical = self.categories(name)
        shortened = (re.sub(WHOLE, r"\1", value) for value in categorical.categories)
        spellings = [value if value else None for value in match_spelling(shortened, known)]
        values = pd.Categorical(spellings)[categorical.codes]
        if error_codes := [code for code in SPREADSHEET_ERRORS if code in values.categories]:
            remedy = f"If it means missing, give {setting('missing', error_codes)}."
            self.refuse(name, values.isin(error_codes), "a spreadsheet's error code", remedy)
        is_column_name = values == name
        if is_column_name.any() and self._repeats_header(int(is_column_name.argmax())):
            self.refuse(name, is_column_name, "the header again", "Remove the repeated header.")
        self._refuse_variant_spellings(name, values)
        return values

    def _repeats_header(self, position: int) -> bool:
        """Return whether every value in the row at this position is the name of its column."""
        row = self.table.slice(position, 1).to_pylist()[0]
        return all(str(value).strip() == name.strip() for name, value in row.items())

    def _refuse_variant_spellings(self, name: str, values: pd.Categorical) -> None:
        """Refuse a value that differs from a commoner one only in case, spaces or Unicode form."""
        codes = values.codes
        commonest_first = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")
        spelling_by_bare_form: dict[str, str] = {}
        for code in commonest_first:
            spelling = values.categories[code]
            bare_form = "".join(normalise_name(spelling).split()).translate(DELETE_INVISIBLE)
            commonest = spelling_by_bare_form.setdefault(bare_form, spelling)
            if commonest != spelling:
                problem = f"a name that differs from {commonest!r} only in case, spaces or encoding"
                self.refuse(name, codes == code, problem, "Spell them alike, or rename one.")

    @property
    def missing_numbers(self) -> list[str]:
        """The words that stand for a missing number, in lower case.

        They include those of the user's `missing` that are not numbers themselves. So a 9 that
        marks an unknown group does not erase every age of 9.
        """
        words = [*MISSING_NUMBER_WORDS, *SPREADSHEET_ERRORS, *(self.missing or ())]
        return [word.lower() for word in words if not re.match(NUMBER, word)]

    def with_booleans_as_numbers(self, name: str) -> "Sheet":
        """Return a sheet of just this column, in which true is written as 1 and false as 0."""
        column = self.column(name)
        if not _is_numeric(column.type):
            column = self.strings(name)
            words = pc.utf8_lower(column)
            for word, digit in DIGIT_BY_BOOLEAN.items():
                column = pc.if_else(pc.equal(words, word), digit, column)
        return replace(self, table=pa.table({name: column}))

    def parse_numbers(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return a column as float64, and a mask of the rows whose text is not a number.

        Those rows are NaN. So are rows with a missing value, such as "" or "NA", but the mask is
        False for them.
        """
        column = self.column(name)
        if _is_numeric(column.type):
            return column.cast(pa.float64(), safe=False).to_numpy(), np.zeros(len(self), bool)
        words = pc.utf8_lower(self.strings(name))
        text = pc.replace_substring(words, "\N{MINUS SIGN}", "-")
        if self.decimal == ",":
            # A point would then separate thousands. That is too risky to read, so it is replaced
            # by a character that no number has.
            text = pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")
        is_number = pc.match_substring_regex(text, NUMBER)
        values = pc.if_else(is_number, text, None).cast(pa.float64()).to_numpy()
        is_missing = pc.is_in(words, pa.array(self.missing_numbers, text.type))
        return values, ~to_mask(is_number) & ~to_mask(is_missing)

    def numbers(self, name: str, remedy: str = "") -> np.ndarray:
        """Return a column as float64 with NaN for a missing value, and refuse any other text.

        `remedy` is the caller's own advice, which is added to the error. There, "units" are those
        of measure, and "grouping" means thousands separators.
        """
        values, is_not_number = self.parse_numbers(name)
        advice = (
            "Write plain numbers, with no units or grouping; for a decimal comma, "
            f"{setting('decimal', ',')} {remedy}"
        )
        self.refuse(name, is_not_number, "not a number", advice)
        return values

    def as_stored(self, name: str, value: float) -> float:
        """Round a threshold to the precision of the column that it will be compared with.

        The result is the threshold as that column would store it. In float32, 0.7 is stored as
        slightly less, and such a row must still reach a threshold 0.7.
        """
        return float(np.float32(value)) if self.column(name).type == pa.float32() else value

    def refuse_huge(self, name: str, values: np.ndarray) -> None:
        """Refuse a column's values if any would overflow float32, in which the models compute."""
        self.refuse(name, abs(values) > FLOAT32_MAX, "a value that is infinite or beyond ±3e38")

    def vectors(self, name: str) -> np.ndarray:
        """Return a column of equally long lists of finite numbers as float32, rows × length."""
        column = self.column(name)
        holds_lists = hasattr(column.type, "value_type") and not pa.types.is_dictionary(column.type)
        if not holds_lists:
            raise self._wrong_type_error(name, "no lists of numbers")
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        has_wrong_length = (lengths != np.median(lengths)) | (lengths == 0)
        self.refuse(name, has_wrong_length, "a vector that is empty or not as long as the others")
        try:
            flat = pc.list_flatten(column).cast(pa.float32(), safe=False)
        except pa.ArrowException as error:
            raise self._wrong_type_error(name, "no lists of numbers") from error
        values = flat.to_numpy().reshape(len(self), -1)
        self.refuse(name, ~np.isfinite(values).all(axis=1), "NaN, or a value beyond ±3e38")
        return values


def to_mask(values: pa.ChunkedArray) -> np.ndarray:
    """Convert an Arrow column of booleans to a NumPy mask."""
    return values.to_numpy().astype(bool)


def _is_numeric(data_type: pa.DataType) -> bool:
    """Return whether an Arrow type is an integer or a floating-point type."""
    return pa.types.is_floating(data_type) or pa.types.is_integer(data_type)


def _unify_unicode(text: str) -> str:
    """Compose accents and replace no-break spaces, so that texts which look the same are equal."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")
