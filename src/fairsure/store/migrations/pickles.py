"""This module helps to unpickle a `SelectiveClassifier` from storage formats 3 and 4.

A storage format is a numbered version of the way that fairsure saves things. `SelectiveClassifier`
is fairsure's scikit-learn estimator that can abstain. It holds a *decision*: the record of its rule
for sending rows to a person, and of the evidence for that rule. It is now pickled as JSON values.
Formats 3 and 4 pickled it as nested dataclass objects, whose classes have been moved or renamed
since.
"""

from typing import Any

# Those pickles look for these classes in the module fairsure.decision.record.
MOVED_CLASS_NAMES = (
    "Attainable",
    "Dial",
    "Estimate",
    "Evidence",
    "GroupOutcome",
    "Obstacle",
    "Outcome",
    "PassedOver",
    "Payer",
    "Point",
)


def pickled_class(name: str) -> type:
    """Return an empty class to stand in for one that has moved, so that pickle can fill its fields.

    This serves as the `__getattr__` of the module that the class was in. So for any other name it
    raises AttributeError.
    """
    if name not in MOVED_CLASS_NAMES:
        raise AttributeError(name)
    return type(name, (), {})


def pickled_fields(value: Any) -> Any:
    """Convert an unpickled decision, or any value within it, to plain lists and dictionaries."""
    if isinstance(value, list | tuple):
        return [pickled_fields(item) for item in value]
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    if fields is None:
        return value
    return {name: pickled_fields(field_value) for name, field_value in fields.items()}
