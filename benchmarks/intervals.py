"""How often the 95% intervals hold the true value, on generated test sets with known rates."""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairsure.metrics.bootstrap import DrawKey, resample
from fairsure.metrics.cells import Attribute, Cells
from fairsure.metrics.parity import fairness_of, largest_gap
from fairsure.metrics.selective import aurc


@dataclass(frozen=True)
class Case:
    """Classes × groups: the expected rows, and the true TPRs of a model and of its rival."""

    rows: list[list[int]]
    rates: list[list[float]]
    rival: list[list[float]]


SKEWED, EVEN = [[0.98, 0.78], [0.83, 0.97]], [[0.92, 0.90], [0.89, 0.91]]
CASES = {
    "2 × 2, cells of 500": Case([[500, 500]] * 2, EVEN, SKEWED),
    "2 × 2, as Bios": Case([[500, 50], [100, 630]], SKEWED, EVEN),
    "2 × 2, cells of 3 to 100": Case([[100, 3], [6, 100]], SKEWED, EVEN),
    "2 × 2, fair, cells of 30": Case([[30, 30]] * 2, [[0.8, 0.8]] * 2, [[0.95, 0.95]] * 2),
    "2 × 8, one group worse": Case(
        [[400, 200, 80, 40, 20, 10, 5, 5]] * 2, [[0.85, 0.6] + [0.85] * 6] * 2, [[0.85] * 8] * 2
    ),
    "20 × 2, cells of 5 and 20": Case([[20, 5]] * 20, [[0.8, 0.7]] * 20, [[0.7, 0.7]] * 20),
    "2 × 2, 1% errors in 200": Case([[50, 50]] * 2, [[0.99, 0.99]] * 2, [[0.99, 0.97]] * 2),
}


def _draw(case: Case, size: int, rng: np.random.Generator) -> tuple[Cells, np.ndarray, list]:
    """Rows, their uncertainty, and both models' errors, which go together as real ones do."""
    rows = np.array(case.rows)
    labels, groups = np.divmod(
        rng.choice(rows.size, size, p=rows.ravel() / rows.sum()), rows.shape[1]
    )
    difficulty = rng.random(size)
    errors = [
        np.where(rng.random(size) < 0.8, difficulty, rng.random(size))
        > np.array(rates)[labels, groups]
        for rates in (case.rates, case.rival)
    ]
    return Cells(labels, groups, *rows.shape), difficulty + 0.2 * rng.normal(size=size), errors


def coverage(case: Case, trials: int, draws: int = 400) -> dict[str, float]:
    """By metric, the percent of trials whose interval holds the truth."""
    rng, rows = np.random.default_rng(0), np.array(case.rows)
    _, uncertainty, errors = _draw(case, 1_000_000, rng)
    truths = [
        {
            DrawKey("accuracy"): 100 * np.average(rates, weights=rows),
            DrawKey("fairness"): fairness_of(np.array(rates)),
            DrawKey("tpr_gap"): 100 * largest_gap(np.array(rates)),
            DrawKey("aurc", "sr"): aurc(wrong, uncertainty),
        }
        for rates, wrong in zip((case.rates, case.rival), errors, strict=True)
    ]
    held = []
    for _ in range(trials):
        cells, uncertainty, errors = _draw(case, rows.sum(), rng)
        one, two = (
            resample([Attribute.from_cells(cells)], wrong, {"sr": uncertainty}, draws, name)
            for name, wrong in zip("ab", errors, strict=True)
        )
        pairs = {key.metric: (one[key], true) for key, true in truths[0].items()} | {
            f"{key.metric} difference": (one[key] - two[key], true - truths[1][key])
            for key, true in truths[0].items()
        }
        held.append(
            {name: _holds(*found.interval(), true) for name, (found, true) in pairs.items()}
        )
    return dict(100 * pd.DataFrame(held).mean())


def false_winners(case: Case, trials: int, models: int = 7) -> float:
    """The percent of trials in which one of some equal models is called fairer than the first."""
    rng, rates, found = np.random.default_rng(0), np.array(case.rates), 0
    for _ in range(trials):
        cells, *_ = _draw(case, np.sum(case.rows), rng)
        errors = rng.random((models, len(cells))) > rates[cells.labels, cells.groups]
        first, *rivals = (
            resample([Attribute.from_cells(cells)], wrong, {}, 1000, str(place))[
                DrawKey("fairness")
            ]
            for place, wrong in enumerate(errors)
        )
        found += any((rival - first).interval(len(rivals))[0] > 0 for rival in rivals)
    return 100 * found / trials


def _holds(low: float, high: float, true: float) -> bool:
    return low - 1e-9 <= true <= high + 1e-9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    table = pd.DataFrame({name: coverage(case, trials) for name, case in CASES.items()}).T
    print(f"Generated data. Percent of {trials:,} trials:\n{table.round(1).to_string()}")
    wrongly = false_winners(CASES["2 × 2, as Bios"], trials // 5)
    print(f"Of seven equal models one is called fairer in {wrongly:.1f}% of {trials // 5} trials.")
