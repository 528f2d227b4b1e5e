"""This benchmark measures how the time and memory of fairsure's CPU steps grow with the rows.

The rows are generated, in multiples of the size of Bios, a data set of biographies. Each has a
class ("label") and one of two demographic groups. `Outputs` holds a network's logits and hidden
states for some rows. A *score* turns those into each row's uncertainty, and SCORES names the
default ones. A score is first fitted on training and validation outputs, which gives its *state*, a
mapping from names to arrays. OOD stands for out-of-distribution.
"""

import argparse
from collections.abc import Callable

import numpy as np
import pandas as pd

from benchmarks.measuring import peak_memory_mb, reset_peak_memory, time_call
from fairsure.data.groups import attribute_of
from fairsure.debiasing import Method, States
from fairsure.results.measure import Measures, measure, measure_ood
from fairsure.results.scored import apply_scores, scored_frame
from fairsure.study.config.schema import SCORES
from fairsure.uncertainty import Outputs, Score

CLASSES = 9
HIDDEN_UNITS = 300
TRAIN_ROWS = 64_000
VALIDATION_ROWS = 10_000
TEST_ROWS = 25_000
OOD_ROWS = 36_000
CHUNK_ROWS = 8192  # Generating this many rows at a time keeps temporary arrays small.


def generate_rows(n_rows: int, seed: int, dropout_passes: int = 20) -> tuple[pd.DataFrame, Outputs]:
    """Generate rows, and a simulated network's outputs for them, with Monte Carlo dropout logits.

    The hidden states carry both the class and the group, and their covariance has decaying
    eigenvalues. The seed changes the rows, but not the network.
    """
    network_rng = np.random.default_rng(0)
    row_rng = np.random.default_rng(seed)
    decay = np.arange(2, HIDDEN_UNITS + 2, dtype=np.float32)[:, None]
    mixing = network_rng.standard_normal((HIDDEN_UNITS, HIDDEN_UNITS), np.float32) / decay
    centres = 0.15 * network_rng.standard_normal((CLASSES + 2, HIDDEN_UNITS), np.float32)
    centres = 12 * centres @ mixing
    class_centres, group_centres = centres[:CLASSES], centres[CLASSES:]

    labels = row_rng.integers(CLASSES, size=n_rows)
    # Group 1 has 20% of each even class, and 80% of each odd one.
    groups = (row_rng.random(n_rows) < 0.2 + 0.6 * (labels % 2)).astype(int)
    hidden = np.empty((n_rows, HIDDEN_UNITS), np.float32)
    for start in range(0, n_rows, CHUNK_ROWS):
        chunk = slice(start, start + CHUNK_ROWS)
        noise = row_rng.standard_normal(hidden[chunk].shape, np.float32) @ mixing
        signal = 0.25 * (class_centres[labels[chunk]] + group_centres[groups[chunk]])
        hidden[chunk] = np.tanh(signal + noise)
    output_weights = class_centres / 50
    logits = hidden @ output_weights.T
    dropout_shape = (n_rows, dropout_passes, CLASSES)
    mc_logits = logits[:, None] + row_rng.standard_normal(dropout_shape, np.float32) / 5
    rows = pd.DataFrame(
        {
            "id": range(n_rows),
            "label": pd.Categorical(labels),
            "group": pd.Categorical(groups).rename_categories(str),
        }
    )
    outputs = Outputs(
        logits=logits,
        hidden=hidden,
        mc_logits=mc_logits,  # from Monte Carlo dropout, as rows × passes × classes
        output_weights=output_weights,  # the last layer's, as classes × hidden units
        labels=labels,
    )
    return rows, outputs


