"""This module decides whether a column of features is meant to hold numbers, or categories.

A `Sheet` is a user's table. `sheet.strings` gives a column as text, and `sheet.missing_numbers`
lists in lower case the words that stand for a missing number, such as "" and "na".
"""

import pyarrow as pa
import pyarrow.compute as pc

from fairsure.data.sheet import Sheet

# Matches a number as people write it, perhaps with separators, a currency or a percent sign, such
# as "12", "1,234.5", "$ 12", "45%" or "(300)".
NUMBER_LIKE = r"^[-+(−'\p{Sc}\s]*\.?\d[\d.,'’\p{Zs}]*([eE][-+]?\d+)?[-%)\p{Sc}\p{Zs}]*$"
# Matches a number with letters after it, such as "40 years", "<5 km" or "37°C", and captures those
# letters as "unit".
NUMBER_WITH_UNIT = r"^[-+−<>~]?\s*\d[\d.,]*\+?\s*(?P<unit>[\p{L}°][\p{L}°/²³. ]{0,14})$"
LEADING_ZERO = r"^0\d+$"  # Matches a code such as "007", but not "0" or "0.5".
ORDINAL_ENDINGS = ["st", "nd", "rd", "th"]  # "1st" and "2nd" are categories.
MAX_DISTINCT_UNITS = 3  # With more distinct endings, the values are codes such as the seat "12C".


def non_missing_texts(sheet: Sheet, name: str) -> pa.ChunkedArray:
    """Return a column's values as text, without those that are empty or a word such as "NA"."""
    values = sheet.strings(name)
    is_missing = pc.is_in(pc.utf8_lower(values), pa.array(sheet.missing_numbers))
    return values.filter(pc.invert(is_missing))


def looks_numeric(sheet: Sheet, name: str) -> bool:
    """Return whether over half of a column's values are meant as numbers, and none is like "007".

    A leading zero shows a code, such as a postcode. Values such as "$12" and "40 years" count too,
    although they cannot be parsed. Such a column is then refused with advice, where it would
    otherwise be read silently as categories.
    """
    values = non_missing_texts(sheet, name)
    if not len(values) or pc.any(pc.match_substring_regex(values, LEADING_ZERO)).as_py():
        return False
    number_count = pc.sum(pc.match_substring_regex(values, NUMBER_LIKE)).as_py()
    if number_count > len(values) / 2:
        return True  # This avoids the pattern for units of measure, which is slow to compile.
    return number_count + _count_numbers_with_units(values) > len(values) / 2


def _count_numbers_with_units(values: pa.ChunkedArray) -> int:
    """Count the texts that are a number with a unit of measure, such as "40 years".

    The count is 0 if they have many different endings, since they are then codes, such as the
    seat number "12C".
    """
    matches = pc.extract_regex(values, NUMBER_WITH_UNIT)
    endings = pc.struct_field(matches, "unit").to_pandas().str.casefold()
    # Stripping a final "s" or "." makes "years" the same unit as "year".
    units = endings[~endings.isin(ORDINAL_ENDINGS)].dropna().str.rstrip("s.")
    return len(units) if units.nunique() <= MAX_DISTINCT_UNITS else 0
