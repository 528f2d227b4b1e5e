"""The error that users can fix themselves, and helpers for writing its messages."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from fairsure.common.terminal import printable

PACKAGES_OF_FULL_DISTRIBUTION = {
    *("torch", "transformers", "tokenizers", "huggingface_hub", "concept_erasure", "peft", "PIL"),
    *("snakemake", "pydantic", "yaml", "platformdirs", "pooch", "requests"),
}
MAX_NAMES_IN_FULL_LIST = 1000


class FairsureError(ValueError):
    """An error from bad input, bad settings or a damaged file, whose message names the cause.

    The command line prints the message without a traceback.
    """

    def __str__(self) -> str:
        """Return the message, with any control characters from the user's data spelt out."""
        return printable(super().__str__())


class SeveralProblemsError(FairsureError):
    """An error that lists the messages of several others, which it keeps in `args`."""

    def __str__(self) -> str:
        """Return the messages as a numbered list."""
        numbered = (f"{number}. {message}" for number, message in enumerate(self.args, 1))
        return "\n".join([f"There are {len(self.args)} problems.", *numbered])


class Problems:
    """Gathers the errors of checks that do not depend on each other, to report them all at once.

    Example:
        >>> problems = Problems()
        >>> for column in ("age", "sex"):
        ...     with problems.gather():
        ...         raise FairsureError(f"There is no {column}.")
        >>> problems.messages
        ['There is no age.', 'There is no sex.']
    """

    def __init__(self) -> None:
        self.messages: list[str] = []

    @contextmanager
    def gather(self) -> Iterator[None]:
        """Run a block, and keep the message of a `FairsureError` that ends it."""
        try:
            yield
        except SeveralProblemsError as error:
            self.messages += error.args
        except FairsureError as error:
            self.messages.append(str(error))

    def raise_any(self) -> None:
        """Raise one error with all the distinct messages so far, if there are any."""
        messages = list(dict.fromkeys(self.messages))
        if len(messages) > 1:
            raise SeveralProblemsError(*messages)
        if messages:
            raise FairsureError(messages[0])


@contextmanager
def explain_missing_packages() -> Iterator[None]:
    """Turn a failed import of a package that the small distribution lacks into a plain error."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package == "matplotlib":
            raise FairsureError("Figures need matplotlib: run `pip install matplotlib`.") from error
        if package in PACKAGES_OF_FULL_DISTRIBUTION:
            raise FairsureError(
                f"This needs {package}, which fairsure-skinny leaves out. To train, or to run a "
                "neural network, run `pip uninstall fairsure-skinny` and install the full "
                "fairsure, with `pip install .` in its clone."
            ) from error
        raise


def is_out_of_memory(fault: Exception) -> bool:
    """Return whether an exception means that the machine or its GPU ran out of memory.

    Such a failure depends on the machine, and does not show that the work itself is faulty.
    """
    if isinstance(fault, MemoryError) or type(fault).__name__ == "OutOfMemoryError":
        return True
    # Only torch's CUDA allocator has an error class. Its CPU allocator, cuBLAS and cuDNN raise a
    # plain RuntimeError, which can only be recognised by its message.
    phrases = ("can't allocate memory", "out of memory", "_ALLOC_FAILED", "ALLOCATION_FAILED")
    return isinstance(fault, RuntimeError) and any(phrase in str(fault) for phrase in phrases)


def unknown_name_message(noun: str, name: str, valid: Iterable[str]) -> str:
    """Write the message for a name that is not among the `valid` ones, and suggest the nearest.

    `noun` says what the name should have named, such as "column" or "class".
    """
    valid_by_lowercase = {choice.casefold(): choice for choice in valid}
    nearest = difflib.get_close_matches(name.casefold(), valid_by_lowercase, n=1, cutoff=0.5)
    hint = f" Did you mean {valid_by_lowercase[nearest[0]]!r}?" if nearest else ""
    return f"Unknown {noun} {name!r}.{hint} Valid: {short_list(valid_by_lowercase.values(), 30)}."


def short_list(names: Iterable[str], max_names: int = 8, width: int = 80) -> str:
    """Join the first `max_names` names for a message, each cut to `width` characters."""
    clipped = [name if len(name) <= width else f"{name[:width]}…" for name in names]
    ending = f" and {len(clipped) - max_names:,} more" if len(clipped) > max_names else ""
    return printable(", ".join(clipped[:max_names]) + ending)


def full_list(names: Iterable[str]) -> str:
    """Join up to a thousand names for a warning in the HTML report, which can collapse long text.

    The names are separated by semicolons if any of them contains a comma. For any further names,
    the text refers the reader to the report's tables.
    """
    all_names = list(names)
    separator = "; " if any("," in name for name in all_names) else ", "
    text = separator.join(all_names[:MAX_NAMES_IN_FULL_LIST])
    n_omitted = len(all_names) - MAX_NAMES_IN_FULL_LIST
    if n_omitted > 0:
        text += f" and {n_omitted:,} more, which the tables have"
    return text
