"""How much the headline metrics would move on another test set of the same size."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from fairsure.metrics.cells import Attribute, ratio
from fairsure.metrics.parity import largest_gap, unfairness, worst_over_attributes
from fairsure.metrics.selective import sorted_ties

# Large test sets get fewer draws, which keeps the time in bounds where intervals are narrow anyway.
ROW_DRAWS, FEWEST_DRAWS = 10_000_000, 100
ROW_DRAWS_AT_ONCE = 200_000
PRIOR_ROWS = 0.5  # of right and of wrong ones in each cell, as in Jeffreys' interval
BISECTIONS = 12


class DrawKey(NamedTuple):
    metric: str
    score: str | None = None
    attribute: str | None = None


@dataclass(frozen=True)
class Draws:
    """On each draw of the test rows, a low and a high value that the true one could have.

    The two differ where resampling alone would mislead: in small cells, and with few errors.
    """

    low: np.ndarray
    high: np.ndarray

    def __sub__(self, other: "Draws") -> "Draws":
        return Draws(self.low - other.high, self.high - other.low)

    def interval(self, comparisons: int = 1) -> tuple[float, float]:
        """At 95%, for that many comparisons together."""
        tail = 2.5 / comparisons
        return float(np.percentile(self.low, tail)), float(np.percentile(self.high, 100 - tail))


def resample(
    attributes: Sequence[Attribute],
    errors: np.ndarray,
    scores: dict[str, np.ndarray],
    draws: int,
    model: str = "",
) -> dict[DrawKey, Draws]:
    """Equal test sets draw the same rows, or units. The prior's rows are drawn by `model`."""
    n = len(errors)
    own = np.random.default_rng(list(model.encode()))
    harmonic = np.r_[0, np.cumsum(1 / np.arange(1, n + 1))]
    tails = np.r_[0, np.cumsum(harmonic[-1] - harmonic[:-1])]
    areas = {name: _Area(errors, uncertainty, tails) for name, uncertainty in scores.items()}
    seen = [attribute.rates(~errors) for attribute in attributes]
    outcomes = [_adder(2 * a.cells.index + errors, 2 * a.cells.sizes.size) for a in attributes]
    parts: dict[DrawKey, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    for counts in _drawn_rows(n, draws, attributes[0].units):
        tables, size = [adder @ counts for adder in outcomes], counts.shape[1]
        # No draw shows an error that the test set happened to miss, so the worse value adds one.
        right, unseen = tables[0][::2].sum(axis=0), own.exponential(size=size)
        rows = tables[0].sum(axis=0)
        parts[DrawKey("accuracy")].append((100 * right / (rows + unseen), 100 * right / rows))
        for name, area in areas.items():
            drawn, place = area(counts, n / rows), own.integers(n, size=size)
            added = unseen * (tails[place + 1] - tails[place])
            parts[DrawKey("rc_auc", name)].append((drawn, drawn + added))
        rates = [_plausible_rates(a, t.T, own) for a, t in zip(attributes, tables, strict=True)]
        scopes = {None: slice(None)} | {
            a.name: slice(at, at + 1) for at, a in enumerate(attributes) if len(attributes) > 1
        }
        for attribute, at in scopes.items():
            least, most = _disparities(unfairness, seen[at], rates[at])
            parts[DrawKey("fairness", None, attribute)].append((100 - most, 100 - least))
            parts[DrawKey("tpr_gap", None, attribute)].append(
                _disparities(largest_gap, seen[at], rates[at])
            )
    found = {key: Draws(*np.hstack(pairs)) for key, pairs in parts.items()}
    accuracy, fairness = found[DrawKey("accuracy")], found[DrawKey("fairness")]
    found[DrawKey("dto")] = Draws(
        np.hypot(100 - accuracy.high, 100 - fairness.high),
        np.hypot(100 - accuracy.low, 100 - fairness.low),
    )
    for name in scores:
        total = found[DrawKey("rc_auc", name)]
        found[DrawKey("aurc", name)] = Draws(total.low / n, total.high / n)
    return found


def _drawn_rows(n: int, draws: int, units: np.ndarray | None) -> Iterable[np.ndarray]:
    """How often each row comes up, as rows × draws, in blocks of draws."""
    draws = min(draws, max(ROW_DRAWS // n, FEWEST_DRAWS))
    if units is not None:
        names, codes = np.unique(units, return_inverse=True)
        return (counts[codes] for counts in _blocks(len(names), draws, n))
    return _kept_blocks(n, draws) if n * draws <= ROW_DRAWS else _blocks(n, draws, n)


@lru_cache(maxsize=1)  # an audit's models all draw the same rows
def _kept_blocks(n: int, draws: int) -> list[np.ndarray]:
    return list(_blocks(n, draws, n))


def _blocks(n: int, draws: int, rows: int) -> Iterator[np.ndarray]:
    rng, block = np.random.default_rng(0), max(ROW_DRAWS_AT_ONCE // rows, 1)
    for start in range(0, draws, block):
        size = min(block, draws - start)
        places = rng.integers(n, size=(size, n))
        places *= size
        places += np.arange(size)[:, None]
        yield np.bincount(places.ravel(), minlength=n * size).astype(np.int32).reshape(n, size)


def _adder(kinds: np.ndarray, n_kinds: int) -> csc_array:
    """The matrix that adds up the rows of each kind."""
    n = len(kinds)
    parts = np.ones(n, np.int32), kinds.astype(np.int32), np.arange(n + 1, dtype=np.int32)
    return csc_array(parts, shape=(n_kinds, n))


def _plausible_rates(
    attribute: Attribute, tables: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """TPRs, as draws × classes × groups. The prior keeps a cell that a draw has missed."""
    tables = tables + rng.gamma(PRIOR_ROWS, size=tables.shape)
    right, wrong = (tables[:, at::2].reshape(-1, *attribute.cells.sizes.shape) for at in (0, 1))
    # Sums over a few groups are far quicker when the draws lie side by side in memory.
    return np.asfortranarray(ratio(right, (right + wrong) * (attribute.large_cell_sizes > 0)))


def _disparities(
    disparity: Callable[[np.ndarray], np.ndarray], seen: list[np.ndarray], drawn: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The low and the high value of each draw, in percent.

    Noise in the rates counts as disparity, so that of the drawn rates is too high. For the low
    value, the gaps that were seen shrink until, with the draw's noise on top, they look as seen.
    """
    estimate, high = worst_over_attributes(disparity, seen), worst_over_attributes(disparity, drawn)
    scale, step = np.zeros(len(high)), np.nan_to_num(ratio(high, estimate)) + 1e-12
    for _ in range(BISECTIONS):
        step /= 2
        tried = (scale + step)[:, None, None]
        noisy = (
            np.multiply(tried, rates, order="F") + rates - draw
            for rates, draw in zip(seen, drawn, strict=True)
        )
        scale += step * (worst_over_attributes(disparity, noisy) <= estimate)
    return 100 * np.minimum(scale * estimate, high), 100 * high


class _Area:
    """RC-AUC when each row counts a given number of times, with no new sort.

    An error at place k adds 1/k + … + 1/n, and `tails` is the running sum of that. In a tie an
    error adds the mean over the tie's places.
    """

    def __init__(self, errors: np.ndarray, uncertainty: np.ndarray, tails: np.ndarray) -> None:
        order, edges = sorted_ties(uncertainty)
        places = np.flatnonzero(errors[order])
        tie = np.searchsorted(edges, places, "right")
        # Only the number of rows before and after each error's tie matters.
        stops, which = np.unique(np.r_[edges[tie - 1], edges[tie]], return_inverse=True)
        stretch = np.empty(len(order), np.int32)
        stretch[order] = np.repeat(np.arange(len(stops) + 1), np.diff(np.r_[0, stops, len(order)]))
        self.stretches, self.tails = _adder(stretch, len(stops) + 1), tails
        self.wrong, (self.start, self.end) = order[places], which.reshape(2, -1)

    def __call__(self, counts: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """From rows × draws to a value per draw. `scales` bring each to the size of the set."""
        before = (self.stretches @ counts).cumsum(axis=0)
        start, end = before.take(self.start, axis=0), before.take(self.end, axis=0)
        if (scales != 1).any():  # units differ in size, and so do draws of them
            start = (start * scales).astype(int)
            end = np.ceil(end * scales).astype(int).clip(max=len(self.tails) - 1)
        shares = (self.tails[end] - self.tails[start]) / np.maximum(end - start, 1)
        return scales * (shares * counts.take(self.wrong, axis=0)).sum(axis=0)
