"""This benchmark counts how often fairsure's 95% bootstrap intervals contain the true value.

Each *trial* generates a test set, and the errors of two models with known true-positive rates
(TPRs) in each *cell*, the rows of one class in one demographic group. The metrics are accuracy,
the largest TPR gap between groups, the area under the risk-coverage curve (AURC), and *fairness*,
which is 100 when the groups' TPRs are equal. It is 100 less the root mean square, over classes, of
their summed absolute deviations from their mean, in percent.

`Cells` holds each row's class and group, and an `Attribute` wraps it as one way to group the rows.
`resample` takes a list of those, a model's errors, and any uncertainty `scores` by name. It returns
each metric's bootstrap `Draws` under a `DrawKey`: the metric's name, and for AURC the name of an
uncertainty score. Here that name is "sr", for softmax response, though the values are simulated.
Its argument `model` is a name that seeds the random pseudo-counts which it adds to each draw. All
models get the same resampled rows, so subtracting their draws gives a paired comparison.
"""

import argparse
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairsure.metrics.bootstrap import DrawKey, Draws, resample
from fairsure.metrics.cells import Attribute, Cells
from fairsure.metrics.parity import fairness_from_rates, largest_gap
from fairsure.metrics.selective import aurc
from fairsure.results.seeds import MeanOverSeeds


@dataclass(frozen=True)
class Case:
    """The distribution of a test set and of two models' errors. Each field is classes × groups."""

    expected_rows: list[list[int]]
    first_tprs: list[list[float]]
    second_tprs: list[list[float]]


class Sample(NamedTuple):
    """A generated test set. Each array has one value for every row."""

    cells: Cells
    uncertainty: np.ndarray
    first_errors: np.ndarray  # whether the first model is wrong
    second_errors: np.ndarray


UNEVEN_TPRS = [[0.98, 0.78], [0.83, 0.97]]
EVEN_TPRS = [[0.92, 0.90], [0.89, 0.91]]
SEED_SPREAD = 0.4  # the standard deviation over seeds of the logarithm of a cell's error rate
# A name starts with classes × groups. Bios is a data set of biographies, with unequal cells.
CASES = {
    "2 × 2, cells of 500": Case([[500, 500]] * 2, EVEN_TPRS, UNEVEN_TPRS),
    "2 × 2, as Bios": Case([[500, 50], [100, 630]], UNEVEN_TPRS, EVEN_TPRS),
    "2 × 2, cells of 3 to 100": Case([[100, 3], [6, 100]], UNEVEN_TPRS, EVEN_TPRS),
    "2 × 2, fair, cells of 30": Case([[30, 30]] * 2, [[0.8, 0.8]] * 2, [[0.95, 0.95]] * 2),
    "2 × 8, one group worse": Case(
        [[400, 200, 80, 40, 20, 10, 5, 5]] * 2, [[0.85, 0.6] + [0.85] * 6] * 2, [[0.85] * 8] * 2
    ),
    "20 × 2, cells of 5 and 20": Case([[20, 5]] * 20, [[0.8, 0.7]] * 20, [[0.7, 0.7]] * 20),
    "2 × 2, 1% errors in 200": Case([[50, 50]] * 2, [[0.99, 0.99]] * 2, [[0.99, 0.97]] * 2),
}


def _generate_sample(case: Case, n_rows: int, rng: np.random.Generator) -> Sample:
    """Generate a test set in which the models' errors and the uncertainty are correlated.

    All three depend on a row's difficulty, as they do for real models.
    """
    expected_rows = np.array(case.expected_rows)
    n_classes, n_groups = expected_rows.shape
    cell_probabilities = expected_rows.ravel() / expected_rows.sum()
    cell_numbers = rng.choice(expected_rows.size, n_rows, p=cell_probabilities)
    labels, groups = np.divmod(cell_numbers, n_groups)
    difficulty = rng.random(n_rows)
    cells = Cells(labels, groups, n_classes, n_groups)
    return Sample(
        cells=cells,
        first_errors=_draw_errors(np.array(case.first_tprs), cells, difficulty, rng),
        second_errors=_draw_errors(np.array(case.second_tprs), cells, difficulty, rng),
        uncertainty=difficulty + 0.2 * rng.normal(size=n_rows),
    )


