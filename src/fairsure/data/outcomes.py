"""This module reads the user's words for the outcomes, such as "approved" for the class 1.

Reports then say "wrongly approved", and not "wrongly flagged as 1". The words change no number.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from fairsure.common.errors import FairsureError, unknown_name_message
from fairsure.common.options import setting
from fairsure.data.names import match_spelling


def outcomes_of(value: Any) -> dict[str, str]:
    """Read a word for each class from a mapping, or from a text such as "1=approved,0=declined"."""
    if isinstance(value, Mapping):
        pairs = [(str(label), str(word)) for label, word in value.items()]
    else:
        entries = [entry for entry in str(value).split(",") if entry.strip()]
        pairs = [entry.rpartition("=")[::2] for entry in entries]
    outcomes = {label.strip(): word.strip() for label, word in pairs}
    if not all([*outcomes, *outcomes.values()]) or len(set(outcomes.values())) < len(pairs):
        example = setting("outcomes", {"1": "approved", "0": "declined"})
        raise FairsureError(f"Give each class one word of its own, as in {example}.")
    return outcomes


def check_outcomes(outcomes: Mapping[str, str], classes: Iterable[str]) -> None:
    """Raise an error if a word is given for something that is not a class."""
    classes = list(classes)
    for label in match_spelling(outcomes, classes):
        if label not in classes:
            problem = unknown_name_message("class", label, classes)
            raise FairsureError(f"{setting('outcomes')}: {problem}")
