"""This module reads Stata's .dta files."""

import struct
from typing import BinaryIO

from pandas.io.stata import StataReader

from fairsure.data.formats.arrow import from_pandas
from fairsure.data.formats.base import NumberedTable


def read(file: BinaryIO, limit: int | None) -> NumberedTable:
    """Read the first `limit` rows, or all rows, with each coded value replaced by its label.

    A `NumberedTable` is an Arrow table with a number for each row, from 1, that messages can quote.
    A damaged file raises `OSError`, as it does in the other formats.
    """
    try:
        with StataReader(file) as reader:
            frame = reader.read(limit)
    except (ValueError, struct.error, StopIteration) as error:
        raise OSError(error) from error
    return NumberedTable.number_from_one(from_pandas(frame))