def _draw_errors(
    tprs: np.ndarray, cells: Cells, difficulty: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Mark a model's errors. It has the shared difficulty on 80% of rows, and else its own.

    Both are uniform on [0, 1], so the model is right with the probability that `tprs` gives.
    """
    shares_difficulty = rng.random(len(cells)) < 0.8
    model_difficulty = np.where(shares_difficulty, difficulty, rng.random(len(cells)))
    return model_difficulty > tprs[cells.labels, cells.groups]


def _compute_true_metrics(
    case: Case, tprs: list[list[float]], errors: np.ndarray, uncertainty: np.ndarray
) -> dict[DrawKey, float]:
    """Return a model's true metrics.

    AURC is estimated from `errors` and `uncertainty`, which are those of a very large sample. The
    rest follow exactly from the model's `tprs`.
    """
    return {
        DrawKey("accuracy"): 100 * np.average(tprs, weights=case.expected_rows),
        DrawKey("fairness"): fairness_from_rates(np.array(tprs)),
        DrawKey("tpr_gap"): 100 * largest_gap(np.array(tprs)),
        DrawKey("aurc", "sr"): aurc(errors, uncertainty),
    }


def coverage(case: Case, trials: int, draws: int = 400) -> dict[str, float]:
    """Return each metric's coverage: the percent of trials whose interval holds the true value.

    It checks the first model's metrics, and their differences from the second model's. Each
    interval comes from `draws` bootstrap draws.
    """
    rng = np.random.default_rng(0)
    huge = _generate_sample(case, 1_000_000, rng)
    first_true = _compute_true_metrics(case, case.first_tprs, huge.first_errors, huge.uncertainty)
    second_true = _compute_true_metrics(
        case, case.second_tprs, huge.second_errors, huge.uncertainty
    )
    trial_results = []
    for _ in range(trials):
        sample = _generate_sample(case, np.sum(case.expected_rows), rng)
        attributes = [Attribute.from_cells(sample.cells)]
        scores = {"sr": sample.uncertainty}
        first_draws = resample(attributes, sample.first_errors, scores, draws, model="a")
        second_draws = resample(attributes, sample.second_errors, scores, draws, model="b")
        is_covered = {}
        for key, true_value in first_true.items():
            is_covered[key.metric] = _interval_contains(first_draws[key], true_value)
        for key, true_value in first_true.items():
            is_covered[f"{key.metric} difference"] = _interval_contains(
                first_draws[key] - second_draws[key], true_value - second_true[key]
            )
        trial_results.append(is_covered)
    return dict(100 * pd.DataFrame(trial_results).mean())


def false_winner_percent(case: Case, trials: int, n_models: int = 7) -> float:
    """Return the percentage of trials in which some model is wrongly called fairer than the first.

    Such a model is a *false winner*, since all the models have the same true TPRs. A model is
    called fairer if the interval of the difference lies above 0, after a Bonferroni correction for
    the number of comparisons.
    """
    rng = np.random.default_rng(0)
    tprs = np.array(case.first_tprs)
    n_false_winners = 0
    for _ in range(trials):
        cells = _generate_sample(case, np.sum(case.expected_rows), rng).cells
        errors_by_model = rng.random((n_models, len(cells))) > tprs[cells.labels, cells.groups]
        attributes = [Attribute.from_cells(cells)]
        fairness_draws = []
        for number, errors in enumerate(errors_by_model):
            metric_draws = resample(attributes, errors, scores={}, draws=1000, model=str(number))
            fairness_draws.append(metric_draws[DrawKey("fairness")])
        first, *others = fairness_draws
        intervals = [(other - first).interval(comparisons=len(others)) for other in others]
        if any(low > 0 for low, _ in intervals):
            n_false_winners += 1
    return 100 * n_false_winners / trials


def seed_trials(n_seeds: int, trials: int) -> dict[str, float]:
    """Return the percent of trials with a true interval, or with a false verdict, among seeds.

    Two equally good methods are each trained with `n_seeds` seeds, on a test set like Bios. A seed
    moves each cell's error rate by a random factor. A verdict is false if the interval of the two
    methods' difference leaves out 0. The false verdicts of intervals that ignore seeds are counted
    too.
    """
    rng = np.random.default_rng(0)
    case = CASES["2 × 2, as Bios"]
    many_tprs = _draw_seed_tprs(case, 20_000, rng)
    true_means = {
        "accuracy": 100 * np.average(many_tprs.mean(axis=0), weights=case.expected_rows),
        "fairness": np.mean([fairness_from_rates(tprs) for tprs in many_tprs]),
    }
    trial_results = []
    for _ in range(trials):
        cells = _generate_sample(case, np.sum(case.expected_rows), rng).cells
        difficulty = rng.random(len(cells))
        first, second = (
            _train_seeds(name, _draw_seed_tprs(case, n_seeds, rng), cells, difficulty, rng)
            for name in ("a", "b")
        )
        outcome = {}
        for metric, true_mean in true_means.items():
            outcome[f"{metric} held"] = _interval_contains(first[metric].draws(), true_mean)
        for metric in first:
            difference = first[metric] - second[metric]
            outcome[f"false {metric}"] = not _interval_contains(difference.draws(), 0)
            outcome[f"false {metric} by rows"] = not _interval_contains(difference.row_draws, 0)
        trial_results.append(outcome)
    return dict(100 * pd.DataFrame(trial_results).mean())


def _draw_seed_tprs(case: Case, n_seeds: int, rng: np.random.Generator) -> np.ndarray:
    """Draw the true TPRs that a method reaches with each seed, as seeds × classes × groups."""
    error_rates = 1 - np.array(case.first_tprs)
    factors = rng.lognormal(sigma=SEED_SPREAD, size=(n_seeds, *error_rates.shape))
    return 1 - np.minimum(error_rates * factors, 1)


def _train_seeds(
    method: str,
    tprs_by_seed: np.ndarray,
    cells: Cells,
    difficulty: np.ndarray,
    rng: np.random.Generator,
) -> dict[str, MeanOverSeeds]:
    """Simulate one model of a method for each seed, and return its metrics' means over seeds."""
    runs = []
    for seed, tprs in enumerate(tprs_by_seed):
        errors = _draw_errors(tprs, cells, difficulty, rng)
        uncertainty = difficulty + 0.2 * rng.normal(size=len(cells))
        attribute = Attribute.from_cells(cells)
        draws = resample([attribute], errors, {"sr": uncertainty}, 200, model=f"{method}{seed}")
        values = {
            DrawKey("accuracy"): 100 * (1 - errors.mean()),
            DrawKey("fairness"): fairness_from_rates(attribute.rates(~errors)),
            DrawKey("aurc", "sr"): aurc(errors, uncertainty),
        }
        runs += [(key.metric, seed, values[key], draws[key].low, draws[key].high) for key in values]
    frame = pd.DataFrame(runs, columns=["metric", "seed", "value", "low_draws", "high_draws"])
    return {str(name): MeanOverSeeds.of(rows) for name, rows in frame.groupby("metric", sort=False)}


def _interval_contains(draws: Draws, true_value: float) -> bool:
    """Say whether the 95% interval of these bootstrap draws contains a value, up to rounding."""
    low, high = draws.interval()
    return low - 1e-9 <= true_value <= high + 1e-9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description="How often the 95% intervals hold the true value, on generated test sets with "
        "known rates."
    )
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    table = pd.DataFrame({name: coverage(case, trials) for name, case in CASES.items()}).T
    print(f"Generated data. Percent of {trials:,} trials:\n{table.round(1).to_string()}")
    percent = false_winner_percent(CASES["2 × 2, as Bios"], trials // 5)
    print(f"Of seven equal models one is called fairer in {percent:.1f}% of {trials // 5} trials.")
    table = pd.DataFrame({n_seeds: seed_trials(n_seeds, trials) for n_seeds in (2, 3, 5)})
    print(f"By the number of seeds:\n{table.round(1).to_string()}")
