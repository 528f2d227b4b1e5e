"""Keep a policy from harming any part of the data, and report where it does.

A *policy* decides each row's class, and sends the row to a person for *review* if a score is above
a threshold. A *miss* is a wrong automatic decision, so a reviewed row is never missed. The
*incumbent* is the baseline model that the user would otherwise run, with no review. A *cell* is the
rows of one class (`label`) in one group, and an *attribute* is one way to group rows, such as by
sex. A policy *harms* a cell if it misses more of its rows than the incumbent does.

Both are judged on the same rows, so they are compared by McNemar's test on the rows where they
differ. A *loss* is a row that only the policy misses, and a *gain* one that only the incumbent
does. `incumbent_errors` marks the rows that the incumbent gets wrong, and a `PolicyResult` has the
policy's `decisions` and `errors` on the same rows. In the decisions, `abstains` marks the reviewed
rows, `always_reviewed` those that are reviewed whatever the thresholds, and `review_scores` is rows
× thresholds.

`attributes_of` builds an `Attribute` for each attribute of a frame. It has the names of its
`groups`, and in `cells` each row's class and group. `cells.sizes` counts the rows as classes ×
groups, and `cells.members()` maps each (class, group) to the positions of its rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from fairsure.data.groups import attributes_of
from fairsure.decision.candidates import PolicyResult
from fairsure.decision.thresholds import just_below
from fairsure.metrics.cells import Attribute

# A cell with any loss must have more gains than losses by this many standard errors. That is the
# normal approximation to a one-sided McNemar test at 5%.
MIN_NET_GAIN_Z_SCORE = 1.645
# A cell's rows must also show, at that level, that its share of misses rises by no more than this.
MAX_PLAUSIBLE_HARM = 0.02
# This many rows are added to those on which the two differ, to estimate the variance. With none
# among n rows, the upper confidence limit is then 3 / n, as by the exact "rule of three".
PSEUDO_DIFFERENCES = 3.3


@dataclass(frozen=True)
class HarmedCell:
    """A cell in which the policy misses more rows than the incumbent. The numbers count rows."""

    attribute: str
    group: str
    label: str
    rows: int
    missed: int
    incumbent_missed: int
    beyond_chance: bool  # whether the difference is statistically significant


def harmless_thresholds(
    validation: PolicyResult, incumbent_errors: np.ndarray, max_thresholds: np.ndarray
) -> np.ndarray | None:
    """Lower `max_thresholds` until the rows of every cell give evidence that it is not harmed.

    `max_thresholds` are the highest review thresholds to consider, one for each class or one for
    all. The result is None if some cell has too few rows to give that evidence, whatever is
    reviewed. The test guides the choice of a policy, and is no part of its guarantee.
    """
    can_be_missed = validation.errors & ~validation.decisions.always_reviewed
    # A wrong row goes to review if this score of it is above the threshold for its true class.
    scores = validation.true_class_scores
    lowest_to_review = np.full(len(max_thresholds), np.inf)  # by threshold
    for attribute in attributes_of(validation.rows):
        for (label, group), cell_rows in attribute.cells.members().items():
            first_harmful = _first_harmful_score(
                scores[cell_rows],
                can_be_missed[cell_rows],
                incumbent_errors[cell_rows],
                needs_evidence=group < len(attribute.groups),  # The last code is for no group.
            )
            if first_harmful is None:
                return None
            column = label if len(max_thresholds) > 1 else 0
            lowest_to_review[column] = min(lowest_to_review[column], first_harmful)
    thresholds = max_thresholds.copy()
    for column in np.flatnonzero(lowest_to_review < np.inf).tolist():
        all_scores = validation.decisions.review_scores[:, column]
        # This lies between that score and the next lower one.
        thresholds[column] = just_below(lowest_to_review[column], all_scores)
    return thresholds


def _first_harmful_score(
    scores: np.ndarray,
    can_be_missed: np.ndarray,
    incumbent_errors: np.ndarray,
    needs_evidence: bool,
) -> float | None:
    """Return the lowest threshold at which one cell fails the test of no harm, or else infinity.

    The arrays run over the cell's rows. As the threshold rises past their scores, the rows that
    can be missed leave review one by one. Each then adds a loss, or takes away a gain. The cell
    fails if it has losses and not significantly more gains. If it `needs_evidence`, it also fails
    if the upper confidence limit on its net losses is above `MAX_PLAUSIBLE_HARM` of its rows. The
    result is None if it fails even with all its errors in review.
    """
    misses = np.flatnonzero(can_be_missed)
    misses = misses[np.argsort(scores[misses], kind="stable")]
    # These have an entry for no miss, and then one for each further miss.
    losses = np.r_[0, np.cumsum(~incumbent_errors[misses])]
    gains = incumbent_errors.sum() - np.r_[0, np.cumsum(incumbent_errors[misses])]
    fails = (losses > 0) & (gains - losses < MIN_NET_GAIN_Z_SCORE * np.sqrt(gains + losses))
    if needs_evidence:
        margins = MIN_NET_GAIN_Z_SCORE * np.sqrt(gains + losses + PSEUDO_DIFFERENCES)
        fails |= losses - gains + margins > MAX_PLAUSIBLE_HARM * len(scores)
    if fails[0]:
        return None
    return scores[misses[fails.argmax() - 1]] if fails.any() else np.inf


def harmed_cells(
    held_out: PolicyResult, incumbent_errors: np.ndarray, level: float
) -> Iterator[HarmedCell]:
    """Yield each cell with more losses than gains among these held-out rows.

    Significance is by McNemar's exact one-sided test: if there were no harm, each row on which the
    two differ would be a gain with a chance of at least a half. The cells that have rows share the
    significance level (Bonferroni). `held_out.classes` has the classes' names.
    """
    is_missed = held_out.errors & ~held_out.decisions.abstains
    attributes = attributes_of(held_out.rows)
    every_row = np.ones(len(is_missed), bool)
    sizes_by_attribute = [_count_by_cell(attribute, every_row) for attribute in attributes]
    n_cells = sum(map(np.count_nonzero, sizes_by_attribute))
    for attribute, sizes in zip(attributes, sizes_by_attribute, strict=True):
        losses = _count_by_cell(attribute, is_missed & ~incumbent_errors)
        gains = _count_by_cell(attribute, ~is_missed & incumbent_errors)
        incumbent_misses = _count_by_cell(attribute, incumbent_errors)
        for label, group in np.argwhere(losses > gains):
            n_losses, n_gains = int(losses[label, group]), int(gains[label, group])
            incumbent_missed = int(incumbent_misses[label, group])
            p_value = bdtr(n_gains, n_gains + n_losses, 0.5)
            yield HarmedCell(
                attribute=attribute.name,
                group=attribute.groups[group],
                label=held_out.classes[label],
                rows=int(sizes[label, group]),
                missed=incumbent_missed + n_losses - n_gains,
                incumbent_missed=incumbent_missed,
                beyond_chance=bool(p_value <= level / n_cells),
            )


def _count_by_cell(attribute: Attribute, is_marked: np.ndarray) -> np.ndarray:
    """Count the marked rows as classes × groups, leaving out the rows whose group is unknown.

    Those make up an attribute's last group. Indexing `cells` by a mask keeps the marked rows.
    """
    return attribute.cells[is_marked].sizes[:, :-1]
