"""Chooses what the summary calls classes, groups and errors, so that each name has one meaning.

An *attribute* is one way to group rows, such as sex, and a *cell* is the rows of one class in one
group. The user may name each class's *outcome* with a word such as "approved". The errors are then
"wrongly approved" and so on, and otherwise "missed" or "wrongly flagged".
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Self

from fairsure.data.groups import EVERYONE, group_display_names
from fairsure.data.names import choose_positive_class, match_spelling
from fairsure.decision.goals import Goals
from fairsure.learners.base import Learner
from fairsure.report.views import Legend

# A model was trained by a study, was given to an audit, or is a user's scikit-learn estimator.
Origin = Literal["study", "audit", "estimator"]
# A value such as "1" or "yes" says nothing without the name of its column.
NEEDS_COLUMN_NAME = re.compile(r"(?i)-?[\d.]+|true|false|yes|no|[yn]")


@dataclass(frozen=True)
class DisplayNames:
    """The display names for one data set."""

    label_column: str  # the name of the column with the classes
    positive: str | None  # the positive class, if there are exactly two
    has_several_attributes: bool
    classes: tuple[str, ...] = ()  # with any positive one first
    outcomes: dict[str, str] = field(default_factory=dict)  # the user's words, by class
    favourable: str | None = None  # the class that is the good outcome, if the user said so

    @classmethod
    def of(
        cls,
        label_column: str,
        users_positive: str | None,
        class_sizes: Mapping[str, float],
        goals: Goals,
        has_several_attributes: bool,
        outcomes: Mapping[str, str],
    ) -> Self:
        """Build the display names. If there are exactly two classes, one is chosen as positive."""
        positive = choose_positive_class(class_sizes, users_positive, goals.named_classes)
        named_classes = match_spelling(outcomes, class_sizes)
        return cls(
            label_column=label_column,
            positive=positive,
            has_several_attributes=has_several_attributes,
            classes=tuple(sorted(class_sizes, key=lambda name: name != positive)),
            outcomes=dict(zip(named_classes, outcomes.values(), strict=True)),
        )

    def label(self, name: str) -> str:
        """Return a class's display name. A value such as "1" gets its column, as in "toxic = 1"."""
        if name in self.outcomes:
            return self.outcomes[name]
        return f"{self.label_column} = {name}" if NEEDS_COLUMN_NAME.fullmatch(name) else name

    def decision(self, label: str) -> str:
        """Name a class as something that is decided, in quotation marks."""
        return f"“{self.label(label)}”"

    def cases(self, label: str) -> str:
        """Name the rows of one true class, as in "cases that should be approved"."""
        if label in self.outcomes:
            return f"cases that should be {self.outcomes[label]}"
        return f"{self.decision(label)} cases"

    def group(self, attribute: str | None, name: str | None) -> str:
        """Return a group's display name, with its attribute's where it would be unclear alone.

        A name of None stands for all rows. With several attributes the attribute comes first, as in
        "sex: female".
        """
        if name is None:
            return EVERYONE
        if attribute and NEEDS_COLUMN_NAME.fullmatch(name):
            return f"{attribute} = {name}"
        return next(group_display_names([attribute or ""], [name], self.has_several_attributes))

    def in_group(self, attribute: str | None, group: str | None) -> str:
        """Return a phrase such as " in the group “female”", or "" for all rows together."""
        if group in (None, EVERYONE):
            return ""
        if is_complement(attribute, group):
            return f" outside the group “{attribute}”"
        return f" in the group “{self.group(attribute, group)}”"

    def cell(self, attribute: str | None, group: str | None, label: str | None) -> str:
        """Return a cell's display name, "class / group". With no class it names the group alone."""
        group_name = self.group(attribute, group)
        if label is None:
            return group_name
        return f"{'should be ' if label in self.outcomes else ''}{self.label(label)} / {group_name}"

    def error(self, label: str) -> str:
        """Return the word for a row of this class that gets a wrong automatic decision."""
        other_class = next((name for name in self.classes if name != label), None)
        if self.positive and other_class in self.outcomes:
            return f"wrongly {self.outcomes[other_class]}"
        return "missed" if self.positive in (None, label) else "wrongly flagged"

    def error_in_full(self, label: str) -> str:
        """Return the word for an error, with the class that a row is wrongly flagged as."""
        if self.positive in (None, label) or self.positive in self.outcomes:
            return self.error(label)
        return f"wrongly flagged as {self.decision(self.positive or '')}"


def is_complement(attribute: str | None, group: str | None) -> bool:
    """Whether a group is the non-members of a yes/no attribute, such as "not muslim" for "muslim".

    Such a group exists only so that the members can be compared with it.
    """
    return group == f"not {attribute}"


def describe_model(method: str, origin: Origin, legend: Legend) -> str:
    """Name a model for a reader who does not know the methods, as words within a sentence."""
    if origin == "audit":
        return f"“{legend.method(method)}”"
    if origin == "estimator":
        return f"your estimator, as {method}"  # as in "the plain fit"
    learner, _, debiasing = method.rpartition("+")
    if not learner and debiasing in Learner.known():
        learner, debiasing = debiasing, "standard"
    model = "a neural network"
    if learner:
        description = Learner.named(learner).description if learner in Learner.known() else ""
        model = f"a machine-learning model ({description.lower() or learner})"
    if debiasing == "standard":
        return f"{model}, not adjusted for fairness in training"
    return f"{model}, adjusted for fairness in training (by {legend.method(debiasing)})"
