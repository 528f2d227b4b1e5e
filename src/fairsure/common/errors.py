"""Errors that the user can mend, which are shown without a traceback."""

import difflib
from collections.abc import Iterable


class FairsureError(ValueError):
    """Bad input, bad settings or a damaged file. The message names the cause."""


def is_out_of_memory(fault: Exception) -> bool:
    """Whether the machine or its card ran out of memory, which says nothing about the job."""
    # Only torch's CUDA allocator has an error class; its CPU allocator, cuBLAS and cuDNN have none.
    untyped = ("can't allocate memory", "out of memory", "_ALLOC_FAILED", "ALLOCATION_FAILED")
    if isinstance(fault, MemoryError) or type(fault).__name__ == "OutOfMemoryError":
        return True
    return isinstance(fault, RuntimeError) and any(words in str(fault) for words in untyped)


def unknown_name_message(kind: str, name: str, valid: Iterable[str]) -> str:
    """The message for a name that does not exist, with the nearest one that does."""
    by_folded = {choice.casefold(): choice for choice in valid}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
    hint = f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
    return f"Unknown {kind} {name!r}.{hint} Valid: {short_list(by_folded.values(), 30)}."


def short_list(names: Iterable[str], most: int = 8, width: int = 80) -> str:
    shown = [name if len(name) <= width else f"{name[:width]}…" for name in names]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def full_list(names: Iterable[str]) -> str:
    """For a report, which can fold a long list away."""
    every = list(names)
    rest = f" and {len(every) - 1000:,} more, which the tables have" * (len(every) > 1000)
    return ("; " if any("," in name for name in every) else ", ").join(every[:1000]) + rest
