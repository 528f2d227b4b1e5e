"""What to call classes, groups and errors, so that each has one meaning."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from fairsure.data.groups import group_display_names
from fairsure.data.names import PLAINLY_POSITIVE
from fairsure.decision.goals import Goals

BARE = re.compile(r"(?i)-?[\d.]+|true|false|yes|no|[yn]")  # says nothing without its column


@dataclass(frozen=True)
class DisplayNames:
    column: str  # of the labels
    positive: str | None  # of two classes
    several: bool  # attributes

    @classmethod
    def of(
        cls, column: str, given: str | None, sizes: Mapping[str, float], goals: Goals, several: bool
    ) -> Self:
        """The positive class is the one given, or plainly so, or singled out, or else the rarer."""
        if len(sizes) != 2:
            return cls(column, None, several)
        spelt = {name.casefold(): name for name in sizes}
        plainly = [spelt[yes] for no, yes in PLAINLY_POSITIVE if {no, yes} == set(spelt)]
        named = [name for name in sizes if name in goals.named_classes]
        rarer = min(reversed(list(sizes)), key=sizes.__getitem__)
        singled_out = named if len(named) == 1 else []
        options = [given, *plainly, *singled_out, rarer]
        return cls(column, next(name for name in options if name in sizes), several)

    def label(self, name: str) -> str:
        return f"{self.column} = {name}" if BARE.fullmatch(name) else name

    def group(self, attribute: str | None, name: str | None) -> str:
        if name is None:
            return "all rows"
        if attribute and BARE.fullmatch(name):
            return f"{attribute} = {name}"
        return next(group_display_names([attribute or ""], [name], self.several))

    def cell(self, attribute: str | None, group: str | None, label: str | None) -> str:
        whose = self.group(attribute, group)
        return whose if label is None else f"{self.label(label)} / {whose}"

    def error(self, label: str) -> str:
        """What befalls a row of this class that gets a wrong automatic decision."""
        return "missed" if self.positive in (None, label) else "wrongly flagged"


def is_complement(attribute: str | None, group: str | None) -> bool:
    """Such as "not muslim", which is there for comparison."""
    return group == f"not {attribute}"
