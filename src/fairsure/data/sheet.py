"""A user's table. Its columns come out as names, texts or numbers, or as a clear error."""

import re
import shlex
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
from fairsure.data import formats
from fairsure.data.formats import json_rows
from fairsure.data.formats.grid import NO_HEADER
from fairsure.data.names import WHOLE, canonical_value, match_spelling, normalise_name

FLOAT32_MAX = float(np.finfo(np.float32).max)
SHARE_WITH_COMMA = r"^([01],\d+|\d,\d+[eE]-\d+)$"
NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
NO_NUMBER = ["", "?", "-", "na", "n/a", "#n/a", "nan", "none", "null"]
MAY_BE_MISSING = re.compile(r"(?i:na|n/a|n\.a\.|<na>|nan|null)|None|\\N|\?|--?|\.")
SPREADSHEET_ERRORS = ["#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"]


@dataclass(frozen=True)
class Sheet:
    source: str
    table: pa.Table
    lines: np.ndarray  # each row's number in the source
    decimal: str = "."
    missing: Sequence[str] | None = None  # the words that the user has said stand for no value
    bare_na: dict[int, list[int]] = field(default_factory=dict)  # R's NA: its lines, by column

    @classmethod
    def read(
        cls,
        path: Path,
        wanted: Sequence[str],
        layout: formats.Layout = formats.USUAL,
        limit: int | None = None,
    ) -> "Sheet":
        """Read a file. The `wanted` column names tell which row is its header."""
        table, lines, bare_na = formats.read(path, wanted, layout, limit)
        if not len(table):
            raise FairsureError(f"{path} has no rows.")
        return cls(str(path), table, lines, layout.decimal, layout.missing, bare_na)

    @classmethod
    def of(
        cls, frame: pd.DataFrame, source: str = "The rows", missing: Sequence[str] | None = None
    ) -> "Sheet":
        columns = [_from_pandas(values) for _, values in frame.items()]
        table = pa.table(columns, names=[str(name) for name in frame.columns])
        return cls(source, table, np.arange(1, len(frame) + 1), missing=missing)

    def __len__(self) -> int:
        return len(self.table)

    def __contains__(self, name: str) -> bool:
        return bool(self._places(name)) or self._field(name) is not None

    def __getitem__(self, keep: np.ndarray) -> "Sheet":
        if keep.all():
            return self
        return replace(self, table=self.table.filter(keep), lines=self.lines[keep])

    def take(self, places: np.ndarray) -> "Sheet":
        """The rows at these ascending places."""
        if len(places) == len(self):
            return self
        return replace(self, table=self.table.take(places), lines=self.lines[places])

    @cached_property
    def columns(self) -> list[str]:
        return [name.strip() for name in self.table.column_names]

    @cached_property
    def _by_folded_name(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for place, name in enumerate(self.columns):
            found[normalise_name(name)].append(place)
        return dict(found)

    def _places(self, name: str) -> list[int]:
        """Of several columns named age, the second is also age#2."""
        alike = self._by_folded_name.get(normalise_name(name), [])
        if not alike and (numbered := re.fullmatch(r"(.+)#([1-9]\d*)", name)):
            return self._places(numbered[1])[int(numbered[2]) - 1 :][:1]
        return [place for place in alike if self.columns[place] == name] or alike

    @cached_property
    def _fields(self) -> dict[str, pa.ChunkedArray | None]:
        return {}

    def _field(self, name: str) -> pa.ChunkedArray | None:
        """meta.region is the field region of the records in the column meta."""
        parent, _, key = name.rpartition(".")
        if name not in self._fields:
            found = parent and parent in self and json_rows.field_of(self.column(parent), key)
            self._fields[name] = found or None
        return self._fields[name]

    def column(self, name: str) -> pa.ChunkedArray:
        if not (places := self._places(name)):
            if (nested := self._field(name)) is not None:
                return nested
            like_a_row = any(re.match(NUMBER, have) for have in self.columns)
            hint = f" {NO_HEADER}" * (like_a_row or max(map(len, self.columns), default=0) > 40)
            raise FairsureError(
                f"{self.source}: {unknown_name_message('column', name, self.columns)}{hint}"
            )
        first, *others = (self.table.column(place) for place in places)
        if not all(first.to_pandas().equals(other.to_pandas()) for other in others):
            raise FairsureError(
                f"{self.source} has {len(places)} columns named {name!r}, and they differ. Choose "
                f"one as '{name}#1' or '{name}#2', or rename one in the file."
            )
        return first

    def renamed(self, names: dict[str, str]) -> "Sheet":
        """These columns under new names, in place of any others that have those names."""
        replaced = set(map(normalise_name, names.values()))
        kept = [
            place for place, name in enumerate(self.columns) if normalise_name(name) not in replaced
        ]
        table = self.table.select(kept)
        for old, new in names.items():
            table = table.append_column(new, self.column(old))
        sources = [*kept, *(next(iter(self._places(old)), -1) for old in names)]
        bare_na = {place: self.bare_na.get(source, []) for place, source in enumerate(sources)}
        return replace(self, table=table, bare_na=bare_na)

    def with_shares_in(self, names: Iterable[str]) -> "Sheet":
        """A comma in a share groups no thousands, so it shows the file's decimal mark."""
        typed = (self.strings(n) for n in names if not _is_numeric(self.column(n).type))
        marks = (pc.any(pc.match_substring_regex(t, SHARE_WITH_COMMA)).as_py() for t in typed)
        return replace(self, decimal=",") if any(marks) else self

    def describe(self, name: str, bad: np.ndarray, problem: str) -> str:
        """A warning with the column, the count and a row's number. It may be shared: no content."""
        count = int(bad.sum())
        rows = f"{count:,} rows, such as row" if count > 1 else "1 row, row"
        return f"{self.source}, column {name!r}: {problem} in {rows} {self.lines[bad.argmax()]}."

    def refuse(self, name: str, bad: np.ndarray, problem: str, remedy: str = "") -> None:
        """An error goes to the user alone, so it shows the value too."""
        if bad.any():
            value = self.column(name)[int(bad.argmax())].as_py() if name in self else None
            shown = f" ({short_list([repr(value)])})" if value not in (None, "") else ""
            where = self.describe(name, bad, problem).removesuffix(".")
            raise FairsureError(f"{where}{shown}. {remedy}".strip())

    def strings(self, name: str) -> pa.ChunkedArray:
        """The values as text without the spaces around them; a missing one is empty."""
        column = self.column(name)
        if pa.types.is_nested(column.type):
            raise self._unusable(name, "lists or records, not single values")
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
            with suppress(pa.ArrowException):  # as text, a long whole number would get an exponent
                column = column.cast(pa.int64())
        if pa.types.is_boolean(column.type):
            column = pc.if_else(column, "True", "False")
        try:
            text = column.cast(pa.large_string()).fill_null("")
        except pa.ArrowException as fault:
            raise self._unusable(name, f"{column.type} data that is no text") from fault
        if not pc.all(pc.string_is_ascii(text)).as_py():  # what looks the same must be the same
            plain = (unicodedata.normalize("NFC", t).replace("\xa0", " ") for t in text.to_pylist())
            text = pa.chunked_array([pa.array(plain, pa.large_string())])
        return pc.utf8_trim_whitespace(text)

    def _unusable(self, name: str, content: str) -> FairsureError:
        return FairsureError(
            f"{self.source}, column {name!r}: holds {content}. Convert it, or leave it out by "
            "naming the columns to use."
        )

    def texts(self, name: str) -> pa.ChunkedArray:
        values = self.strings(name)
        self.refuse(name, _mask(pc.equal(values, "")), "no value", "Fill in or remove them.")
        return values

    def categories(self, name: str, known: Sequence[str] = ()) -> pd.Categorical:
        """The values, in sorted order. Those that mean the same get one spelling: the `known`
        one, or else the commonest.
        """
        text = self.strings(name)
        if self.decimal == ",":
            text = pc.replace_substring_regex(text, WHOLE.replace(r"\.", ","), r"\1")
        codes, typed = pd.factorize(text.to_pandas())
        usual: dict[str, str] = {}
        for value in (*known, *typed[np.argsort(-np.bincount(codes), kind="stable")]):
            usual.setdefault(canonical_value(value), value)
        exact = set(known)  # a stored model may know both 3 and 3.0
        return pd.Categorical([v if v in exact else usual[canonical_value(v)] for v in typed])[
            codes
        ]

    def names(self, name: str, optional: bool = False, known: Sequence[str] = ()) -> pd.Categorical:
        """A column of labels, groups or the like, in sorted order. 3.0 is called 3."""
        if not optional:
            self.texts(name)
        typed = self.categories(name)
        plain = match_spelling((re.sub(WHOLE, r"\1", value) for value in typed.categories), known)
        values = pd.Categorical([value or None for value in plain])[typed.codes]
        codes, found = values.codes, values.categories
        self.refuse(name, values.isin(SPREADSHEET_ERRORS), "a spreadsheet's error code")
        if np.sum(values == name) and all(self._repeats_header(values == name)):
            self.refuse(name, values == name, "the header again", "Remove the repeated header.")
        spellings: dict[str, str] = {}
        for code in np.argsort(-np.bincount(codes[codes >= 0]), kind="stable"):
            bare = "".join(normalise_name(found[code]).split()).translate(_INVISIBLE)
            if (usual := spellings.setdefault(bare, found[code])) != found[code]:
                problem = f"a name that differs from {usual!r} only in case, spaces or encoding"
                self.refuse(name, codes == code, problem, "Spell them alike, or rename one.")
        return values

    def names_or_missing(self, name: str, known: Sequence[str] = ()) -> pd.Categorical:
        """A column of labels or groups. A word such as NA is missing only where that is certain."""
        text = self.strings(name)
        if not self._places(name):
            return self.renamed({name: name}).names_or_missing(name, known)
        bare = self.bare_na.get(self._places(name)[0], [])
        is_missing = np.isin(self.lines, bare)
        values = [value for value in pc.unique(text).to_pylist() if value and value not in known]
        words = [value for value in values if MAY_BE_MISSING.fullmatch(value)]
        doubtful = [word for word in words if word != "-" or "+" not in values]
        if self.missing is not None:
            words = list(self.missing)
        elif bare:  # the file has shown that it quotes NA where that is a name
            self._refuse_doubtful(name, [word for word in doubtful if word != "NA"])
            words = []
        elif not _are_measured(set(values) - set(words) | set(known)):
            self._refuse_doubtful(name, doubtful)
            words = []
        is_missing |= _mask(pc.is_in(text, pa.array(words, text.type)))
        blanked = pc.if_else(is_missing, "", text) if is_missing.any() else self.column(name)
        table = self.table
        for place in self._places(name):
            table = table.set_column(place, table.column_names[place], blanked)
        return replace(self, table=table).names(name, optional=True, known=known)

    def _refuse_doubtful(self, name: str, words: list[str]) -> None:
        text = self.strings(name)
        self.refuse(
            name,
            _mask(pc.is_in(text, pa.array(words, text.type))),
            "a word that may be a name or a missing value",
            f"If it means missing, give --missing {shlex.quote(','.join(words))}. If it is a name, "
            "give --missing ''.",
        )

    def _repeats_header(self, rows: np.ndarray) -> list[bool]:
        row = self.table.slice(int(rows.argmax()), 1).to_pylist()[0]
        return [str(value).strip() == name.strip() for name, value in row.items()]

    def parse_numbers(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The values in float64, NaN where there is none, and which of them are no number."""
        column = self.column(name)
        if _is_numeric(column.type):
            return column.cast(pa.float64(), safe=False).to_numpy(), np.zeros(len(self), bool)
        text = pc.replace_substring(pc.utf8_lower(self.strings(name)), "\N{MINUS SIGN}", "-")
        if self.decimal == ",":  # a point then groups thousands, which is too risky to read
            text = pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")
        valid = pc.match_substring_regex(text, NUMBER)
        values = pc.if_else(valid, text, None).cast(pa.float64()).to_numpy()
        return values, ~_mask(valid) & ~_mask(pc.is_in(text, pa.array(NO_NUMBER, text.type)))

    def numbers(self, name: str, remedy: str = "") -> np.ndarray:
        values, bad = self.parse_numbers(name)
        advice = "Write plain numbers, with no units or grouping; for a decimal comma, --decimal ,"
        self.refuse(name, bad, "not a number", f"{advice} {remedy}")
        return values

    def as_stored(self, name: str, value: float) -> float:
        """In float32, 0.7 is a little less, and a row that has it must still reach 0.7."""
        return float(np.float32(value)) if self.column(name).type == pa.float32() else value

    def refuse_huge(self, name: str, values: np.ndarray) -> None:
        """Networks and hidden states are float32."""
        self.refuse(name, abs(values) > FLOAT32_MAX, "a value that is infinite or beyond ±3e38")

    def vectors(self, name: str) -> np.ndarray:
        column = self.column(name)
        if not hasattr(column.type, "value_type") or pa.types.is_dictionary(column.type):
            raise self._unusable(name, "no lists of numbers")
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        self.refuse(name, (lengths != np.median(lengths)) | (lengths == 0), "an odd vector length")
        try:
            flat = pc.list_flatten(column).cast(pa.float32(), safe=False)
        except pa.ArrowException as fault:
            raise self._unusable(name, "no lists of numbers") from fault
        values = flat.to_numpy().reshape(len(self), -1)
        self.refuse(name, ~np.isfinite(values).all(axis=1), "NaN, or a value beyond ±3e38")
        return values


_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))


def _are_measured(values: set[str]) -> bool:
    """Among numbers, or true and false, a word can only stand for a missing value."""
    plain = (
        re.match(NUMBER, v.replace(",", ".")) or v.lower() in ("true", "false") for v in values
    )
    return len(values) > 1 and all(plain)


def _mask(values: pa.ChunkedArray) -> np.ndarray:
    return values.to_numpy().astype(bool)


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind)


def _from_pandas(values: pd.Series) -> pa.Array:
    if isinstance(getattr(values.dtype, "categories", values).dtype, pd.IntervalDtype):
        values = values.astype("str").where(values.notna())  # bands, as from pd.cut
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # of mixed types
        return pa.array(values.astype("str"), from_pandas=True)
