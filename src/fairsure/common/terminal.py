"""This module makes text from a user's data safe to show on a terminal.

A terminal obeys control characters. One in a group's name could clear the screen, or overwrite a
figure that was printed before it.
"""

import re
from typing import Any

# Matches a control character other than a tab or a line feed, or one of Unicode's overrides and
# isolates, which reverse the order in which the text after them is shown.
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    r"""Spell out each control character in a text, as Python writes it in a string.

    Example:
        >>> print(printable("north\x1b[2J"))
        north\x1b[2J
    """
    return CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def show(value: object = "", **options: Any) -> None:
    """Print a value with its control characters spelt out. The `options` are those of `print`."""
    print(printable(str(value)), **options)
