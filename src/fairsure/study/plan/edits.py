"""Finds the modules of fairsure that have been edited, and which of them a job uses.

fairsure ships a *digest* of each module, which is a hash of its syntax with no comments or
docstrings. A module is *edited* if it differs from that, as after a change in a clone. A release
changes the modules and their digests together, so nothing in it counts as edited.

A job *uses* a module if its code reaches a definition there, by the names that it mentions. That is
finer than following imports, by which nearly every job would use nearly every module. A
`SourceFile` has a file's top-level `Statement`s. `Imported` is a module's name with the name of a
definition in it, or with None for all of it.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fairsure.common.errors import FairsureError
from fairsure.common.paths import PACKAGE, PIPELINE
from fairsure.common.syntax import DIGEST_CHARACTERS, Imported, SourceFile, Statement
from fairsure.store.files import digest, write_text

SHIPPED_DIGESTS = "digests.json"  # in the package's folder
# Files that count as part of the module which reads or runs them, as patterns.
PACKAGE_FILES_BY_MODULE = {
    "fairsure.report.rendering": "report/templates/**/*.*",
    "fairsure.paper.datasets": "paper/published/*",
}
SCRIPT_BY_MODULE = {"fairsure.study.stages.fairlib": "scripts/fairlib_train.py"}
# A job's record names this module, which only decides the job's key.
KEY_MODULE = "fairsure.study.plan.code"
# Code looks up the subclasses of these by name, so it may use any module of their packages.
FAMILIES = {
    Imported("fairsure.data.inputs.base", "Input"),
    Imported("fairsure.decision.goals.base", "Goal"),
}


class _Digests(NamedTuple):
    """Two hashes of a module. If the first is as shipped, the module need not be parsed."""

    of_bytes: str
    of_syntax: str


@cache
def _module_paths() -> dict[str, Path]:
    """Return the file of each of fairsure's modules, by the module's name."""
    paths = {}
    for path in sorted(PACKAGE.rglob("[!.]*.py")):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        if not path.is_relative_to(PACKAGE / "pipeline"):  # An installed workflow is kept there.
            paths[".".join(["fairsure", *parts]).removesuffix(".__init__")] = path
    return paths


def _files_of(module: str) -> list[Path]:
    """Return a module's own file, and then those that count as part of it."""
    files = [_module_paths()[module]]
    if module in PACKAGE_FILES_BY_MODULE:
        matches = PACKAGE.glob(PACKAGE_FILES_BY_MODULE[module])
        files += sorted(path for path in matches if not path.name.startswith("."))
    if module in SCRIPT_BY_MODULE:
        files.append(PIPELINE / SCRIPT_BY_MODULE[module])
    return files


def _hash_bytes(paths: Iterable[Path]) -> str:
    """Return a short hash of some files' bytes, whichever way their lines end."""
    content = b"".join(path.read_bytes() for path in paths).replace(b"\r\n", b"\n")
    return hashlib.sha256(content).hexdigest()[:DIGEST_CHARACTERS]


@cache
def _parse(path: Path) -> SourceFile:
    """Parse one of fairsure's Python files."""
    try:
        return SourceFile.read(path)
    except SyntaxError as error:
        raise FairsureError(f"{path}, line {error.lineno}: {error.msg}.") from error


def _hash_syntax(module: str) -> str:
    """Return a module's digest. A file of it that is not Python counts by its bytes."""
    files = _files_of(module)
    return digest(
        [_parse(file).digest if file.suffix == ".py" else _hash_bytes([file]) for file in files]
    )


@cache
def edited_modules() -> dict[str, str]:
    """Return the present digest of each module that is new or differs from its shipped one."""
    shipped = json.loads((PACKAGE / SHIPPED_DIGESTS).read_bytes())
    edited = {}
    for module in _module_paths():
        expected = _Digests(*shipped.get(module, ("", "")))
        if _hash_bytes(_files_of(module)) == expected.of_bytes:
            continue
        if (of_syntax := _hash_syntax(module)) != expected.of_syntax:
            edited[module] = of_syntax
    return edited


def edits_used_by(roots: frozenset[Imported]) -> dict[str, str]:
    """Return the digests of the edited modules that are used by code which starts at `roots`."""
    edited = edited_modules()
    if not edited:
        return {}
    used = {module for root in roots for module in _modules_used_by(root)}
    return {module: edited[module] for module in sorted(used & edited.keys())}


@cache
def _modules_used_by(root: Imported) -> frozenset[str]:
    """Return the modules of all the definitions that this one reaches."""
    seen: set[Imported] = set()
    waiting = [root]
    while waiting:
        target = waiting.pop()
        is_followed = target.module in _module_paths() and target.module != KEY_MODULE
        if is_followed and target not in seen:
            seen.add(target)
            waiting += _imports_reached_by(target)
    return frozenset(target.module for target in seen)


@cache
def _imports_reached_by(target: Imported) -> frozenset[Imported]:
    """Return what a definition, with all that it reaches in its own module, takes from others."""
    source = _parse(_module_paths()[target.module])
    # Statements that define nothing run for their effect, whichever definition is wanted.
    statements = source.reached_from(
        statement
        for statement in source.statements
        if target.name is None or target.name in statement.defines or not statement.defines
    )
    imports = set(imports_of(statements))
    if target in FAMILIES:
        package = target.module.rpartition(".")[0]
        imports |= {Imported(name) for name in _module_paths() if name.startswith(f"{package}.")}
    return frozenset(imports)


def imports_of(statements: Iterable[Statement]) -> Iterator[Imported]:
    """Yield the definitions that some statements of one file import.

    Where they import a module and only read attributes of it, those are the definitions.
    """
    statements = list(statements)
    for statement in statements:
        for imported in statement.imports:
            submodule = f"{imported.module}.{imported.name}"
            if submodule not in _module_paths():
                yield imported
                continue
            aliases = statement.defines | {imported.name}
            if any(aliases & other.names for other in statements):
                yield Imported(submodule)
            for other in statements:
                yield from (
                    Imported(submodule, attribute)
                    for name, attribute in other.attributes
                    if name in aliases
                )


def ship_digests() -> None:
    """Record the present digests as the shipped ones. `make digests` calls this."""
    lines = []
    for module in _module_paths():
        digests = _Digests(of_bytes=_hash_bytes(_files_of(module)), of_syntax=_hash_syntax(module))
        lines.append(f"{json.dumps(module)}: {json.dumps(digests)}")
    write_text(PACKAGE / SHIPPED_DIGESTS, "{\n" + ",\n".join(lines) + "\n}\n")
