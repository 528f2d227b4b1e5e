"""How much the headline metrics would move on another test set of the same size."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairsure.cells import Attribute, ratio
from fairsure.metrics.parity import largest_gap, unfairness, worst
from fairsure.metrics.selective import sorted_ties

# Large test sets get fewer draws, which keeps the time in bounds where intervals are narrow anyway.
ROW_DRAWS, FEWEST_DRAWS = 10_000_000, 100
ROW_DRAWS_AT_ONCE = 200_000
PRIOR_ROWS = 0.5  # of right and of wrong ones in each cell, as in Jeffreys' interval
BISECTIONS = 12


class Key(NamedTuple):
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
) -> dict[Key, Draws]:
    """Test sets of one size draw the same rows. The rows of the prior are drawn by `model`."""
    n = len(errors)
    rng, own = np.random.default_rng(0), np.random.default_rng(list(model.encode()))
    harmonic = np.r_[0, np.cumsum(1 / np.arange(1, n + 1))]
    tails = np.r_[0, np.cumsum(harmonic[-1] - harmonic[:-1])]
    areas = {name: _Area(errors, uncertainty, tails) for name, uncertainty in scores.items()}
    seen = [attribute.rates(~errors) for attribute in attributes]
    draws, block = min(draws, max(ROW_DRAWS // n, FEWEST_DRAWS)), max(ROW_DRAWS_AT_ONCE // n, 1)
    parts: dict[Key, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    for start in range(0, draws, block):
        picks = rng.integers(n, size=(min(block, draws - start), n))
        counts = _tally(picks, n).astype(np.uint8)
        # No draw shows an error that the test set happened to miss, so the worse value adds one.
        unseen = own.exponential(size=len(counts))
        right = counts[:, ~errors].sum(axis=1)
        parts[Key("accuracy")].append((100 * right / (n + unseen), 100 * right / n))
        for name, area in areas.items():
            drawn, place = area(counts), own.integers(n, size=len(counts))
            parts[Key("rc_auc", name)].append((drawn, drawn + unseen * np.diff(tails)[place]))
        rates = [_plausible_rates(a, errors, picks, own) for a in attributes]
        scopes = {None: slice(None)} | {
            a.name: slice(at, at + 1) for at, a in enumerate(attributes) if len(attributes) > 1
        }
        for attribute, at in scopes.items():
            least, most = _disparities(unfairness, seen[at], rates[at])
            parts[Key("fairness", None, attribute)].append((100 - most, 100 - least))
            parts[Key("tpr_gap", None, attribute)].append(
                _disparities(largest_gap, seen[at], rates[at])
            )
    found = {key: Draws(*np.hstack(pairs)) for key, pairs in parts.items()}
    accuracy, fairness = found[Key("accuracy")], found[Key("fairness")]
    found[Key("dto")] = Draws(
        np.hypot(100 - accuracy.high, 100 - fairness.high),
        np.hypot(100 - accuracy.low, 100 - fairness.low),
    )
    for name in scores:
        total = found[Key("rc_auc", name)]
        found[Key("aurc", name)] = Draws(total.low / n, total.high / n)
    return found


def _tally(codes: np.ndarray, kinds: int) -> np.ndarray:
    """How often each code comes up in each draw."""
    apart = codes + kinds * np.arange(len(codes))[:, None]
    return np.bincount(apart.ravel(), minlength=len(codes) * kinds).reshape(-1, kinds)


def _plausible_rates(
    attribute: Attribute, errors: np.ndarray, picks: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """TPRs, as draws × classes × groups. The prior keeps a cell that a draw has missed."""
    cells = attribute.cells
    outcomes = 2 * cells.index + errors
    tables = _tally(outcomes[picks], 2 * cells.sizes.size)
    tables = (tables + rng.gamma(PRIOR_ROWS, size=tables.shape)).reshape(-1, *cells.sizes.shape, 2)
    return ratio(tables[..., 0], tables.sum(axis=-1) * (attribute.compared_sizes > 0))


def _disparities(
    disparity: Callable[[np.ndarray], np.ndarray], seen: list[np.ndarray], drawn: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The low and the high value of each draw, in percent.

    Noise in the rates counts as disparity, so that of the drawn rates is too high. For the low
    value, the gaps that were seen shrink until, with the draw's noise on top, they look as seen.
    """
    estimate, high = worst(disparity, seen), worst(disparity, drawn)
    scale, step = np.zeros(len(high)), np.nan_to_num(ratio(high, estimate)) + 1e-12
    for _ in range(BISECTIONS):
        step /= 2
        tried = (scale + step)[:, None, None]
        noisy = (tried * rates + rates - draw for rates, draw in zip(seen, drawn, strict=True))
        scale += step * (worst(disparity, noisy) <= estimate)
    return 100 * np.minimum(scale * estimate, high), 100 * high


class _Area:
    """RC-AUC when each row counts a given number of times, with no new sort.

    An error at place k adds 1/k + … + 1/n, and `tails` is the running sum of that. In a tie an
    error adds the mean over the tie's places.
    """

    def __init__(self, errors: np.ndarray, uncertainty: np.ndarray, tails: np.ndarray) -> None:
        self.order, edges = sorted_ties(uncertainty)
        places = np.flatnonzero(errors[self.order])
        tie = np.searchsorted(edges, places, "right")
        self.wrong, self.start, self.end = self.order[places], edges[tie - 1], edges[tie]
        self.tails = tails

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        """From draws × rows to a value per draw."""
        before = np.zeros((len(counts), len(self.tails)), np.int32)
        np.cumsum(counts.take(self.order, axis=1), axis=1, dtype=np.int32, out=before[:, 1:])
        start, end = before[:, self.start], before[:, self.end]
        shares = (self.tails[end] - self.tails[start]) / np.maximum(end - start, 1)
        return (shares * counts[:, self.wrong]).sum(axis=1)
