"""Audits of generated predictions: python -m benchmarks.audits [CASE ...]"""

import argparse
import sys
import tempfile
from pathlib import Path
from unittest.mock import Mock, patch

import numpy as np
import pandas as pd
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate
from sklearn.metrics import accuracy_score

import fairsure
from benchmarks.measuring import command_with_memory, seconds
from fairsure.auditing import checks
from fairsure.auditing.run import read_audit
from fairsure.auditing.settings import AuditSettings
from fairsure.data.hub import fetch_model
from fairsure.data.sheet import Sheet
from fairsure.decision.choose import recommend
from fairsure.decision.goals import Goals
from fairsure.decision.search import SearchSettings
from fairsure.paper.synthetic import FILLER

DRAWS = 100
GOALS = {
    "misses": Goals.of(max_miss={"*": 0.05}),
    "a budget": Goals.of(review_budget=0.1),
    "all four goals": Goals.of(target_risk=0.05, max_miss=0.05, review_budget=0.3, max_gap=0.02),
    "goals that no harmless policy meets": Goals.of(max_miss={"1": 0.01}, review_budget=0.05),
}


def predictions(size: int, seed: int = 0) -> pd.DataFrame:
    """Two classes and four groups. Every seed has the same rows."""
    rows, rng = np.random.default_rng(0), np.random.default_rng([seed, 1])
    label = rows.integers(2, size=size)
    logits = {f"logit_{c}": rng.normal(2 * (label == c)).round(6) for c in (0, 1)}
    return pd.DataFrame({"label": label, "group": rows.choice(list("abcd"), size), **logits})


def _audit(title: str, frame: pd.DataFrame, *options: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(file := Path(folder, "model.csv"), index=False)
        words = "audit", file, "--stand-in", "--out", Path(folder, "out"), *options
        time, megabytes = command_with_memory([sys.executable, "-m", "fairsure", *words])
    print(f"{title}: {time:.1f} s, {megabytes:.0f} MB", flush=True)
    return time


def rows() -> None:
    small, large = (_audit(f"{n:,} rows", predictions(n)) for n in (100_000, 1_000_000))
    _audit("1,000,000 rows with --max-miss 0.05", predictions(1_000_000), "--max-miss", "0.05")
    print(f"Ten times the rows: {large / small:.1f}× the time")


def policy() -> None:
    """Only the search, the certificate and its report, on rows that are scored already."""

    def timed(size: int, goals: Goals) -> float:
        auditor = read_audit(
            AuditSettings([], bootstrap=0, goals=goals), [("model", Sheet.of(predictions(size)))]
        )
        auditor.results()
        scores, calibration = (
            ["sr", "entropy", "energy"],
            len(auditor.candidates[0].rows("calibration")),
        )
        settings = SearchSettings(
            goals, scores, scores[:2], calibration, can_pool_validation_rows=True
        )
        return seconds(lambda: recommend(auditor.candidates, settings))

    for name, goals in GOALS.items():
        small, large = (timed(size, goals) for size in (100_000, 1_000_000))
        print(
            f"1,000,000 rows, {name}: {large:.1f} s, {large / small:.1f}× that of 100,000",
            flush=True,
        )


def reading() -> None:
    """What the checks for ambiguous files add."""
    with tempfile.TemporaryDirectory() as folder:
        predictions(1_000_000).to_csv(file := Path(folder, "model.csv"), index=False)

        def read() -> float:
            return seconds(lambda: read_audit(AuditSettings([file])))

        def unchecked() -> float:
            none = Mock(side_effect=lambda *_: iter(()))
            with patch.multiple(checks, of_columns=none, of_models=none):
                return read()

        ours, bare = np.min([(read(), unchecked()) for _ in range(4)], axis=0)
    print(f"Reading 1,000,000 rows: {ours:.2f} s, {ours / bare:.2f}× the time with no checks")


def hub() -> None:
    """Both sides load the model, and neither makes a report."""
    import transformers

    from fairsure.models.classifier import classify

    rng, folder = np.random.default_rng(0), fetch_model("unitary/toxic-bert", None)
    texts = [" ".join(rng.choice(FILLER, int(size) + 2)) for size in rng.lognormal(3, 0.7, 200)]
    classify(folder, texts[:2], output="toxic")
    ours = seconds(lambda: classify(folder, texts, output="toxic"))
    theirs = seconds(
        lambda: transformers.pipeline("text-classification", str(folder))(
            texts, batch_size=16, top_k=None
        )
    )
    print(f"toxic-bert: ours {ours:.1f} s, the pipeline {theirs:.1f} s, {theirs / ours:.1f}×")


def models() -> None:
    def of(count: int) -> pd.DataFrame:
        return pd.concat(predictions(1000, seed).assign(model=f"m{seed}") for seed in range(count))

    few, many = (_audit(f"{count} models of 1,000 rows", of(count)) for count in (50, 500))
    print(f"Ten times the models: {many / few:.1f}× the time")


def fairlearn() -> None:
    """In memory, with equally many draws. Ours computes all its other results too."""
    frame = predictions(100_000)
    metrics = accuracy_score, true_positive_rate, false_positive_rate, selection_rate
    fairsure.audit(frame.head(1000), bootstrap=DRAWS, stand_in=True).metrics  # noqa: B018  (imports)
    ours = seconds(lambda: fairsure.audit(frame, bootstrap=DRAWS, stand_in=True).metrics)
    theirs = seconds(
        lambda: MetricFrame(
            metrics={metric.__name__: metric for metric in metrics},
            y_true=frame["label"],
            y_pred=(frame["logit_1"] > frame["logit_0"]).astype(int),
            sensitive_features=frame["group"],
            n_boot=DRAWS,
            ci_quantiles=[0.025, 0.975],
            random_state=0,
        )
    )
    print(f"100,000 rows: ours {ours:.1f} s, MetricFrame {theirs:.1f} s, {theirs / ours:.0f}×")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (rows, reading, hub, policy, models, fairlearn)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    names = parser.parse_args().cases or cases
    print("Generated rows.")
    for name in names:
        cases[name]()
