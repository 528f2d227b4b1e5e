"""These functions decide when two spellings of a column name, class or group mean the same."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping

# Matches a whole number with a zero fraction, such as "3.0" or "-12.00", and captures "3" or "-12".
# pandas writes 3 in that way once a column has a missing value. "03.0" does not match.
WHOLE = r"^(-?(?:0|[1-9]\d*))\.0+$"
DIGIT_BY_BOOLEAN = {"false": "0", "true": "1"}
BOOLEAN_BY_DIGIT = {"0": "false", "1": "true"}
# These pairs of class names, as (negative, positive), leave no doubt which class is positive.
PLAINLY_POSITIVE = [
    ("0", "1"),
    ("-1", "1"),
    ("false", "true"),
    ("no", "yes"),
    ("n", "y"),
    ("negative", "positive"),
    ("neg", "pos"),
]


def choose_positive_class(
    class_sizes: Mapping[str, float],
    users_positive: str | None = None,
    named_by_goals: Collection[str] = (),
) -> str | None:
    """Choose the positive one of two classes, or return None if there are not exactly two.

    It is `users_positive`, or else the one whose name says so, such as "1" beside "0". Failing
    that, it is the only one that the user's goals or costs name, or else the rarer. Of two equally
    large classes it is the second.
    """
    if len(class_sizes) != 2:
        return None
    if users_positive in class_sizes:
        return users_positive
    class_by_lower_case = {name.casefold(): name for name in class_sizes}
    for negative, positive in PLAINLY_POSITIVE:
        if {negative, positive} == set(class_by_lower_case):
            return class_by_lower_case[positive]
    named = [name for name in class_sizes if name in named_by_goals]
    if len(named) == 1:
        return named[0]
    return min(reversed(list(class_sizes)), key=lambda name: class_sizes[name])


def normalise_name(name: str) -> str:
    """Return the form in which names are compared, ignoring case and surrounding spaces.

    Unicode's compatibility form (NFKC) also unifies variants such as full-width letters.
    """
    return unicodedata.normalize("NFKC", name).strip().casefold()


def canonical_value(value: str) -> str:
    """Return one spelling for values that mean the same: "3" for "3.0", and "true" for "True".

    Values with leading zeros, such as "01" and "007", are identifiers such as postcodes, and are
    left as they are.
    """
    if value.lower() in ("true", "false"):
        return value.lower()
    return re.sub(WHOLE, r"\1", value)


def match_spelling(values: Iterable[str], known: Iterable[str]) -> list[str]:
    """Replace each value by the first `known` name that means the same, such as "3.0" by "3".

    `known` has the spellings to adopt, such as a trained model's class names. A value that is
    itself a known name, or that means the same as none, is left as it is. If the known names are
    only true and false, or only 1 and 0, then 1 means the same as true, and 0 as false.
    """
    known = list(known)
    exact_names = set(known)
    known_by_meaning = {canonical_value(name): name for name in reversed(known)}
    meanings = known_by_meaning.keys() - {""}
    for word_pairs in (DIGIT_BY_BOOLEAN, BOOLEAN_BY_DIGIT):
        if meanings <= word_pairs.keys():
            known_by_meaning |= {word_pairs[word]: known_by_meaning[word] for word in meanings}
    return [
        value if value in exact_names else known_by_meaning.get(canonical_value(value), value)
        for value in values
    ]
