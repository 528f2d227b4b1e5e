"""The CPU stages at the size of Bios and beyond: python -m benchmarks.scale [CASE ...]"""

import argparse
from collections.abc import Callable

import numpy as np
import pandas as pd

from benchmarks.measuring import reset_peak, resident_mb, seconds
from fairsure.data.groups import attribute_of
from fairsure.debiasing import Method, States
from fairsure.results.measure import Measures, measure, measure_ood
from fairsure.results.scored import apply_scores, scored_frame
from fairsure.study.config.schema import SCORES
from fairsure.uncertainty import Outputs, Score

CLASSES, UNITS = 9, 300
TRAIN, VALIDATION, TEST, OOD = 64_000, 10_000, 25_000, 36_000


def generated(size: int, seed: int, passes: int = 20) -> tuple[pd.DataFrame, Outputs]:
    """Hidden states with a decaying spectrum, in which the class and the group show."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng(seed)
    mixing = (
        fixed.standard_normal((UNITS, UNITS), np.float32)
        / np.arange(2, UNITS + 2, dtype=np.float32)[:, None]
    )
    centres = 0.15 * fixed.standard_normal((CLASSES + 2, UNITS), np.float32)
    centres = 12 * centres @ mixing
    labels = rng.integers(CLASSES, size=size)
    groups = (rng.random(size) < 0.2 + 0.6 * (labels % 2)).astype(int)
    hidden = np.empty((size, UNITS), np.float32)
    for start in range(0, size, 8192):
        rows = slice(start, start + 8192)
        noise = rng.standard_normal(hidden[rows].shape, np.float32) @ mixing
        hidden[rows] = np.tanh(
            0.25 * (centres[labels[rows]] + centres[CLASSES + groups[rows]]) + noise
        )
    weights = centres[:CLASSES] / 50
    logits = hidden @ weights.T
    sampled = logits[:, None] + rng.standard_normal((size, passes, CLASSES), np.float32) / 5
    rows = pd.DataFrame(
        {
            "id": range(size),
            "label": pd.Categorical(labels),
            "group": pd.Categorical(groups).rename_categories(str),
        }
    )
    return rows, Outputs(logits, hidden, sampled, output_weights=weights, labels=labels)


def scores(times: int) -> Callable[[], object]:
    """The paper's eight scores and every metric, with the bootstrap, for one run and split."""
    train = generated(times * TRAIN, 1, passes=0)[1]
    (_, validation), (rows, test), (_, ood) = (
        generated(times * n, n) for n in (VALIDATION, TEST, OOD)
    )

    def run() -> None:
        scorers = {name: Score.named(name)() for name in SCORES}
        states = {name: scorer.fit(train, validation) for name, scorer in scorers.items()}
        apply_scores(scorers, states, validation)
        scored = scored_frame(rows, test).assign(**apply_scores(scorers, states, test))
        measure(scored, Measures(extra_metrics=True, bootstrap=1000, coverages=(0.8,)))
        measure_ood(
            scored, pd.DataFrame(apply_scores(scorers, states, ood)).assign(ood_set="x"), True
        )

    return run


def inlp(times: int) -> Callable[[], object]:
    parts = (generated(times * n, n, passes=0) for n in (TRAIN, VALIDATION))
    train, validation = (
        States(outputs.hidden, attribute_of(rows).large_group_cells()) for rows, outputs in parts
    )
    # By class, some discriminator always has something to remove, so all 190 rounds are run.
    method, rng = Method.named("inlp")(by_class=True, reweight=True), np.random.default_rng(0)
    return lambda: print(f"{len(method.layers(train, validation, rng))} projections")


def main() -> None:
    cases = {case.__name__: case for case in (scores, inlp)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10])
    arguments = parser.parse_args()
    for name in arguments.cases or cases:
        found = []
        for times in arguments.times:
            run = cases[name](times)
            reset_peak()
            found.append(np.array([seconds(run), resident_mb("VmHWM")]))
            del run
            (time, memory), (slower, larger) = found[-1], found[-1] / found[0]
            print(
                f"{name} ×{times}, generated rows: {time:.1f} s ({slower:.1f}×), "
                f"{memory:.0f} MB ({larger:.1f}×)",
                flush=True,
            )


main()
