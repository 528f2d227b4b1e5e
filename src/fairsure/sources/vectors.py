"""This module reads a column in which each value holds all of a row's class probabilities.

Such a *vector* is a list of numbers, a mapping from names to numbers, one of Spark's dense or
sparse vectors, or the list of {"label", "score"} records that a Hugging Face pipeline gives. It may
also be written out as text. A `Sheet` is a user's table, whose `column` method gives an Arrow
array. Its `refuse(column, mask, problem, remedy)` raises an error if the mask is true for any row,
and names the first such row. An *output* is one entry of a vector, which is the model's probability
of one class.
"""

import ast
from typing import Any

import numpy as np
import pyarrow as pa

from fairsure.common.options import setting
from fairsure.data.sheet import Sheet

# These limits keep a damaged value from using up the memory.
MAX_TEXT_CHARACTERS = 100_000
MAX_SPARSE_LENGTH = 100_000
# An output with no name is called LABEL_0, LABEL_1 and so on, as Hugging Face calls it.
UNNAMED_PREFIX = "LABEL_"


def holds_vectors(sheet: Sheet, column: str) -> bool:
    """Say whether a column holds lists or records, or texts of which the first looks like one."""
    values = sheet.column(column)
    return pa.types.is_nested(values.type) or str(values[0].as_py()).startswith(("[", "{"))


def parts_of(sheet: Sheet, column: str) -> dict[str, np.ndarray]:
    """Split a column of vectors into one array of probabilities for each output, by its name.

    Those arrays are the column's *parts*. Every row must have the same outputs, and at least two.
    In the error, `setting` spells the name of an option as the user would type it, such as
    "--prediction".
    """
    vectors = [_parse_vector(value) for value in sheet.column(column).to_pylist()]
    output_names = vectors[0].keys()
    is_malformed = np.array(
        [len(vector) < 2 or vector.keys() != output_names for vector in vectors]
    )
    remedy = (
        "Give lists of numbers with commas, Spark's vectors, or lists of {label, score} for every "
        "class. Put a top label and its score in two columns, for "
        f"{setting('prediction')} and {setting('confidence_column')}."
    )
    sheet.refuse(column, is_malformed, "no probability for each class", remedy)
    return {
        name: np.array([vector[name] for vector in vectors])
        for name in sorted(output_names, key=_output_sort_key)
    }


def _output_sort_key(name: str) -> tuple[int, str]:
    """Sort named outputs alphabetically, then numbered ones by number: LABEL_2 before LABEL_10."""
    length = len(name) if name.startswith(UNNAMED_PREFIX) else 0
    return length, name


def _parse_vector(value: Any) -> dict[str, float]:
    """Return one row's probabilities by the output's name, or nothing if the value is no vector."""
    try:
        if isinstance(value, str):  # It is JSON, or is written as Python prints it.
            value = ast.literal_eval(value[:MAX_TEXT_CHARACTERS].strip())
        if isinstance(value, dict) and "values" in value:
            value = _expand_spark_vector(value)
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
            value = value[0]  # It was a batch of one row.
        if isinstance(value, dict):
            return {str(name): float(probability) for name, probability in value.items()}
        if isinstance(value[0], dict):
            return {str(record["label"]): float(record["score"]) for record in value}
        return {
            f"{UNNAMED_PREFIX}{index}": float(probability)
            for index, probability in enumerate(value)
        }
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError):
        return {}


def _expand_spark_vector(vector: dict[str, Any]) -> list[float]:
    """Turn a Spark vector into a plain list.

    A dense one has all its "values". A sparse one has its length as "size", and only the "values"
    at its "indices"; the others are 0.
    """
    if vector.get("indices") is None:
        return list(vector["values"])
    value_by_index = dict(zip(vector["indices"], vector["values"], strict=True))
    length = min(vector["size"], MAX_SPARSE_LENGTH)
    return [value_by_index.get(index, 0.0) for index in range(length)]
