"""How methods, scores and learners, ours or a user's, make themselves known by name."""

import importlib
import importlib.util
import pkgutil
import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self, dataclass_transform

from fairsure.common.errors import FairsureError, unknown_name_message


@dataclass_transform(kw_only_default=True)
class Registered:
    """A subclass that sets `name` is registered. Its annotated fields are its options."""

    name: ClassVar[str]
    title: ClassVar[str]
    description: ClassVar[str] = ""
    order: ClassVar[int] = 100  # place in tables; also fixes a method's colour and marker
    # Ours only: raise it when a change moves the numbers. A plug-in is known by its content.
    revision: ClassVar[int] = 1

    _kind: ClassVar[str]
    _package: ClassVar[str]
    _members: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        dataclass(cls, eq=False, kw_only=True)
        if "name" not in vars(cls):
            return
        if not re.fullmatch(r"[a-z][a-z0-9_]*", cls.name):
            raise FairsureError(f"The name {cls.name!r} must be lower-case letters, digits and _.")
        if cls._members.setdefault(cls.name, cls) is not cls:
            raise FairsureError(f"There is already a {cls._kind} named {cls.name!r}.")
        if "title" not in vars(cls):
            cls.title = cls.name

    @classmethod
    def plugin_file(cls) -> str | None:
        """The user's file that defines it; None for one of ours."""
        ours = cls.__module__.startswith("fairsure.")
        return None if ours else str(sys.modules[cls.__module__].__file__)

    @classmethod
    def known(cls) -> dict[str, type[Self]]:
        _import_all(cls._package)
        return dict(sorted(cls._members.items(), key=lambda item: (item[1].order, item[0])))

    @classmethod
    def named(cls, name: str) -> type[Self]:
        known = cls.known()
        if name not in known:
            raise FairsureError(unknown_name_message(cls._kind, name, known))
        return known[name]

    @classmethod
    def saved_as(cls, name: str) -> type[Self]:
        """The one that a saved model names."""
        if name not in cls.known():
            raise FairsureError(
                f"The model's {cls._kind} {name!r} is a plug-in: give its file as --plugin."
            )
        return cls.named(name)


@cache
def _import_all(package: str) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")


@cache
def load_plugin(path: Path) -> None:
    """Run a user's Python file, which registers whatever it defines."""
    name = f"fairsure_plugin_{load_plugin.cache_info().misses}"
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise FairsureError(f"The plug-in {path} is not a Python file.")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
