"""This package reads each supported file format into an Arrow table with its row numbers.

Start with `read`, which picks the reader by the file's suffix. `grid.py` reads delimited text (CSV
and TSV) and Excel workbooks, `json_rows.py` reads JSON, `parquet.py` reads parquet files and
folders of them, `arrow.py` reads Feather and Arrow files, and `stata.py` reads Stata's. Any file
may be gzipped or zipped, which `compressed.py` undoes. `embedded.py` reads the images in a parquet
file.

Its readers return a `NumberedTable`: an Arrow `table`, and in `lines` a number for each row, from
1, that messages can quote. `limit` is the most rows to read, or None for all. `setting` writes an
option's name, and any value, as the user would type them.
"""

import io
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from fairsure.common.errors import FairsureError
from fairsure.common.options import setting
from fairsure.data.formats import arrow, compressed, grid, json_rows, parquet, stata
from fairsure.data.formats.base import NumberedTable

MAX_GIGABYTES = 8
MAX_BYTES = MAX_GIGABYTES * 2**30
DELIMITED_SUFFIXES = tuple(grid.DELIMITERS_BY_SUFFIX)  # such as .csv and .tsv
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
ARROW_SUFFIXES = (".feather", ".arrow")
SUFFIXES = (
    *DELIMITED_SUFFIXES,
    *JSON_SUFFIXES,
    *parquet.SUFFIXES,
    *ARROW_SUFFIXES,
    ".xlsx",
    ".dta",
)
# The readers raise these for a file that is damaged, or is not in the format that its name says.
DAMAGED_FILE_ERRORS = (
    OSError,
    EOFError,
    LookupError,
    pa.ArrowException,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Layout:
    """The user's settings for how a file is written, which the file itself does not reveal.

    Attributes:
        encoding: The character encoding of a text file.
        decimal: The decimal mark, which is "." or ",".
        columns: The column names in order, for a file that has no header row.
        missing: The words that stand for a missing value, such as "NA". None means that
            the user has not said.
    """

    encoding: str = "utf-8"
    decimal: str = "."
    columns: Sequence[str] = ()
    missing: Sequence[str] | None = None

    def __post_init__(self) -> None:
        """Refuse a decimal mark that is neither a point nor a comma."""
        if self.decimal not in (".", ","):
            raise FairsureError(f"{setting('decimal')} must be . or , but is {self.decimal!r}.")


DEFAULT_LAYOUT = Layout()  # the default layout: UTF-8, a decimal point and a header row


def size_of(path: Path) -> int:
    """Return the size in bytes of a file, or of all the parquet files in a folder.

    Those files are its *shards*, each of which holds some of one table's rows.
    """
    files = parquet.list_shards(path) if path.is_dir() else [path]
    return sum(map(compressed.stated_size, files))


def _format_suffix(path: Path) -> str:
    """Return the lower-case suffix that names the format, such as ".csv" for "rows.CSV.gz".

    A folder is taken to hold parquet files, and gives ".parquet".
    """
    return ".parquet" if path.is_dir() else compressed.inner_name(path).suffix.lower()


def is_text(path: Path) -> bool:
    """Return whether the file's format is a text format, and so has a character encoding."""
    return _format_suffix(path) in (*DELIMITED_SUFFIXES, *JSON_SUFFIXES)


def has_header_row(path: Path) -> bool:
    """Return whether the file's format keeps column names in a header row, which may be absent."""
    return _format_suffix(path) in (*DELIMITED_SUFFIXES, ".xlsx")


def read(path: Path, wanted: Sequence[str], layout: Layout, limit: int | None) -> NumberedTable:
    """Read a file's first `limit` rows, or all of them, and explain any failure to the user.

    `wanted` lists the column names that the caller expects. They help to find the header row, and
    say which columns of embedded images are to be read as links. Every column is read.
    """
    suffix = _format_suffix(path)
    if not path.exists():
        raise FairsureError(f"There is no file {path}.")
    if suffix not in SUFFIXES:
        raise FairsureError(
            f"{path} must end in one of {', '.join(SUFFIXES)}, which .gz or .zip may follow. "
            "Convert any other format first: read it with pandas, or ARFF with scipy.io.arff "
            "and then decode its bytes, and save it as CSV or parquet."
        )
    if size_of(path) > MAX_BYTES:
        raise FairsureError(f"{path} is larger than the limit of {MAX_GIGABYTES} GB.")
    try:
        return _read_by_suffix(path, wanted, layout, limit)
    except UnicodeError as error:
        raise FairsureError(
            f"{path} is not {layout.encoding} text ({error}). Save it as UTF-8, or name its "
            f"encoding, as in {setting('encoding', 'cp1252')} or {setting('encoding', 'utf-16')}."
        ) from error
    except DAMAGED_FILE_ERRORS as error:
        raise FairsureError(f"{path} cannot be read as {suffix[1:]}: {error}") from error


def _read_by_suffix(
    path: Path, wanted: Sequence[str], layout: Layout, limit: int | None
) -> NumberedTable:
    """Open the file, unzipping it if need be, and pass it to the reader of its format.

    A reader that takes `path` as well as the open file uses it only in its messages.
    """
    if path.is_dir():
        return parquet.read_folder(path, limit, wanted)
    if path.suffix.lower() in parquet.SUFFIXES:  # It is not zipped, so it can be read in pieces.
        return parquet.read(path, limit, wanted)
    suffix = _format_suffix(path)
    # This finds the header as the row with most of the `wanted` names. `user_names` are the column
    # names that the user gave for a file that has no header.
    header_finder = grid.HeaderFinder(wanted=wanted, user_names=layout.columns)
    with compressed.open_unpacked(path) as file:
        if suffix in ARROW_SUFFIXES:
            return arrow.read(file, limit)
        if suffix in parquet.SUFFIXES:
            return parquet.read(file, limit)
        if suffix == ".dta":
            return stata.read(file, limit)
        if suffix == ".xlsx":
            return grid.read_workbook(path, file, header_finder, limit)
        # "utf-8-sig" also drops the byte-order mark that Excel puts at the start of a file.
        encoding = "utf-8-sig" if layout.encoding == "utf-8" else layout.encoding
        text = io.TextIOWrapper(file, encoding, newline="")
        if suffix in JSON_SUFFIXES:
            return json_rows.read(path, text, limit)
        # Each character of this string is a possible delimiter, and the reader picks one.
        delimiters = grid.DELIMITERS_BY_SUFFIX[suffix]
        return grid.read_delimited(path, text, delimiters, header_finder, limit)
