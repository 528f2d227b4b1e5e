"""Find the input columns, and the model's score, whose distribution has moved in new rows.

This needs no labels. A saved policy keeps a histogram of each column among its *calibration rows*,
the held-out rows that proved its guarantee. New rows are compared with it by the population
stability index (PSI), which is the symmetric Kullback-Leibler divergence of two histograms.

A column is an array with a value for each row. Floats are numbers, with NaN for a missing one, and
integers are the codes of categories.
"""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import chdtri

from fairsure.decision.thresholds import quantile_thresholds
from fairsure.sources.base import Scale, Signals, Source

N_BINS = 10
# By the usual convention in credit scoring, these indices mark a moderate and a large shift. For a
# normal variable they are moves of about a third and a half of a standard deviation.
MODERATE_PSI = 0.1
LARGE_PSI = 0.25
SIGNIFICANCE_LEVEL = 0.001  # It is shared among all the comparisons of one file.
# The latest quarter of the rows is compared too, and the latest quarter of that, down to this size.
MIN_RECENT_ROWS = 1000


@dataclass(frozen=True)
class Histogram:
    """How one column was distributed among the calibration rows.

    Attributes:
        column: The column's name.
        edges: For numbers, the values between the bins, which lie near the deciles.
        categories: For categories, the codes of the commonest, which each have a bin.
        counts: The rows in each bin. A last bin has the missing numbers, or the other categories.
    """

    column: str
    edges: tuple[float, ...] = ()
    categories: tuple[int, ...] = ()
    counts: tuple[int, ...] = ()

    @classmethod
    def of(cls, column: str, values: np.ndarray) -> Self:
        """Choose bins for these values, and count them."""
        bins = cls(column=column)
        if values.dtype.kind != "f":
            codes, sizes = np.unique(values, return_counts=True)
            commonest = codes[np.argsort(-sizes, kind="stable")][:N_BINS]
            bins = replace(bins, categories=tuple(commonest.tolist()))
        elif np.isfinite(values).any():
            # Each edge lies between two values, so that rounding moves no row to another bin.
            edges = quantile_thresholds(values[np.isfinite(values)], np.arange(1, N_BINS) / N_BINS)
            bins = replace(bins, edges=tuple(np.unique(edges).tolist()))
        return replace(bins, counts=tuple(bins.count(values).tolist()))

    def count(self, values: np.ndarray) -> np.ndarray:
        """Count how many of these values fall into each bin."""
        if self.categories:
            counts = [np.count_nonzero(values == code) for code in self.categories]
        else:
            counts_below = [np.count_nonzero(values <= edge) for edge in (*self.edges, np.inf)]
            counts = np.diff(counts_below, prepend=0).tolist()
        return np.array([*counts, len(values) - sum(counts)])

    def count_by_period(
        self, values: np.ndarray, periods: np.ndarray, n_periods: int
    ) -> np.ndarray:
        """Count the values in each period of time, as periods × bins. `periods` has each one's."""
        order = np.argsort(periods, kind="stable")
        ends = np.searchsorted(periods[order], np.arange(1, n_periods))
        return np.array(
            [self.count(period_values) for period_values in np.split(values[order], ends)]
        )


@dataclass(frozen=True)
class Drift:
    """A column whose distribution has moved.

    Attributes:
        column: The column's name.
        psi: Its population stability index.
        is_large: Whether the move is large enough to put the guarantee in doubt.
        latest_rows: How many of the latest rows show it, or None if all the rows together do.
    """

    column: str
    psi: float
    is_large: bool
    latest_rows: int | None = None

    def __str__(self) -> str:
        """Name the column with its index, as in "'age' (PSI 0.31 in the latest 4,000 rows)"."""
        where = f" in the latest {self.latest_rows:,} rows" if self.latest_rows else ""
        return f"{self.column!r} (PSI {self.psi:.2f}{where})"


def model_score(source: Source, signals: Signals) -> tuple[str, np.ndarray]:
    """Return the name of the model's score, and its value for each row.

    For two classes that is the one number that the model gives, on its own `Scale`, or else the
    second class's probability. For more it is the probability of the likeliest class.
    """
    if len(source.classes) > 2:
        return "the model's confidence", np.exp(signals.log_probabilities.max(axis=1))
    scale = source.scale if source.scale else Scale(name=f"prob_{source.classes[1]}")
    return scale.name, scale.score_from(signals.log_probabilities)


