"""This module reads a Python file as top-level statements, to tell which edits change what it does.

Only the syntax tree counts. Comments, docstrings and layout do not, and neither does the version of
Python that parses the file. A statement *reaches* the statements that define the names in it, and
all that those reach in turn.
"""

import ast
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
DIGEST_CHARACTERS = 12
# With one of these, code can use a definition without spelling out its name.
REFLECTION = {"globals", "eval", "exec", "__subclasses__"}


class Imported(NamedTuple):
    """What an import statement refers to."""

    module: str
    name: str | None = None  # None stands for the whole module


@dataclass(frozen=True, eq=False)
class Statement:
    """One top-level statement of a file.

    Attributes:
        syntax: Its syntax tree, written out as text.
        defines: The names that it binds. It is empty for one that is there for its effect.
        names: The names that it reads, other than for an attribute.
        strings: The strings in it.
        attributes: Each pair of a name and an attribute that it reads, as in `units.FEWEST`.
        imports: What it imports, at any depth.
        is_class: Whether it defines a class.
    """

    syntax: str
    defines: frozenset[str]
    names: frozenset[str]
    strings: frozenset[str]
    attributes: frozenset[tuple[str, str]]
    imports: frozenset[Imported]
    is_class: bool

    @classmethod
    def of(cls, node: ast.stmt) -> Self:
        """Describe a statement from its syntax tree, which has no docstrings."""
        nodes = list(ast.walk(node))
        attributes = {
            part.value: (part.value.id, part.attr)
            for part in nodes
            if isinstance(part, ast.Attribute) and isinstance(part.value, ast.Name)
        }
        names = {
            part.id
            for part in nodes
            if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load)
            if part not in attributes
        }
        strings = {
            part.value
            for part in nodes
            if isinstance(part, ast.Constant) and isinstance(part.value, str)
        }
        return cls(
            syntax=_write_out(node),
            defines=frozenset(_names_bound_by(node)),
            names=frozenset(names),
            strings=frozenset(strings),
            attributes=frozenset(attributes.values()),
            imports=frozenset(imported for part in nodes for imported in _imports_in(part)),
            is_class=isinstance(node, ast.ClassDef),
        )

    @property
    def names_used(self) -> set[str]:
        """The names and strings that it mentions, with or without an attribute."""
        return {*self.names, *self.strings, *(name for name, _ in self.attributes)}


@dataclass(frozen=True)
class SourceFile:
    """A Python file's top-level statements, in order."""

    statements: tuple[Statement, ...]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Parse a file. An import of several names becomes a statement for each."""
        tree = ast.parse(path.read_bytes(), path)
        for node in ast.walk(tree):
            if isinstance(node, (ast.Module, *DEFINITIONS)) and ast.get_docstring(node) is not None:
                node.body = node.body[1:]
        return cls(tuple(map(Statement.of, _split_imports(tree.body))))

    @property
    def digest(self) -> str:
        """A short hash of the whole file's syntax."""
        return digest_of(self.statements)

    @property
    def class_names(self) -> list[str]:
        """The names that its top-level classes are known by."""
        return [name for each in self.statements if each.is_class for name in sorted(each.defines)]

    def defining(self, name: str) -> list[Statement]:
        """Return the statements that bind a name."""
        return [statement for statement in self.statements if name in statement.defines]

    def reached_from(self, statements: Iterable[Statement]) -> set[Statement]:
        """Return these statements, and all those in this file that they reach."""
        reached: set[Statement] = set()
        waiting = list(statements)
        while waiting:
            statement = waiting.pop()
            if statement not in reached:
                reached.add(statement)
                waiting += [other for name in statement.names_used for other in self.defining(name)]
        return reached

    def needed_by(self, class_name: str) -> list[Statement]:
        """Return the statements that could affect a class: all but those only other classes reach.

        A class that is not defined at the top level could be affected by any statement.
        """
        uses_reflection = any(REFLECTION & each.names_used for each in self.statements)
        if class_name not in self.class_names or uses_reflection:
            return list(self.statements)
        of_classes = self.reached_from(each for each in self.statements if each.is_class)
        of_no_class = [each for each in self.statements if each not in of_classes]
        needed = self.reached_from([*self.defining(class_name), *of_no_class])
        return [statement for statement in self.statements if statement in needed]


def digest_of(statements: Iterable[Statement]) -> str:
    """Return a short hash of these statements' syntax."""
    text = "\n".join(statement.syntax for statement in statements)
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_CHARACTERS]


def _split_imports(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield the statements, with one import for each name. Those for type checkers count too."""
    for node in body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            yield from _split_imports([*node.body, *node.orelse])
        elif isinstance(node, ast.ImportFrom):
            yield from (ast.ImportFrom(node.module, [alias], node.level) for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (ast.Import([alias]) for alias in node.names)
        else:
            yield node


def _names_bound_by(node: ast.stmt) -> Iterator[str]:
    """Yield the names that a definition, an import or a plain assignment binds.

    A class is also known by the string that it sets as its `name`, by which users look it up.
    """
    if isinstance(node, DEFINITIONS):
        yield node.name
    if isinstance(node, ast.ClassDef):
        for line in node.body:
            is_name = isinstance(line, ast.Assign) and ast.unparse(line.targets[0]) == "name"
            if is_name and isinstance(value := getattr(line, "value", None), ast.Constant):
                yield str(value.value)
    elif isinstance(node, ast.Import | ast.ImportFrom):
        yield from (alias.asname or alias.name.partition(".")[0] for alias in node.names)
    elif isinstance(node, ast.Assign | ast.AnnAssign):
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            parts = target.elts if isinstance(target, ast.Tuple) else [target]
            yield from (part.id for part in parts if isinstance(part, ast.Name))


def _imports_in(node: ast.AST) -> Iterator[Imported]:
    """Yield what a node imports, if it is an import statement."""
    if isinstance(node, ast.Import):
        yield from (Imported(alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module:
        yield from (Imported(node.module, alias.name) for alias in node.names)


def _write_out(value: object) -> str:
    """Write a syntax tree as text. Empty parts are left out, since each Python has its own."""
    if isinstance(value, list):
        return f"[{','.join(filter(None, map(_write_out, value)))}]"
    if not isinstance(value, ast.AST):
        return ascii(value)
    fields = [
        f"{name}={_write_out(part)}"
        for name, part in ast.iter_fields(value)
        if part is not None and part != []
    ]
    if isinstance(value, ast.JoinedStr):
        fields = [_write_out(part) for part in value.values if getattr(part, "value", None) != ""]
    return f"{type(value).__name__}({','.join(fields)})"
