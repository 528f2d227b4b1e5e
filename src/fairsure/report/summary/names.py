"""Chooses what the summary calls classes, groups and errors, so that each name has one meaning.

An *attribute* is one way to group rows, such as sex, and a *cell* is the rows of one class in one
group. A *goal* is a guarantee that the user asked for, which may be about one named class. `Goals`
holds those, and any costs that the user gave to the errors on each class. `users_positive` is a
class that the caller already takes as positive, such as from the user's setting `positive`, or
None. `class_sizes` is the number of test rows of each class.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from fairsure.data.groups import group_display_names
from fairsure.data.names import choose_positive_class
from fairsure.decision.goals import Goals

# A value such as "1" or "yes" says nothing without the name of its column.
NEEDS_COLUMN_NAME = re.compile(r"(?i)-?[\d.]+|true|false|yes|no|[yn]")


@dataclass(frozen=True)
class DisplayNames:
    """The display names for one data set."""

    label_column: str  # the name of the column with the classes
    positive: str | None  # the positive class, if there are exactly two
    has_several_attributes: bool

    @classmethod
    def of(
        cls,
        label_column: str,
        users_positive: str | None,
        class_sizes: Mapping[str, float],
        goals: Goals,
        has_several_attributes: bool,
    ) -> Self:
        """Build the display names. If there are exactly two classes, one is chosen as positive."""
        return cls(
            label_column=label_column,
            positive=choose_positive_class(class_sizes, users_positive, goals.named_classes),
            has_several_attributes=has_several_attributes,
        )

    def label(self, name: str) -> str:
        """Return a class's display name. A value such as "1" gets its column, as in "toxic = 1"."""
        return f"{self.label_column} = {name}" if NEEDS_COLUMN_NAME.fullmatch(name) else name

    def group(self, attribute: str | None, name: str | None) -> str:
        """Return a group's display name, with its attribute's where it would be unclear alone.

        A name of None stands for all rows. `group_display_names` takes lists of attributes and
        groups, and yields a name for each pair. With several attributes it puts the attribute
        first, as in "sex: female".
        """
        if name is None:
            return "all rows"
        if attribute and NEEDS_COLUMN_NAME.fullmatch(name):
            return f"{attribute} = {name}"
        return next(group_display_names([attribute or ""], [name], self.has_several_attributes))

    def cell(self, attribute: str | None, group: str | None, label: str | None) -> str:
        """Return a cell's display name, "class / group". With no class it names the group alone."""
        group_name = self.group(attribute, group)
        return group_name if label is None else f"{self.label(label)} / {group_name}"

    def error(self, label: str) -> str:
        """Return the word for a row of this class that gets a wrong automatic decision.

        It is "wrongly flagged" for the negative one of two classes, and otherwise "missed". An
        automatic decision is one that the model makes, with no review by a person.
        """
        return "missed" if self.positive in (None, label) else "wrongly flagged"


def is_complement(attribute: str | None, group: str | None) -> bool:
    """Whether a group is the non-members of a yes/no attribute, such as "not muslim" for "muslim".

    Such a group exists only so that the members can be compared with it.
    """
    return group == f"not {attribute}"
