"""A column with all of a row's probabilities: a list, Spark's vector, or a pipeline's records."""

import ast
from typing import Any

import numpy as np
import pyarrow as pa

from fairsure.data.sheet import Sheet

LONGEST_TEXT = 100_000
SHAPES = (
    "Give lists of numbers with commas, Spark's vectors, or lists of {label, score} for every "
    "class. Put a top label and its score in two columns, for --prediction and --confidence-column."
)


def holds_vectors(sheet: Sheet, column: str) -> bool:
    values = sheet.column(column)
    return pa.types.is_nested(values.type) or str(values[0].as_py()).startswith(("[", "{"))


def parts_of(sheet: Sheet, column: str) -> dict[str, np.ndarray]:
    """Each output's probabilities, by its name. Outputs with none are LABEL_0 and so on."""
    rows = [_by_name(value) for value in sheet.column(column).to_pylist()]
    names = sorted(rows[0], key=lambda name: (len(name) * name.startswith("LABEL_"), name))
    odd = np.array([len(row) < 2 or row.keys() != rows[0].keys() for row in rows])
    sheet.refuse(column, odd, "no probability for each class", SHAPES)
    return {name: np.array([row[name] for row in rows]) for name in names}


def _by_name(value: Any) -> dict[str, float]:
    """Empty for a value of any other shape."""
    try:
        if isinstance(value, str):  # JSON, or as Python prints it
            value = ast.literal_eval(value[:LONGEST_TEXT].strip())
        if isinstance(value, dict) and "values" in value:
            value = _dense(value)
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
            value = value[0]
        if isinstance(value, dict):
            return {str(name): float(chance) for name, chance in value.items()}
        if isinstance(value[0], dict):
            return {str(item["label"]): float(item["score"]) for item in value}
        return {f"LABEL_{place}": float(chance) for place, chance in enumerate(value)}
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError):
        return {}


def _dense(vector: dict[str, Any]) -> list[float]:
    if vector.get("indices") is None:
        return list(vector["values"])
    given = dict(zip(vector["indices"], vector["values"], strict=True))
    return [given.get(place, 0.0) for place in range(min(vector["size"], LONGEST_TEXT))]
