"""This module matches a model's names for its classes to the labels in the user's file.

`labels` is always the sorted list of the distinct labels. A *yes/no pair* is two names whose
meaning is obvious, such as "0" and "1", or "false" and "true". `PLAINLY_POSITIVE` lists those
pairs, each with the negative name first.

Options that the user gave on the command line or in Python arrive as `user_classes` (--classes) and
`user_positive` (--positive). `setting(name, value)` writes an option for a message, as the user
would type it. `short_list(names, n)` joins at most n names for a message. A `FairsureError` is an
error that the user can fix.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from fairsure.common.errors import FairsureError, short_list, unknown_name_message
from fairsure.common.options import setting
from fairsure.data.names import PLAINLY_POSITIVE, canonical_value, normalise_name


class ClassSuffix(NamedTuple):
    """A column name that ends in a class, split in two: "prob_no" is "prob_" and "no"."""

    prefix: str
    label: str


def spell_as_labels(names: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Respell class names as the labels that they match: NOT_SURE as "not sure", and 1.0 as 1.

    A name that matches no label stays as it is. So do all the names, if two would become equal.
    """

    def normalise(name: str) -> str:
        """Remove differences of case, of underscores for spaces, and of a trailing ".0"."""
        # `normalise_name` drops case and surrounding spaces, and `canonical_value` the ".0".
        return canonical_value(normalise_name(name)).replace("_", " ")

    label_by_normalised = {normalise(label): label for label in labels}
    respelled = [
        name if name in labels else label_by_normalised.get(normalise(name), name) for name in names
    ]
    return respelled if len(set(respelled)) == len(names) else list(names)


def match_yes_no(names: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
    """Map names to two labels by meaning, such as 0 to "no" and 1 to "yes".

    The result is empty unless the names come from one yes/no pair, and the labels are one too.
    """

    def find_pair(values: Sequence[str]) -> list[str]:
        """Return the yes/no pair that has all these values, spelt as they are, or an empty list."""
        pairs = (spell_as_labels(pair, values) for pair in PLAINLY_POSITIVE)
        return next((pair for pair in pairs if set(values) <= set(pair)), [])

    name_pair, label_pair = find_pair(names), find_pair(labels)
    if not (name_pair and label_pair and len(labels) == 2):
        return {}
    return dict(zip(name_pair, label_pair, strict=True))


def match_outputs_to_labels(
    output_names: list[str], labels: list[str], user_classes: list[str]
) -> tuple[list[str], list[str]]:
    """Return the class of each of a model's outputs, and a warning if that had to be inferred.

    `user_classes` is the user's own list of those classes, and is used unless it is empty.
    Otherwise the outputs are matched by name, or failing that by number (an unnamed output
    "LABEL_0" to the label "0") or as a yes/no pair. Every label must get an output, and no two
    outputs may have the same class.
    """
    interpretations = [output_names]
    if user_classes:
        interpretations = [user_classes]
    elif all(re.fullmatch(r"LABEL_\d+", name) for name in output_names):  # Hugging Face defaults.
        interpretations.append([name.removeprefix("LABEL_") for name in output_names])
    elif label_by_name := match_yes_no(output_names, labels):
        interpretations.append([label_by_name[name] for name in output_names])
    for names in interpretations:
        classes = spell_as_labels(names, labels)
        if set(labels) <= set(classes) and len(set(classes)) == len(classes) == len(output_names):
            if user_classes or names is output_names:
                return classes, []
            pairs = zip(output_names, classes, strict=True)
            mapping = short_list(f"{name} as {label}" for name, label in pairs)
            return classes, [f"The model's classes are read so: {mapping}."]
    raise FairsureError(
        f"The model's {len(output_names)} classes are {short_list(output_names, 20)}, but the "
        f"labels are {short_list(labels, 20)}. Give a label for each of its classes, in order: "
        f"{setting('classes', ['a', 'b'])}."
    )


def find_class_suffix(column: str, labels: Sequence[str]) -> ClassSuffix | None:
    """Split a column name such as "prob_no" or "p1" before the label that it ends in, if any.

    The label must be the whole name, follow a separator, or be digits that follow a letter.
    """
    for start in range(len(column)):
        prefix, suffix = column[:start], column[start:]
        if not prefix[-1:].isalnum() or (suffix.isdecimal() and prefix[-1].isalpha()):
            label = spell_as_labels([suffix], labels)[0]
            if label in labels:
                return ClassSuffix(prefix=prefix, label=label)
    return None


def find_positive_class(column: str, labels: list[str], user_positive: str | None) -> str:
    """Return which of two classes a single column of probabilities is for.

    It is the class that the user named, or else the one that the column's name ends in, or else the
    positive one of a yes/no pair. If there is none of those, the user is asked in an error.
    """
    if user_positive is not None:
        label = spell_as_labels([user_positive], labels)[0]
        if label not in labels:
            # This text says that the class is unknown, and lists the valid ones.
            problem = unknown_name_message("class", user_positive, labels)
            raise FairsureError(f"{setting('positive')}: {problem}")
        return label
    if suffix := find_class_suffix(column, labels):
        return suffix.label
    for pair in PLAINLY_POSITIVE:
        negative, positive = spell_as_labels(pair, labels)
        if sorted([negative, positive]) == labels:
            return positive
    raise unknown_positive_error(column, labels)


def unknown_positive_error(column: str, labels: list[str]) -> FairsureError:
    """Make the error that asks which of the two labels a column of probabilities is for."""
    return FairsureError(
        f"Which class is {column!r} the probability of? Give {setting('positive', labels[0])} "
        f"or {setting('positive', labels[1])}."
    )


def match_answer_words(
    labels: list[str], user_classes: list[str]
) -> tuple[dict[str, str], list[str]]:
    """Return the word that a language model answers with for each label, and any warning.

    `user_classes` has either items of the form LABEL=WORD, or a bare word for each label. Bare
    words, which have no "LABEL=", are matched to the labels by spelling or as a yes/no pair.
    Failing that they are taken in the order of the labels, with a warning. If `user_classes` is
    empty, each label is its own word.
    """
    if all("=" in item for item in user_classes):
        return _parse_answer_words(labels, user_classes), []
    words = user_classes
    if len(words) != len(labels):
        raise FairsureError(
            f"Give {setting('classes')} LABEL=WORD,… for the labels {short_list(labels, 20)}."
        )
    label_by_word = match_yes_no(words, labels)
    matched_labels = spell_as_labels([label_by_word.get(word, word) for word in words], labels)
    if sorted(matched_labels) == labels:
        return dict(zip(matched_labels, words, strict=True)), []
    word_by_label = dict(zip(labels, words, strict=True))
    mapping = short_list((f"{label}={word}" for label, word in word_by_label.items()), 20)
    warning = f"{setting('classes')} is read in the sorted order of the labels: {mapping}."
    return word_by_label, [warning]


def _parse_answer_words(labels: list[str], items: list[str]) -> dict[str, str]:
    """Return the word that a language model answers with for each label, from LABEL=WORD items.

    A label that gets no word is its own answer word, and an unknown label is an error.
    """
    pairs = [item.rsplit("=", 1) for item in items]
    named_labels = spell_as_labels([label.strip() for label, _ in pairs], labels)
    if unknown_labels := sorted(set(named_labels) - set(labels)):
        problem = unknown_name_message("class", unknown_labels[0], labels)
        raise FairsureError(f"{setting('classes')}: {problem}")
    word_by_label = dict(zip(named_labels, (word.strip() for _, word in pairs), strict=True))
    return {label: word_by_label.get(label) or label for label in labels}
