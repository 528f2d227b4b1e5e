"""This module shortens the user's paths to their last part, in the outputs that will be shared.

A path can give away a user's name, a host's layout or a client. `provenance.json` keeps them whole.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Self

from fairsure.store.files import Json

# These keys of a config hold paths, at any depth. An encoder or a model may be a name on the Hub.
PATH_KEYS = {"file", "files", "ood", "out", "cache", "plugins", "sources"}
PATH_OR_NAME_KEYS = {"encoder", "model"}


@dataclass(frozen=True)
class FileNames:
    """A pattern that matches each path of a study or an audit that has a folder in it."""

    pattern: re.Pattern[str] | None

    @classmethod
    def of(cls, provenance: Json) -> Self:
        """Collect the paths in the config, and those of the files that were read."""
        paths = {*_find_paths(provenance["config"], key="")}
        paths |= {name for name in provenance["checksums"] if PurePath(name).is_absolute()}
        with_folders = [path for path in paths if PurePath(path).name not in ("", path)]
        longest_first = sorted(with_folders, key=len, reverse=True)
        return cls(re.compile("|".join(map(re.escape, longest_first))) if longest_first else None)

    def shorten(self, value: Any) -> Any:
        """Replace the paths in a text, or in all the texts and keys of a JSON value."""
        if isinstance(value, dict):
            return dict(
                zip(self._distinct_keys(value), map(self.shorten, value.values()), strict=True)
            )
        if isinstance(value, list):
            return [self.shorten(item) for item in value]
        if isinstance(value, str) and self.pattern:
            return self.pattern.sub(lambda match: PurePath(match[0]).name, value)
        return value

    def _distinct_keys(self, mapping: Json) -> Iterator[str]:
        """Shorten a mapping's keys, and number those that two files of one name would share."""
        seen: Counter[str] = Counter()
        for name in map(self.shorten, mapping):
            seen[name] += 1
            yield name if seen[name] == 1 else f"{name} ({seen[name]})"


def _find_paths(value: Any, key: str) -> Iterator[str]:
    """Yield the paths in a part of a config, which stands under this key."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _find_paths(item, key if key in PATH_KEYS else name)
    elif isinstance(value, list):
        for item in value:
            yield from _find_paths(item, key)
    elif isinstance(value, str):
        is_folder = key in PATH_OR_NAME_KEYS and value.startswith(("/", ".", "~"))
        if key in PATH_KEYS or is_folder:
            yield value
