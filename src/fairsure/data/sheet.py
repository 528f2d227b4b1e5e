"""A user's table. Its columns come out as names, texts or numbers, or as a clear error."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairsure.data import formats
from fairsure.errors import FairsureError, listing, unknown

NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
NO_NUMBER = ["", "?", "-", "na", "n/a", "#n/a", "nan", "none", "null"]
SPREADSHEET_ERRORS = ["#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"]


@dataclass(frozen=True)
class Sheet:
    source: str
    table: pa.Table
    lines: np.ndarray  # each row's number in the source
    decimal: str = "."

    @classmethod
    def read(
        cls,
        path: Path,
        wanted: Sequence[str],
        encoding: str = "utf-8",
        decimal: str = ".",
        limit: int | None = None,
    ) -> "Sheet":
        """Read a file. The `wanted` column names tell which row is its header."""
        if decimal not in (".", ","):
            raise FairsureError(f"--decimal must be . or , but is {decimal!r}.")
        table, lines = formats.read(path, wanted, encoding, limit)
        if not len(table):
            raise FairsureError(f"{path} has no rows.")
        return cls(str(path), table, lines, decimal)

    def __len__(self) -> int:
        return len(self.table)

    def __contains__(self, name: str) -> bool:
        return formats.fold(name) in map(formats.fold, self.columns)

    def __getitem__(self, keep: np.ndarray) -> "Sheet":
        if keep.all():
            return self
        return Sheet(self.source, self.table.filter(keep), self.lines[keep], self.decimal)

    @property
    def columns(self) -> list[str]:
        return [name.strip() for name in self.table.column_names]

    def column(self, name: str) -> pa.ChunkedArray:
        exact = [place for place, have in enumerate(self.columns) if have == name]
        folded = [
            p for p, have in enumerate(self.columns) if formats.fold(have) == formats.fold(name)
        ]
        places = exact or folded
        if not places:
            raise FairsureError(f"{self.source}: {unknown('column', name, self.columns)}")
        if len(places) > 1:
            raise FairsureError(f"{self.source} has {len(places)} columns named {name!r}.")
        return self.table.column(places[0])

    def describe(self, name: str, bad: np.ndarray, problem: str) -> str:
        """A message with the column, the count and an example row."""
        count, first = int(bad.sum()), int(bad.argmax())
        value = self.column(name)[first].as_py() if name in self else None
        shown = f" ({listing([repr(value)])})" if value not in (None, "") else ""
        rows = f"{count:,} rows, such as row" if count > 1 else "1 row, row"
        return f"{self.source}, column {name!r}: {problem} in {rows} {self.lines[first]}{shown}."

    def refuse(self, name: str, bad: np.ndarray, problem: str, remedy: str = "") -> None:
        if bad.any():
            raise FairsureError(f"{self.describe(name, bad, problem)} {remedy}".strip())

    def strings(self, name: str) -> pa.ChunkedArray:
        """The values as text without the spaces around them; a missing one is empty."""
        column = self.column(name)
        if pa.types.is_nested(column.type):
            raise FairsureError(f"{self.source}, column {name!r}: holds lists, not single values.")
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        if pa.types.is_boolean(column.type):
            column = pc.if_else(column, "True", "False")
        text = column.cast(pa.large_string()).fill_null("")
        if not pc.all(pc.string_is_ascii(text)).as_py():  # what looks the same must be the same
            plain = (unicodedata.normalize("NFC", t).replace("\xa0", " ") for t in text.to_pylist())
            text = pa.chunked_array([pa.array(plain, pa.large_string())])
        return pc.utf8_trim_whitespace(text)

    def texts(self, name: str) -> pa.ChunkedArray:
        values = self.strings(name)
        self.refuse(name, _mask(pc.equal(values, "")), "no value", "Fill in or remove them.")
        return values

    def names(self, name: str, optional: bool = False) -> pd.Categorical:
        """A column of labels, groups or the like: names as typed, in sorted order."""
        texts = (self.strings if optional else self.texts)(name).to_pandas()
        codes, found = pd.factorize(texts.mask(texts == ""), sort=True)
        values = pd.Categorical.from_codes(codes, found)
        self.refuse(name, values.isin(SPREADSHEET_ERRORS), "a spreadsheet's error code")
        if np.sum(values == name) and all(self._repeats_header(values == name)):
            self.refuse(name, values == name, "the header again", "Remove the repeated header.")
        spellings: dict[str, str] = {}
        for code in np.argsort(-np.bincount(codes[codes >= 0]), kind="stable"):
            plain = "".join(unicodedata.normalize("NFKC", found[code]).casefold().split())
            if (usual := spellings.setdefault(plain.translate(_INVISIBLE), found[code])) != found[
                code
            ]:
                problem = f"a name that differs from {usual!r} only in case, spaces or encoding"
                self.refuse(name, codes == code, problem, "Spell them alike, or rename one.")
        return values

    def _repeats_header(self, rows: np.ndarray) -> list[bool]:
        row = self.table.slice(int(rows.argmax()), 1).to_pylist()[0]
        return [str(value).strip() == name.strip() for name, value in row.items()]

    def parse_numbers(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The values in float64, NaN where there is none, and which of them are no number."""
        column = self.column(name)
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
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

    def vectors(self, name: str) -> np.ndarray:
        column = self.column(name)
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        self.refuse(name, (lengths != np.median(lengths)) | (lengths == 0), "an odd vector length")
        try:
            flat = pc.list_flatten(column).cast(pa.float32(), safe=False)
        except pa.ArrowException as fault:
            raise FairsureError(f"{self.source}, column {name!r}: not lists of numbers.") from fault
        values = flat.to_numpy().reshape(len(self), -1)
        self.refuse(name, ~np.isfinite(values).all(axis=1), "NaN or an infinite value")
        return values


_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))


def _mask(values: pa.ChunkedArray) -> np.ndarray:
    return values.to_numpy().astype(bool)
