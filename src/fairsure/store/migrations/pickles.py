"""A `SelectiveClassifier` that was pickled. In formats 3 and 4 it held its decision as objects."""

from typing import Any

# These records were in the module fairsure.decision.record.
GONE = (
    *("Attainable", "Dial", "Estimate", "Evidence", "GroupOutcome", "Obstacle", "Outcome"),
    *("PassedOver", "Payer", "Point"),
)


def pickled_class(name: str) -> type:
    """An empty class that can take the fields of a record which has moved since."""
    if name not in GONE:
        raise AttributeError(name)
    return type(name, (), {})


def pickled_fields(value: Any) -> Any:
    """The JSON form of such a decision, or of one of its fields."""
    if isinstance(value, list | tuple):
        return [pickled_fields(item) for item in value]
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    return value if fields is None else {name: pickled_fields(v) for name, v in fields.items()}
