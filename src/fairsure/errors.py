"""Errors that the user can mend, which are shown without a traceback."""

import difflib
from collections.abc import Iterable


class FairsureError(ValueError):
    """Bad input, bad settings or a damaged file. The message names the cause."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> str:
    """The message for a name that does not exist, with the nearest one that does."""
    by_folded = {choice.casefold(): choice for choice in valid}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
    hint = f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
    return f"Unknown {kind} {name!r}.{hint} Valid: {listing(by_folded.values(), 30)}."


def listing(names: Iterable[str], most: int = 8) -> str:
    shown = [name if len(name) <= 80 else f"{name[:80]}…" for name in names]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
