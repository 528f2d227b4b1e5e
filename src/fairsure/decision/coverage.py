"""Work out which groups and classes a guarantee can cover, from how many rows they have.

A *goal* is a promise about a classifier that may send rows to human review. It comes to a list of
*bounds*, each a limit on one rate in one group or *cell* (the rows of one class in one group), or
over all rows. A bound's `label` is its class, if it has one, its `title` names its rows for a
reader, and its `goal` is the name of its goal. An *attribute* is one way to group the rows, such as
by sex. A group or cell is *large* if it has enough rows to be compared. A goal that
`compares_groups` limits the *gap* between the rates of a class's cells. `goals.promises` lists the
goals that the user has set, and `goal.bounds` yields one goal's bounds in a given group, or by
default over all rows. To *certify* a bound is to show by a test on held-out *calibration* rows that
it holds.

`attributes_of` builds an `Attribute` for each attribute of a frame, whose column "label" has the
true classes. It has the names of its `groups`, and each row's class and group as integers, in
`cells.labels` and `cells.groups`. Its `is_large_group` is a mask by group. Its `is_large_cell` and
`large_cell_sizes` are classes × groups, and the latter is 0 for a cell that is not large.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fairsure.data.groups import attributes_of, group_display_names
from fairsure.decision.goals import Bound, Goal, Goals
from fairsure.metrics.cells import Attribute

IN_THE_GAP = " (in the gap)"  # follows the title of a cell that only a limit on gaps leaves out


@dataclass(frozen=True)
class CoveredBounds:
    """The goals' bounds, split by whether they have enough rows to be certified."""

    bounds: list[Bound]  # those to certify
    # Those on too few rows, which can still be shown to be broken. Limits on gaps are not listed.
    uncovered: list[Bound]
    left_out: list[str]  # the titles of the groups and cells that the guarantee does not cover


def covered_bounds(
    goals: Goals, validation: pd.DataFrame, earlier_bounds: Sequence[Bound] = ()
) -> CoveredBounds:
    """List the bounds to certify: those on large groups and cells, and some over all rows.

    The sizes are those of the validation rows, so that the calibration rows, which will test the
    bounds, have no part in choosing them. The groups of `earlier_bounds`, which an earlier
    certificate covered, stay covered however few rows they now have.
    """
    attributes = attributes_of(validation)
    classes = list(validation["label"].cat.categories)
    # A goal that limits errors applies to each group, unlike a limit on the amount of review.
    group_goals = [goal for goal in goals.promises if goal.limits_errors]
    covered, uncovered, left_out = [], [], []
    for attribute in attributes:
        for group, group_title in enumerate(_group_titles(attribute, len(attributes) > 1)):
            for goal, bound in _bounds_in_group(
                group_goals, classes, attribute, group, group_title
            ):
                is_large = _large_groups_for(bound, attribute, classes)
                has_nothing_to_compare = goal.compares_groups and is_large.sum() < 2
                if is_large[group] and not has_nothing_to_compare:
                    covered.append(bound)
                    continue
                if not attribute.is_large_group[group]:
                    left_out.append(group_title)
                elif is_large[group]:
                    # The cell is large, but has no other to be compared with. So it is left out
                    # only of the limit on the gap.
                    left_out.append(bound.title + IN_THE_GAP)
                else:
                    left_out.append(bound.title)
                if not goal.compares_groups:
                    uncovered.append(bound)
    kept = list(_bounds_to_keep(group_goals, classes, attributes, earlier_bounds, covered))
    kept_titles = {title for bound in kept for title in (bound.title, _group_title_of(bound))}
    covered += kept
    uncovered = [bound for bound in uncovered if bound not in kept]
    left_out = [title for title in left_out if title not in kept_titles]
    left_out += [bound.title for bound in uncovered if _group_title_of(bound) in kept_titles]
    return CoveredBounds(
        bounds=covered + _needed_overall_bounds(goals, classes, attributes, covered),
        uncovered=uncovered,
        left_out=list(dict.fromkeys(left_out)),
    )


