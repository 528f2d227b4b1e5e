"""A hash of the code that a job runs: its modules, and all of ours that they import."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from fairsure.paths import PACKAGE
from fairsure.plan.job import digest

IMPORT = re.compile(
    r"^\s*(?:from (fairsure[\w.]*) import (\([^)]*\)|.*)|import (fairsure[\w.]*))", re.MULTILINE
)


def code_digest(roots: Iterable[str]) -> str:
    """`roots` are our modules' names, or absolute paths of other files."""
    return _digest(tuple(roots))


@cache
def _digest(roots: tuple[str, ...]) -> str:
    pending = [_file(root) if root.split(".")[0] == "fairsure" else Path(root) for root in roots]
    sources: dict[Path, str] = {}
    while pending:
        path = pending.pop()
        if path in sources or not path.is_file():
            continue
        sources[path] = path.read_text(encoding="utf-8")
        for package, names, module in IMPORT.findall(sources[path]):
            parts = [_file(f"{package}.{name}") for name in re.findall(r"\w+", names)]
            # `from package import module` does not run what the package re-exports.
            only_modules = parts and all(part.is_file() for part in parts)
            pending += parts if only_modules else [_file(package or module), *parts]
    return digest(sorted(sources.values()))


def _file(module: str) -> Path:
    path = PACKAGE.joinpath(*module.split(".")[1:])
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
