"""This module gives bootstrap confidence intervals for a model's main metrics on the test rows.

A *draw* is one bootstrap sample. Draws are processed a *block* at a time, as `row_counts`: how
often each row was drawn, as rows × draws. A *unit* is a set of rows that are not independent, such
as one patient's, and is drawn whole.

An `Attribute` is one way to group the rows, such as by sex. A *cell* is the rows of one class in
one group, and is *large* if it has enough rows to be compared. An attribute's `cells.index` numbers
each row's cell. Its `cells.sizes` counts their rows as classes × groups, and so does
`large_cell_sizes`, with 0 for a cell that is not large. A cell's TPR (true-positive rate) is its
share of right predictions. A *disparity* is a measure of how much the groups' TPRs differ.
`divide_or_nan` divides, and gives NaN for a denominator of 0. The metrics are:

- "accuracy", in percent.
- "rc_auc": the area under an uncertainty score's risk–coverage curve, which is the sum over k of
  the error rate among the k most certain rows. "aurc" is that divided by the number of rows.
- "fairness": 100 less the disparity `unfairness`, in percent. That is the root mean square, over
  classes, of the summed absolute deviations of the groups' TPRs from their mean.
- "tpr_gap": the disparity `largest_gap`, the widest range of one class's TPRs, in percent.
- "dto": the distance to the optimum of 100% accuracy and 100% fairness.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from fairsure.metrics.cells import Attribute, divide_or_nan
from fairsure.metrics.parity import largest_gap, unfairness, worst_over_attributes
from fairsure.metrics.selective import sorted_ties

# This limits rows × draws. Large test sets get fewer draws, as their intervals are narrow anyway.
MAX_DRAWN_ROWS = 10_000_000
MIN_DRAWS = 100  # that limit never cuts the draws below this
DRAWN_ROWS_PER_BLOCK = 200_000
PRIOR_ROWS = 0.5  # Jeffreys' prior adds so many right rows, and so many wrong ones, to each cell
N_BISECTIONS = 12


class DrawKey(NamedTuple):
    """The name of a bootstrapped metric, with the uncertainty score or attribute that it is for."""

    metric: str
    score: str | None = None
    attribute: str | None = None  # for a disparity, None stands for the worst attribute


@dataclass(frozen=True)
class Draws:
    """For each draw, a low and a high value that a metric's true value could have.

    The two differ where resampling alone would mislead: in small cells, and with few errors.
    """

    low: np.ndarray
    high: np.ndarray

    def __sub__(self, other: "Draws") -> "Draws":
        """Return the lowest and highest difference between two metrics, paired by draw."""
        return Draws(low=self.low - other.high, high=self.high - other.low)

    def interval(self, comparisons: int = 1) -> tuple[float, float]:
        """Return the 95% percentile interval, Bonferroni-corrected for this many comparisons."""
        tail_percent = 2.5 / comparisons
        lower = np.percentile(self.low, tail_percent)
        upper = np.percentile(self.high, 100 - tail_percent)
        return float(lower), float(upper)


def resample(
    attributes: Sequence[Attribute],
    errors: np.ndarray,
    scores: dict[str, np.ndarray],
    draws: int,
    model: str = "",
) -> dict[DrawKey, Draws]:
    """Bootstrap every metric of one model, with at most this many draws.

    `errors` marks the wrong predictions, and `scores` has each row's uncertainty by score name.
    All models on one test set get the same draws, so their differences are paired. A draw also gets
    one extra error, and a right and a wrong pseudo-row in each cell (Jeffreys' prior), all of
    random weight. Those are seeded by the name `model`, and so differ between models.
    """
    n_rows = len(errors)
    model_rng = np.random.default_rng(list(model.encode()))
    cumulative_costs = _cumulative_error_costs(n_rows)
    rc_aucs = {
        name: _ResampledRcAuc(errors, uncertainty, cumulative_costs)
        for name, uncertainty in scores.items()
    }
    # `rates` gives the marked share of each cell, as classes × groups, or NaN if it is not large.
    observed_tprs = [attribute.rates(~errors) for attribute in attributes]
    # Cell i's right rows go in bin 2i, and its wrong rows in bin 2i + 1.
    outcome_summers = [
        _summing_matrix(2 * attribute.cells.index + errors, 2 * attribute.cells.sizes.size)
        for attribute in attributes
    ]
    blocks: dict[DrawKey, list[Draws]] = defaultdict(list)
    # Every attribute has the same `units`: a number for each row's unit, or None for no units.
    for row_counts in _draw_rows(n_rows, draws, attributes[0].units):
        n_draws = row_counts.shape[1]
        outcome_counts = [summer @ row_counts for summer in outcome_summers]  # each bins × draws
        n_right = outcome_counts[0][::2].sum(axis=0)
        n_drawn = outcome_counts[0].sum(axis=0)
        # No draw can show an error that the test set happened to lack. So a metric's worse value
        # has one extra error, with a random weight and a random position in the ranking.
        extra_error_weight = model_rng.exponential(size=n_draws)
        blocks[DrawKey("accuracy")].append(
            Draws(low=100 * n_right / (n_drawn + extra_error_weight), high=100 * n_right / n_drawn)
        )
        for name, rc_auc in rc_aucs.items():
            area = rc_auc(row_counts, n_rows / n_drawn)
            position = model_rng.integers(n_rows, size=n_draws)
            extra_error_cost = cumulative_costs[position + 1] - cumulative_costs[position]
            blocks[DrawKey("rc_auc", score=name)].append(
                Draws(low=area, high=area + extra_error_weight * extra_error_cost)
            )
        drawn_tprs = [
            _draw_tprs(attribute, counts.T, model_rng)
            for attribute, counts in zip(attributes, outcome_counts, strict=True)
        ]
        for key, block in _fairness_metrics(attributes, observed_tprs, drawn_tprs).items():
            blocks[key].append(block)
    metrics = {key: _join_blocks(metric_blocks) for key, metric_blocks in blocks.items()}
    return metrics | _derive_dto_and_aurc(metrics, scores, n_rows)


def _join_blocks(blocks: list[Draws]) -> Draws:
    """Concatenate one metric's values from successive blocks of draws."""
    return Draws(
        low=np.concatenate([block.low for block in blocks]),
        high=np.concatenate([block.high for block in blocks]),
    )


def _derive_dto_and_aurc(
    metrics: dict[DrawKey, Draws], score_names: Iterable[str], n_rows: int
) -> dict[DrawKey, Draws]:
    """Compute "dto" from the draws of accuracy and fairness, and each "aurc" from its "rc_auc"."""
    accuracy, fairness = metrics[DrawKey("accuracy")], metrics[DrawKey("fairness")]
    derived = {
        DrawKey("dto"): Draws(
            low=np.hypot(100 - accuracy.high, 100 - fairness.high),
            high=np.hypot(100 - accuracy.low, 100 - fairness.low),
        )
    }
    for name in score_names:
        area = metrics[DrawKey("rc_auc", score=name)]
        derived[DrawKey("aurc", score=name)] = Draws(low=area.low / n_rows, high=area.high / n_rows)
    return derived


def _draw_rows(n_rows: int, n_draws: int, units: np.ndarray | None) -> Iterable[np.ndarray]:
    """Resample the rows, and return blocks of how often each was drawn, as rows × draws.

    If `units` gives each row's unit, whole units are drawn. A large test set gets fewer draws.
    """
    n_draws = min(n_draws, max(MAX_DRAWN_ROWS // n_rows, MIN_DRAWS))
    if units is not None:
        unit_ids, unit_of_row = np.unique(units, return_inverse=True)
        unit_blocks = _draw_blocks(len(unit_ids), n_draws, n_rows)
        return (unit_counts[unit_of_row] for unit_counts in unit_blocks)
    if n_rows * n_draws <= MAX_DRAWN_ROWS:
        return _cached_row_blocks(n_rows, n_draws)
    return _draw_blocks(n_rows, n_draws, n_rows)


@lru_cache(maxsize=1)
def _cached_row_blocks(n_rows: int, n_draws: int) -> list[np.ndarray]:
    """Draw all blocks of row counts and keep them, since the next model needs the same ones."""
    return list(_draw_blocks(n_rows, n_draws, n_rows))


def _draw_blocks(n_items: int, n_draws: int, n_rows: int) -> Iterator[np.ndarray]:
    """Resample the items (rows or units) with replacement, and yield counts as items × draws.

    The seed is fixed, so every call makes the same draws. `n_rows` only sets the size of a block.
    """
    rng = np.random.default_rng(0)
    draws_per_block = max(DRAWN_ROWS_PER_BLOCK // n_rows, 1)
    for start in range(0, n_draws, draws_per_block):
        block_size = min(draws_per_block, n_draws - start)
        # Each drawn item's number is turned, in place, into its index in the flattened result.
        indices = rng.integers(n_items, size=(block_size, n_items))
        indices *= block_size
        indices += np.arange(block_size)[:, None]
        counts = np.bincount(indices.ravel(), minlength=n_items * block_size)
        yield counts.astype(np.int32).reshape(n_items, block_size)


def _summing_matrix(bin_of_row: np.ndarray, n_bins: int) -> csc_array:
    """Return the sparse 0/1 matrix, bins × rows, whose product with row counts sums them by bin."""
    n_rows = len(bin_of_row)
    ones = np.ones(n_rows, np.int32)
    column_starts = np.arange(n_rows + 1, dtype=np.int32)
    return csc_array((ones, bin_of_row.astype(np.int32), column_starts), shape=(n_bins, n_rows))


def _draw_tprs(
    attribute: Attribute, outcome_counts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return each draw's TPRs, as draws × classes × groups, with NaN where a cell is not large.

    For each draw, `outcome_counts` has a cell's right rows, its wrong rows, then the next cell's,
    and so on. Each count gets a gamma-distributed addition from Jeffreys' prior, so that a cell
    that a draw left empty still has a rate, and no rate is exactly 0 or 1.
    """
    with_prior = outcome_counts + rng.gamma(PRIOR_ROWS, size=outcome_counts.shape)
    right = with_prior[:, 0::2].reshape(-1, *attribute.cells.sizes.shape)
    wrong = with_prior[:, 1::2].reshape(-1, *attribute.cells.sizes.shape)
    # Sums over a few groups are far quicker when the draws lie side by side in memory.
    return np.asfortranarray(
        divide_or_nan(right, (right + wrong) * (attribute.large_cell_sizes > 0))
    )


def _fairness_metrics(
    attributes: Sequence[Attribute], observed_tprs: list[np.ndarray], drawn_tprs: list[np.ndarray]
) -> dict[DrawKey, Draws]:
    """Return the draws of "fairness" and "tpr_gap" for the attribute with the highest disparity.

    If there are several attributes, each also gets its own. The lists have an array of TPRs for
    each attribute: as observed on the test rows, and in each draw.
    """
    subsets: dict[str | None, slice] = {None: slice(None)}
    if len(attributes) > 1:
        for index, attribute in enumerate(attributes):
            subsets[attribute.name] = slice(index, index + 1)
    metrics = {}
    for name, subset in subsets.items():
        observed, drawn = observed_tprs[subset], drawn_tprs[subset]
        disparity = _bound_disparity(unfairness, observed, drawn)
        metrics[DrawKey("fairness", attribute=name)] = Draws(
            low=100 - disparity.high, high=100 - disparity.low
        )
        metrics[DrawKey("tpr_gap", attribute=name)] = _bound_disparity(largest_gap, observed, drawn)
    return metrics


def _bound_disparity(
    disparity: Callable[[np.ndarray], np.ndarray],
    observed_tprs: list[np.ndarray],
    drawn_tprs: list[np.ndarray],
) -> Draws:
    """Return each draw's low and high value of the worst attribute's disparity, in percent.

    The lists have an array for each attribute, and `worst_over_attributes` gives the highest of
    their disparities. Noise in the TPRs counts as disparity, so that of the drawn TPRs is biased
    upward, and serves as the high value. For the low value, bisection finds the factor by which the
    observed gaps between the groups' TPRs must be scaled so that, with the draw's noise on top,
    they show the observed disparity. A disparity scales by the same factor as the gaps.
    """
    observed_disparity = worst_over_attributes(disparity, observed_tprs)
    high = worst_over_attributes(disparity, drawn_tprs)
    factor = np.zeros(len(high))
    step = np.nan_to_num(divide_or_nan(high, observed_disparity)) + 1e-12
    for _ in range(N_BISECTIONS):
        step /= 2
        trial_factor = (factor + step)[:, None, None]
        # The draw's noise is `observed - drawn`.
        noisy_tprs = (
            np.multiply(trial_factor, observed, order="F") + observed - drawn
            for observed, drawn in zip(observed_tprs, drawn_tprs, strict=True)
        )
        factor += step * (worst_over_attributes(disparity, noisy_tprs) <= observed_disparity)
    return Draws(low=100 * np.minimum(factor * observed_disparity, high), high=100 * high)


def _cumulative_error_costs(n_rows: int) -> np.ndarray:
    """Return the running sum, from 0, of what an error costs at each position in a ranking.

    An error in the k-th most certain of n rows adds 1/k + … + 1/n to "rc_auc". That is its *cost*.
    """
    harmonic_numbers = np.r_[0, np.cumsum(1 / np.arange(1, n_rows + 1))]
    return np.r_[0, np.cumsum(harmonic_numbers[-1] - harmonic_numbers[:-1])]


class _ResampledRcAuc:
    """One score's "rc_auc" as a function of the row counts, which needs no new sort for a draw.

    The area is the sum of the errors' costs. An error in a *tie*, a run of rows with equal
    uncertainty, costs the mean over the tie's positions. So a draw only has to say how many rows
    come before the start, and before the end, of each error's tie.
    """

    def __init__(
        self, errors: np.ndarray, uncertainty: np.ndarray, cumulative_costs: np.ndarray
    ) -> None:
        """Sort the rows once, and cut them into *segments* at both edges of each error's tie."""
        # `order` sorts the rows from most to least certain, and `tie_edges` has the position in it
        # where each tie starts, and then the number of rows. A lone row is a tie of one.
        order, tie_edges = sorted_ties(uncertainty)
        error_positions = np.flatnonzero(errors[order])
        next_edge = np.searchsorted(tie_edges, error_positions, "right")
        starts_then_ends = np.r_[tie_edges[next_edge - 1], tie_edges[next_edge]]
        cuts, cut_indices = np.unique(starts_then_ends, return_inverse=True)
        n_segments = len(cuts) + 1
        segment_of_row = np.empty(len(order), np.int32)
        segment_sizes = np.diff(np.r_[0, cuts, len(order)])
        segment_of_row[order] = np.repeat(np.arange(n_segments), segment_sizes)
        self.segment_summer = _summing_matrix(segment_of_row, n_segments)
        self.cumulative_costs = cumulative_costs
        self.error_rows = order[error_positions]
        # For each error, these are the indices of the cuts at which its tie starts and ends.
        self.start_cuts, self.end_cuts = cut_indices.reshape(2, -1)

    def __call__(self, row_counts: np.ndarray, size_ratios: np.ndarray) -> np.ndarray:
        """Return each draw's "rc_auc". `size_ratios` is the test set's size over each draw's."""
        costs = self.cumulative_costs
        rows_before_cut = (self.segment_summer @ row_counts).cumsum(axis=0)
        tie_start = rows_before_cut.take(self.start_cuts, axis=0)  # errors × draws
        tie_end = rows_before_cut.take(self.end_cuts, axis=0)
        if (size_ratios != 1).any():  # units differ in size, and so do draws of them
            tie_start = (tie_start * size_ratios).astype(int)
            tie_end = np.ceil(tie_end * size_ratios).astype(int).clip(max=len(costs) - 1)
        mean_costs = (costs[tie_end] - costs[tie_start]) / np.maximum(tie_end - tie_start, 1)
        return size_ratios * (mean_costs * row_counts.take(self.error_rows, axis=0)).sum(axis=0)
