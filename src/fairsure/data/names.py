"""When two spellings are one name."""

import re
import unicodedata
from collections.abc import Iterable

WHOLE = r"^(-?(?:0|[1-9]\d*))\.0+$"  # 3.0, as pandas writes 3 once a column has a gap
PLAINLY_POSITIVE = [("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("n", "y")]
PLAINLY_POSITIVE += [("negative", "positive"), ("neg", "pos")]


def normalise_name(name: str) -> str:
    """Column names match whatever their case and the spaces around them."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def canonical_value(value: str) -> str:
    """The same for 3 and 3.0, and for true and True. 01 and 007 are codes, and stay apart."""
    return value.lower() if value.lower() in ("true", "false") else re.sub(WHOLE, r"\1", value)


def match_spelling(values: Iterable[str], known: Iterable[str]) -> list[str]:
    """Each value as `known` spells it, if it is there."""
    known = list(known)
    exact, by_meaning = set(known), {canonical_value(name): name for name in reversed(known)}
    return [v if v in exact else by_meaning.get(canonical_value(v), v) for v in values]