def _bounds_to_keep(
    goals: list[Goal],
    classes: list[str],
    attributes: list[Attribute],
    earlier_bounds: Sequence[Bound],
    covered: list[Bound],
) -> Iterator[Bound]:
    """Yield the goals' bounds that are not `covered`, in what an earlier certificate did cover.

    A goal that the earlier certificate had keeps each of its cells. A new goal takes on only the
    groups that would otherwise have no bound at all, and a new limit on gaps none.
    """
    earlier_goals = {bound.goal for bound in earlier_bounds}
    earlier_cells = {(bound.goal, bound.title) for bound in earlier_bounds}
    covered_cells = {(bound.goal, bound.title) for bound in covered}
    covered_groups = {(bound.attribute, bound.group) for bound in covered}
    title_by_group = {
        (bound.attribute or attributes[0].name, bound.group): _group_title_of(bound)
        for bound in earlier_bounds
        if bound.group
    }
    for (attribute, group), title in title_by_group.items():
        for goal in goals:
            is_new = goal.name not in earlier_goals and not goal.compares_groups
            takes_on_group = is_new and (attribute, group) not in covered_groups
            for bound in goal.bounds(classes, attribute, group, title):
                cell = bound.goal, bound.title
                if cell not in covered_cells and (cell in earlier_cells or takes_on_group):
                    yield bound


def _group_title_of(bound: Bound) -> str:
    """Return a bound's title without its class, as "sex: female" for "yes / sex: female"."""
    return bound.title.removeprefix(f"{bound.label} / ") if bound.label else bound.title


@dataclass(frozen=True)
class CoveredGroups:
    """The titles of the groups that a guarantee covers in full, and of those that it does not."""

    covered: list[str]
    left_out: list[str]

    @classmethod
    def of(cls, bounds: list[Bound], left_out: list[str]) -> Self:
        """Sort the groups, given a certificate's bounds and the titles of what it leaves out.

        The non-members of an identity, such as "not muslim", do not count as a group.
        """
        classes = {bound.label for bound in bounds if bound.label}
        incomplete = []
        for title in left_out:
            prefix = next((f"{name} / " for name in classes if title.startswith(f"{name} / ")), "")
            incomplete.append(title.removeprefix(prefix).removesuffix(IN_THE_GAP))
        titles = dict.fromkeys(
            [*(_group_title_of(each) for each in bounds if each.group), *incomplete]
        )
        complements = {f"not {title}" for title in titles}
        groups = [title for title in titles if title not in complements]
        return cls(
            covered=[title for title in groups if title not in incomplete],
            left_out=[title for title in groups if title in incomplete],
        )


def overall_bounds(goals: Goals, classes: list[str]) -> list[Bound]:
    """Return the goals' bounds over all groups together. A goal that compares groups has none."""
    return [
        bound
        for goal in goals.promises
        if not goal.compares_groups
        for bound in goal.bounds(classes)
    ]


def _group_titles(attribute: Attribute, has_several_attributes: bool) -> Iterator[str]:
    """Name the attribute's groups for a reader, as "sex: female" if there are other attributes.

    `group_display_names` takes each group's attribute and name, and joins them only if `several`.
    """
    attribute_names = [attribute.name] * len(attribute.groups)
    return group_display_names(attribute_names, attribute.groups, several=has_several_attributes)


def _bounds_in_group(
    goals: list[Goal], classes: list[str], attribute: Attribute, group: int, group_title: str
) -> Iterator[tuple[Goal, Bound]]:
    """Yield each goal with each of its bounds in the group at this position in the attribute."""
    for goal in goals:
        for bound in goal.bounds(classes, attribute.name, attribute.groups[group], group_title):
            yield goal, bound


def _large_groups_for(bound: Bound, attribute: Attribute, classes: list[str]) -> np.ndarray:
    """Mark the attribute's groups that are large or, for a bound on one class, whose cell is."""
    if bound.label:
        return attribute.large_cell_sizes[classes.index(bound.label)] > 0
    return attribute.is_large_group


def _needed_overall_bounds(
    goals: Goals, classes: list[str], attributes: list[Attribute], covered: list[Bound]
) -> list[Bound]:
    """Return the bounds over all groups together that make up for what `covered` leaves out.

    If some row is in no large cell, every goal and class gets one. Otherwise only a goal and class
    that have no covered bound do.
    """
    in_large_cell = [  # attributes × rows
        attribute.is_large_cell[attribute.cells.labels, attribute.cells.groups]
        for attribute in attributes
    ]
    overall = overall_bounds(goals, classes)
    if not np.any(in_large_cell, axis=0).all():
        return overall
    already_bounded = {(bound.goal, bound.label) for bound in covered}
    return [bound for bound in overall if (bound.goal, bound.label) not in already_bounded]
