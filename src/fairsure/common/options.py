"""This module writes a setting's name in a message the way that the user would type it.

The same error can reach a user of the command line, who types `--min-group 10`, and a user of the
Python interface, who types `min_group=10`.
"""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from fairsure.common.errors import explain_missing_packages

_is_python_caller = ContextVar("is_python_caller", default=False)
# An option that is repeated on the command line has a plural keyword in Python.
PLURAL_KEYWORDS = {"cost": "costs", "coverage": "coverages", "plugin": "plugins"}


@contextmanager
def called_from_python() -> Iterator[None]:
    """Make `setting` write Python keywords, and not command-line options, within this block.

    Each public function of the Python interface runs its body inside it, which also says what to
    install if a package is missing.
    """
    token = _is_python_caller.set(True)
    try:
        with explain_missing_packages():
            yield
    finally:
        _is_python_caller.reset(token)


def is_python_caller() -> bool:
    """Say whether a message is for somebody who calls from Python, and not from a terminal."""
    return _is_python_caller.get()


def setting(name: str, value: object = None) -> str:
    """Write a setting for a message, as a command-line option or as a Python keyword.

    Args:
        name: The option's name with underscores, such as "min_group".
        value: The value to suggest. True stands for a flag, and None names the setting alone.

    Example:
        The setting "cost" weights the errors on a class, here the class "toxic" by 5.

        >>> setting("cost", {"toxic": 5})
        '--cost toxic=5'
        >>> with called_from_python():
        ...     setting("cost", {"toxic": 5})
        "costs={'toxic': 5}"
    """
    if is_python_caller():
        keyword = PLURAL_KEYWORDS.get(name, name)
        return f"`{keyword}`" if value is None else f"{keyword}={value!r}"
    option = "--" + name.replace("_", "-")
    if value is None or value is True:
        return option
    return f"{option} {shlex.quote(_as_typed(value))}"


def command(name: str, arguments: str) -> str:
    """Write a command for a message, or for a Python caller the policy's method of that name."""
    return f"policy.{name}(rows)" if _is_python_caller.get() else f"fairsure {name} {arguments}"


def _as_typed(value: object) -> str:
    """Write a value as it is typed on the command line, where commas separate a list's items."""
    if isinstance(value, Mapping):
        return ",".join(f"{key}={_as_typed(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ",".join(map(_as_typed, value))
    return f"{value:g}" if isinstance(value, float) else str(value)