def prepare_scoring(multiple: int) -> Callable[[], object]:
    """Generate this multiple of Bios's rows, and return a function that scores them."""
    _, train = generate_rows(multiple * TRAIN_ROWS, seed=1, dropout_passes=0)
    _, validation = generate_rows(multiple * VALIDATION_ROWS, seed=VALIDATION_ROWS)
    test_rows, test = generate_rows(multiple * TEST_ROWS, seed=TEST_ROWS)
    _, ood = generate_rows(multiple * OOD_ROWS, seed=OOD_ROWS)

    def score_and_measure() -> None:
        """Fit and apply every default score, and compute every metric, for one model.

        `measure` computes the metrics of accuracy, fairness and uncertainty on the test rows, and
        `measure_ood` how well each score detects OOD rows. `extra_metrics` adds optional ones, such
        as calibration error, the equalised-odds gap and, for OOD rows, the false-positive rate at
        95% recall. `apply_scores` returns each score's values for the rows, under its column's
        name.
        """
        scorers = {name: Score.named(name)() for name in SCORES}
        fitted_states = {name: scorer.fit(train, validation) for name, scorer in scorers.items()}
        apply_scores(scorers, fitted_states, validation)
        # This frame has the test rows with their predictions, and a column for each score.
        scored_test = scored_frame(test_rows, test)
        scored_test = scored_test.assign(**apply_scores(scorers, fitted_states, test))
        # There are 1,000 bootstrap draws. A coverage of 0.8 repeats the metrics by class and group
        # on the most certain 80% of rows.
        measure(scored_test, Measures(extra_metrics=True, bootstrap=1000, coverages=(0.8,)))
        scored_ood = pd.DataFrame(apply_scores(scorers, fitted_states, ood))
        # The column "ood_set" names the data set that each OOD row is from.
        measure_ood(scored_test, scored_ood.assign(ood_set="x"), extra_metrics=True)

    return score_and_measure


def _generate_states(n_rows: int, seed: int) -> States:
    """Generate `States`: hidden states, with integer codes for each row's class and group."""
    rows, outputs = generate_rows(n_rows, seed, dropout_passes=0)
    # This reads those codes from the frame. It would leave out any group that has too few rows to
    # be compared, but both groups here are large.
    class_and_group_codes = attribute_of(rows).large_group_cells()
    return States(outputs.hidden, class_and_group_codes)


def prepare_inlp(multiple: int) -> Callable[[], object]:
    """Generate this multiple of Bios's rows, and return the function that runs INLP on them.

    Each round of iterative nullspace projection (INLP) fits a linear classifier of the group, and
    projects its direction out of the hidden states. It is a debiasing `Method`, whose `layers`
    returns a candidate last layer of the network for each projection.
    """
    train = _generate_states(multiple * TRAIN_ROWS, seed=TRAIN_ROWS)
    validation = _generate_states(multiple * VALIDATION_ROWS, seed=VALIDATION_ROWS)
    # With `by_class`, each class has its own classifier of the group. Then some classifier always
    # has a direction left to remove, so it runs its default maximum of 190 rounds. `reweight` gives
    # the groups equal weight in each classifier.
    inlp = Method.named("inlp")(by_class=True, reweight=True)
    rng = np.random.default_rng(0)
    return lambda: print(f"{len(inlp.layers(train, validation, rng))} projections")


CASES = {"scores": prepare_scoring, "inlp": prepare_inlp}


def main() -> None:
    """Print each case's time and peak memory at each size, and their ratios to the first size.

    A *case* is one of the steps in CASES, and `--times` gives the sizes as multiples of Bios.
    """
    parser = argparse.ArgumentParser(
        description="The CPU stages at the size of Bios and beyond: "
        "python -m benchmarks.scale [CASE ...]"
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10])
    arguments = parser.parse_args()
    for name in arguments.cases or CASES:
        seconds, peak_mb = [], []  # by size
        for multiple in arguments.times:
            run_case = CASES[name](multiple)
            reset_peak_memory()
            seconds.append(time_call(run_case))
            peak_mb.append(peak_memory_mb())
            del run_case  # This frees its rows before the next size's are generated.
            print(
                f"{name} ×{multiple}, generated rows: "
                f"{seconds[-1]:.1f} s ({seconds[-1] / seconds[0]:.1f}×), "
                f"{peak_mb[-1]:.0f} MB ({peak_mb[-1] / peak_mb[0]:.1f}×)",
                flush=True,
            )


if __name__ == "__main__":
    main()
