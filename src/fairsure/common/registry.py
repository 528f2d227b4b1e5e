"""A registry in which classes are looked up by the name that a user gives in a config or option.

Each *family* of classes, such as the debiasing methods or the uncertainty scores, has a base class
that derives from `Registered` and keeps a registry of its own. A *plug-in* is a user's Python file
that defines further members of a family.

A `FairsureError` is an error that the user can fix. `setting(name, value)` writes an option for a
message, as the user would type it.
"""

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
from fairsure.common.options import setting


@dataclass_transform(kw_only_default=True)
class Registered:
    """A base class whose subclasses are registered in their family as soon as they set `name`.

    Every subclass becomes a dataclass, and its annotated fields are the options that users can set.

    Attributes:
        name: The lower-case name by which users choose the class.
        title: The name that tables and figures show. By default it is `name`.
        description: A few words that explain the class in the report.
        order: Its position in tables, which also fixes a method's colour and marker in figures.
        revision: The version of a built-in class. Raise it when a change alters the class's
            results, so that cached ones are computed again. A plug-in does not need it,
            because any edit of its code does the same.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    description: ClassVar[str] = ""
    order: ClassVar[int] = 100
    revision: ClassVar[int] = 1

    # The base class of each family sets these three.
    _kind: ClassVar[str]  # What messages call a member, such as "score".
    _package: ClassVar[str]  # The package whose modules define the built-in members.
    _members: ClassVar[dict[str, Any]]  # The registered classes, by name.

    def __init_subclass__(cls) -> None:
        """Make the subclass a dataclass, and register it if it sets a `name` of its own."""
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
        """Return the path of the plug-in that defines this class, or None if it is built in."""
        is_built_in = cls.__module__.startswith("fairsure.")
        return None if is_built_in else str(sys.modules[cls.__module__].__file__)

    @classmethod
    def known(cls) -> dict[str, type[Self]]:
        """Return all registered classes of this family by name, sorted by `order` and then name."""
        _import_all_modules(cls._package)
        names = sorted(cls._members, key=lambda name: (cls._members[name].order, name))
        return {name: cls._members[name] for name in names}

    @classmethod
    def named(cls, name: str) -> type[Self]:
        """Return the family's class of this name, or raise an error that lists the valid names."""
        members = cls.known()
        if name not in members:
            raise FairsureError(unknown_name_message(cls._kind, name, members))
        return members[name]

    @classmethod
    def saved_as(cls, name: str) -> type[Self]:
        """Return the family's class that a saved model refers to by this name.

        The name was valid when the model was saved, so an unknown one must belong to a plug-in
        that has not been loaded.
        """
        if name not in cls.known():
            raise FairsureError(
                f"The model's {cls._kind} {name!r} is a plug-in: give its file as "
                f"{setting('plugin')}."
            )
        return cls.named(name)


@cache
def _import_all_modules(package: str) -> None:
    """Import every module of the package once, which registers the classes that they define."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")


@cache
def load_plugin(path: Path) -> None:
    """Run a user's Python file once, which registers the classes that it defines."""
    # Each new path is one more miss of the cache, so the count gives each module a unique name.
    module_name = f"fairsure_plugin_{load_plugin.cache_info().misses}"
    spec = importlib.util.spec_from_file_location(module_name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise FairsureError(f"The plug-in {path} is not a Python file.")
    module = importlib.util.module_from_spec(spec)
    sys.modules[module_name] = module
    spec.loader.exec_module(module)