def watched_columns(source: Source, signals: Signals) -> Mapping[str, np.ndarray]:
    """Return the model's input columns and its score, by name. A missing score is NaN.

    `source` is what gave the `signals`, which are the model's inputs and outputs on some rows. With
    more than two classes, the predicted class is a column too.
    """
    score_name, scores = model_score(source, signals)
    if signals.lacks_score is not None:
        scores = np.where(signals.lacks_score, np.nan, scores)
    outputs = {score_name: scores}
    if len(source.classes) > 2:
        outputs["the predicted class"] = signals.outputs.predictions
    return ChainMap(outputs, signals.inputs)  # type: ignore[arg-type]


def make_histograms(
    source: Source, signals: Signals, rows: np.ndarray | slice = slice(None)
) -> tuple[Histogram, ...]:
    """Summarise each watched column over the selected rows, which by default are all."""
    columns = watched_columns(source, signals)
    return tuple(Histogram.of(name, values[rows]) for name, values in columns.items())


def find_drift(
    histograms: Sequence[Histogram],
    columns: Mapping[str, np.ndarray],
    rows: np.ndarray | slice = slice(None),
    is_in_time_order: bool = False,
    units_per_row: float = 1.0,
) -> list[Drift]:
    """List the columns that have moved at least moderately, with the largest move first.

    `rows` selects those to compare. If they are in time order, the latest are also compared by
    themselves, so that a long history cannot hide a recent change.
    `units_per_row` is below 1 if rows come in dependent sets,
    such as one patient's, which carry less evidence than their number suggests.
    """
    drifts = []
    for histogram in histograms:
        values = columns[histogram.column][rows]
        sizes = [len(values)]
        while is_in_time_order and sizes[-1] // 4 >= MIN_RECENT_ROWS:
            sizes.append(sizes[-1] // 4)
        level = SIGNIFICANCE_LEVEL / len(histograms) / len(sizes)
        moved = []  # from all the rows to the latest
        for size in sizes:
            counts = np.array([histogram.counts, histogram.count(values[len(values) - size :])])
            psi = _stability_index(counts)
            excess = psi - _largest_index_by_chance(counts, level) / units_per_row
            if excess >= MODERATE_PSI:
                latest_rows = size if size < len(values) else None
                moved.append(Drift(histogram.column, psi, excess >= LARGE_PSI, latest_rows))
        if moved:
            drifts.append(max(moved, key=lambda drift: drift.is_large))  # The first wins a tie.
    return sorted(drifts, key=lambda drift: -drift.psi)


def has_moved(counts: np.ndarray, units_per_row: float = 1.0) -> bool:
    """Say whether two histograms, given as 2 × bins, differ at least moderately beyond chance."""
    by_chance = _largest_index_by_chance(counts, SIGNIFICANCE_LEVEL / N_BINS) / units_per_row
    return _stability_index(counts) - by_chance >= MODERATE_PSI


def _stability_index(counts: np.ndarray) -> float:
    """Compute the PSI of two histograms, given as 2 × bins.

    Each is shrunk toward their pooled shares by one row, so that an empty bin gives a finite index.
    """
    counts = counts[:, counts.any(axis=0)]
    pooled_shares = counts.sum(axis=0) / counts.sum()
    before, after = (counts + pooled_shares) / (counts.sum(axis=1, keepdims=True) + 1)
    return float(np.sum((after - before) * np.log(after / before)))


def _largest_index_by_chance(counts: np.ndarray, level: float) -> float:
    """Return the PSI that two samples of one distribution exceed with about this probability.

    For samples of n and m rows, the index is about (1/n + 1/m) times a chi-squared variable with
    one degree of freedom for each bin but one (Yurdakul and Naranjo 2020).
    """
    degrees_of_freedom = max(np.count_nonzero(counts.any(axis=0)) - 1, 1)
    return float(chdtri(degrees_of_freedom, level) * np.sum(1 / counts.sum(axis=1).clip(1)))
