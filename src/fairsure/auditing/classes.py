"""Matching a model's names for its classes to a file's labels."""

import re
from collections.abc import Sequence

from fairsure.common.errors import FairsureError, short_list, unknown_name_message
from fairsure.data.names import PLAINLY_POSITIVE, canonical_value, normalise_name


def as_labelled(names: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Classes in their labels' spelling: NOT_SURE is the label "not sure", and 1.0 is 1."""

    def loose(name: str) -> str:
        return canonical_value(normalise_name(name)).replace("_", " ")

    spellings = {loose(label): label for label in labels}
    renamed = [name if name in labels else spellings.get(loose(name), name) for name in names]
    return renamed if len(set(renamed)) == len(names) else list(names)


def plain_counterparts(names: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
    """The label for each name, where both plainly say no and yes, as 0 and 1 do."""

    def as_pair(values: Sequence[str]) -> list[str]:
        pairs = (as_labelled(pair, values) for pair in PLAINLY_POSITIVE)
        return next((pair for pair in pairs if set(values) <= set(pair)), [])

    theirs, ours = as_pair(names), as_pair(labels)
    return dict(zip(theirs, ours, strict=True)) if theirs and ours and len(labels) == 2 else {}


def matched(theirs: list[str], labels: list[str], given: list[str]) -> tuple[list[str], list[str]]:
    """The class of each of a model's outputs, and a warning where that is not its own name."""
    readings = [theirs]
    if all(re.fullmatch(r"LABEL_\d+", name) for name in theirs):  # it has only numbers
        readings.append([name.removeprefix("LABEL_") for name in theirs])
    elif plainly := plain_counterparts(theirs, labels):
        readings.append([plainly[name] for name in theirs])
    for names in [given] if given else readings:
        ours = as_labelled(names, labels)
        if set(labels) <= set(ours) and len(set(ours)) == len(ours) == len(theirs):
            pairs = short_list(f"{a} as {b}" for a, b in zip(theirs, ours, strict=True))
            is_given = names is theirs or given
            return ours, [] if is_given else [f"The model's classes are read so: {pairs}."]
    raise FairsureError(
        f"The model's {len(theirs)} classes are {short_list(theirs, 20)}, but the labels are "
        f"{short_list(labels, 20)}. Give a label for each of its classes, in order: --classes a,b."
    )


def named_in(column: str, labels: Sequence[str]) -> tuple[str, str] | None:
    """The stem of a name such as .pred_no or p1, and the class that it ends in."""
    for start in range(len(column)):
        stem, end = column[:start], column[start:]
        is_apart = not stem[-1:].isalnum() or (end.isdecimal() and stem[-1].isalpha())
        if is_apart and (name := as_labelled([end], labels)[0]) in labels:
            return stem, name
    return None


def positive_of(column: str, labels: list[str], given: str | None) -> str:
    """The class that one probability is of: the one `given`, named in it, or plainly positive."""
    if given is not None:
        if (named := as_labelled([given], labels)[0]) not in labels:
            raise FairsureError(f"--positive: {unknown_name_message('class', given, labels)}")
        return named
    if found := named_in(column, labels):
        return found[1]
    for pair in PLAINLY_POSITIVE:
        if sorted(spelled := as_labelled(pair, labels)) == labels:
            return spelled[1]
    raise whose_probability(column, labels)


def whose_probability(column: str, labels: list[str]) -> FairsureError:
    return FairsureError(
        f"Whose probability is {column!r}? Give --positive {labels[0]!r} or {labels[1]!r}."
    )


def worded(labels: list[str], given: list[str]) -> tuple[dict[str, str], list[str]]:
    """The word that a language model answers with for each class, and a warning if unsure."""
    if all("=" in item for item in given):
        pairs = [[part.strip() for part in item.rsplit("=", 1)] for item in given]
        names = as_labelled([name for name, _ in pairs], labels)
        if stray := sorted(set(names) - set(labels)):
            raise FairsureError(f"--classes: {unknown_name_message('class', stray[0], labels)}")
        words = dict(zip(names, (word for _, word in pairs), strict=True))
        return {name: words.get(name) or name for name in labels}, []
    if len(given) != len(labels):
        raise FairsureError(f"Give --classes LABEL=WORD,… for the labels {short_list(labels, 20)}.")
    plainly = plain_counterparts(given, labels)
    names = as_labelled([plainly.get(word, word) for word in given], labels)
    if sorted(names) == labels:
        return dict(zip(names, given, strict=True)), []
    words = dict(zip(labels, given, strict=True))
    shown = short_list((f"{name}={word}" for name, word in words.items()), 20)
    return words, [f"--classes is read in the sorted order of the labels: {shown}."]
