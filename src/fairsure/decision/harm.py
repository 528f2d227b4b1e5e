"""Harm: a cell gets more wrong automatic decisions than the incumbent gives it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from fairsure.data.groups import attributes_of
from fairsure.decision.candidates import PolicyResult
from fairsure.decision.thresholds import just_below

STANDARD_ERRORS = 1.645  # by which a cell's gains must exceed its losses, if it has any


@dataclass(frozen=True)
class HarmedCell:
    """A cell with more wrong automatic decisions than the incumbent gives it."""

    attribute: str
    group: str
    label: str
    rows: int
    missed: int
    incumbent_missed: int
    beyond_chance: bool


def harmless_thresholds(
    validation: PolicyResult, incumbent_errors: np.ndarray, ceilings: np.ndarray
) -> np.ndarray:
    """The highest thresholds at which every cell shows, beyond chance, that it is not harmed.

    A model that makes no error of its own needs no review for that, so the incumbent never does.
    """
    missed, own = validation.errors & ~validation.decisions.stopped, validation.own_doubts
    if not (missed & ~incumbent_errors).any():
        return ceilings
    first_reviewed = np.full(len(ceilings), np.inf)
    for attribute in attributes_of(validation.rows):
        for (label, _), rows in attribute.cells.members().items():
            misses = rows[missed[rows]]
            misses = misses[np.argsort(own[misses], kind="stable")]
            # As the threshold rises, these misses come out of review one by one.
            losses = np.cumsum(~incumbent_errors[misses])
            gains = incumbent_errors[rows].sum() - np.cumsum(incumbent_errors[misses])
            harmful = (losses > 0) & (gains - losses < STANDARD_ERRORS * np.sqrt(gains + losses))
            if harmful.any():
                place = label if len(ceilings) > 1 else 0
                first_reviewed[place] = min(first_reviewed[place], own[misses[harmful.argmax()]])
    thresholds = ceilings.copy()
    for place in np.flatnonzero(first_reviewed < np.inf).tolist():
        thresholds[place] = just_below(first_reviewed[place], validation.decisions.doubts[:, place])
    return thresholds


def harmed_cells(
    held_out: PolicyResult, incumbent_errors: np.ndarray, level: float
) -> Iterator[HarmedCell]:
    """Beyond chance is by McNemar's exact test, with the level shared among the cells."""
    missed, attributes = (
        held_out.errors & ~held_out.decisions.abstains,
        attributes_of(held_out.rows),
    )
    cells = sum(np.count_nonzero(a.cells.sizes[:, :-1]) for a in attributes)
    for a in attributes:
        losses, gains, before = (
            a.cells[marks].sizes[:, :-1]
            for marks in (missed & ~incumbent_errors, ~missed & incumbent_errors, incumbent_errors)
        )
        for label, group in np.argwhere(losses > gains):
            lost, gained = int(losses[label, group]), int(gains[label, group])
            yield HarmedCell(
                a.name,
                a.groups[group],
                held_out.classes[label],
                int(a.cells.sizes[label, group]),
                int(before[label, group]) + lost - gained,
                int(before[label, group]),
                bool(bdtr(gained, gained + lost, 0.5) <= level / cells),
            )
