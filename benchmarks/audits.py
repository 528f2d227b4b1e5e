"""This benchmark times *audits*, fairsure's analyses of an existing model's predictions.

The predictions are generated, and the option `stand_in` makes the audit's report say so. An audit
measures fairness between demographic groups, and searches for a *policy*: a rule that sends
uncertain rows to a person for *review*. A *miss* is a wrong decision with no review. The policy
must meet the user's *goals*, which are limits on such rates, and held-out *calibration* rows
*certify* that by a statistical test. An *uncertainty score*, such as entropy, says how unsure the
model is of each row.

`time_call` returns the seconds that a function takes, and `measure_command` a command's seconds and
peak memory. `read_audit` reads and checks the predictions that its `AuditSettings` name, or that it
is given as tables, and returns an *auditor*, the object that computes the results.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from itertools import product
from pathlib import Path
from timeit import timeit
from unittest.mock import Mock, patch

import numpy as np
import pandas as pd
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate
from lightgbm import LGBMClassifier
from sklearn.metrics import accuracy_score

import fairsure
from benchmarks.measuring import measure_command, time_call
from fairsure.auditing import checks
from fairsure.auditing.run import read_audit
from fairsure.auditing.settings import AuditSettings
from fairsure.data.hub import fetch_model
from fairsure.data.sheet import Sheet
from fairsure.decision import load_model
from fairsure.decision.choose import recommend
from fairsure.decision.goals import Goals
from fairsure.decision.search import SearchSettings
from fairsure.paper.synthetic import FILLER as MEANINGLESS_WORDS

BOOTSTRAP_DRAWS = 100
# The goals limit the missed fraction of a class in each group ("*" is every class), the reviewed
# fraction, the error rate of automatic decisions, and the groups' difference in missed fractions.
GOALS = {
    "misses": Goals.of(max_miss={"*": 0.05}),
    "a budget": Goals.of(review_budget=0.1),
    "all four goals": Goals.of(target_risk=0.05, max_miss=0.05, review_budget=0.3, max_gap=0.02),
    "misses and a budget that they do not fit": Goals.of(max_miss={"1": 0.01}, review_budget=0.05),
}


def generate_predictions(n_rows: int, seed: int = 0) -> pd.DataFrame:
    """Generate a table of rows with a "label", a "group" and a model's logit for each class.

    There are two classes and four demographic groups. The seed changes only the logits.
    """
    row_rng = np.random.default_rng(0)
    logit_rng = np.random.default_rng([seed, 1])
    labels = row_rng.integers(2, size=n_rows)
    groups = row_rng.choice(list("abcd"), n_rows)
    logits = {f"logit_{code}": logit_rng.normal(2 * (labels == code)).round(6) for code in (0, 1)}
    return pd.DataFrame({"label": labels, "group": groups, **logits})


def _time_audit_command(title: str, predictions: pd.DataFrame, *options: str) -> float:
    """Run `fairsure audit` on a CSV file, print its time and memory, and return its seconds."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.csv")
        predictions.to_csv(file, index=False)
        arguments = ["audit", file, "--stand-in", "--out", Path(folder, "out"), *options]
        cost = measure_command([sys.executable, "-m", "fairsure", *arguments])
    print(f"{title}: {cost.seconds:.1f} s, {cost.peak_mb:.0f} MB", flush=True)
    return cost.seconds


def _versions_to_time() -> dict[str, Path]:
    """Return this clone's source, and that of the clone which the variable BEFORE names, if any."""
    sources = {"now": Path(fairsure.__file__).parents[1]}
    if os.environ.get("BEFORE"):
        sources["before"] = Path(os.environ["BEFORE"], "src").resolve()
    return sources


def time_small_audit() -> None:
    """Print the time of the whole command on 1,000 rows, as the best of seven alternating runs."""
    sources = _versions_to_time()
    seconds = dict.fromkeys(sources, np.inf)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.csv")
        generate_predictions(1000).to_csv(file, index=False)
        for attempt, (version, source) in product(range(7), sources.items()):
            launcher = ["env", f"PYTHONPATH={source}", sys.executable, "-m", "fairsure"]
            out = Path(folder, f"{version} {attempt}")
            start = time.perf_counter()
            command = [*launcher, "audit", file, "--stand-in", "--out", out]
            subprocess.run(command, check=True, capture_output=True)
            seconds[version] = min(seconds[version], time.perf_counter() - start)
    line = f"1,000 rows: {seconds['now']:.2f} s"
    if "before" in sources:
        line += f", {seconds['now'] / seconds['before']:.2f}× that of BEFORE"
    print(line, flush=True)


def time_one_row() -> None:
    """Time one row through a deployed study of trees, and through a bare `LGBMClassifier`.

    The table has eight columns of numbers and six of categories. Both get a pandas frame.
    """
    rng = np.random.default_rng(0)
    numbers = pd.DataFrame(rng.normal(size=(10_000, 8))).add_prefix("x")
    categories = pd.DataFrame(rng.choice(list("abcdefgh"), (len(numbers), 6))).add_prefix("x_")
    features = numbers.join(categories)
    signal = 2 * np.sign(np.sin(6 * numbers["x0"])) + numbers["x1"] + (categories["x_0"] < "e")
    labels = (signal + rng.normal(size=len(signal)) > 0).astype(int)
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder, "rows.csv"), Path(folder, "out")
        features.assign(label=labels, group=rng.choice(["a", "b"], len(labels))).to_csv(file)
        options = ["--features", "x*", "--methods", "standard", "--seeds", "1", "--stand-in"]
        options += ["--max-miss", "0.1", "--out", out]
        measure_command([sys.executable, "-m", "fairsure", "run", file, *options])
        deployed = load_model(out)
    assert deployed.decision.debiasing == "trees"
    typed = features.astype(dict.fromkeys(categories, "category"))
    bare = LGBMClassifier(n_jobs=1, verbose=-1).fit(typed, labels)
    calls = partial(deployed.predict, features[:1]), partial(bare.predict_proba, typed[:1])
    with warnings.catch_warnings(action="ignore"):  # One says that the data is generated.
        timings = [[timeit(call, number=20) / 20 for call in calls] for _ in range(20)]
    ours, theirs = 1000 * np.min(timings, axis=0)
    print(f"One row: ours {ours:.1f} ms, LGBMClassifier {theirs:.1f} ms, {ours / theirs:.2f}×")


def time_many_rows() -> None:
    """Print how an audit's time grows with its rows, and its time with a limit on misses."""
    small_seconds = _time_audit_command("100,000 rows", generate_predictions(100_000))
    large_seconds = _time_audit_command("1,000,000 rows", generate_predictions(1_000_000))
    _time_audit_command(
        "1,000,000 rows with --max-miss 0.05", generate_predictions(1_000_000), "--max-miss", "0.05"
    )
    print(f"Ten times the rows: {large_seconds / small_seconds:.1f}× the time")


def _time_one_search(rows: pd.DataFrame, goals: Goals) -> float:
    """Return the seconds to choose, certify and evaluate a policy, given the uncertainty scores."""
    table = Sheet.of(rows)  # A sheet is a table as fairsure reads it.
    # The table is passed with its model's name. `bootstrap=0` skips the confidence intervals.
    auditor = read_audit(AuditSettings(files=[], bootstrap=0, goals=goals), [("model", table)])
    auditor.results()  # This fills `candidates`, the models to choose from, with their scores.
    # These say what `recommend`, the search for a policy, may try.
    settings = SearchSettings(
        goals=goals,
        # "sr" is softmax response, 1 − the top probability. "energy" is −logsumexp of the logits.
        scores=["sr", "entropy", "energy"],
        # The search may shift the logits to favour a class, and then computes these scores anew.
        of_logits=["sr", "entropy"],
        calibration_rows=len(auditor.candidates[0].rows("calibration")),  # that split's size
        # The validation rows, which normally choose the policy, may help to certify it if there was
        # nothing to choose, since they are from the same random sample.
        can_pool_validation_rows=True,
    )
    return time_call(lambda: recommend(auditor.candidates, settings))


def time_policy_search() -> None:
    """Print, for each set of goals, how the time to find a policy grows with the rows."""
    for name, goals in GOALS.items():
        small_seconds = _time_one_search(generate_predictions(100_000), goals)
        large_seconds = _time_one_search(generate_predictions(1_000_000), goals)
        ratio = large_seconds / small_seconds
        print(
            f"1,000,000 rows, {name}: {large_seconds:.1f} s, {ratio:.1f}× that of 100,000",
            flush=True,
        )


def time_many_groups() -> None:
    """Print how the time to certify a limit on the gap between groups grows with the groups."""
    for n_groups in (100, 500):
        rows = generate_predictions(400_000)
        names = [f"group {number}" for number in range(n_groups)]
        rows["group"] = np.random.default_rng(1).choice(names, len(rows))
        seconds = _time_one_search(rows, Goals.of(max_gap=0.2))
        print(f"--max-gap for {n_groups} groups in 400,000 rows: {seconds:.1f} s", flush=True)


def time_monitor_and_certify() -> None:
    """Print how the commands `monitor` and `certify` grow with the rows, as the best of three runs.

    If the environment variable BEFORE names a clone of fairsure, its code is timed too.
    """
    sources = _versions_to_time()
    seconds = {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        sizes = (20_000, 100_000, 1_000_000)
        for seed, size in enumerate(sizes):
            generate_predictions(size, seed).to_csv(folder / f"{size}.csv", index=False)
        for version, source in sources.items():
            launcher = ["env", f"PYTHONPATH={source}", sys.executable, "-m", "fairsure"]
            policy = folder / version
            first = [folder / f"{sizes[0]}.csv", "--stand-in", "--max-miss", "0.05"]
            measure_command([*launcher, "audit", *first, "--out", policy])
            for name, size in product(("monitor", "certify"), sizes[1:]):
                out = ["--out", folder / f"{version} anew"] if name == "certify" else []
                command = [*launcher, name, policy, folder / f"{size}.csv", *out]
                seconds[version, name, size] = min(
                    measure_command(command).seconds for _ in range(3)
                )
    for name in ("monitor", "certify"):
        large = seconds["now", name, 1_000_000]
        growth = large / seconds["now", name, 100_000]
        line = f"{name}, 1,000,000 rows: {large:.1f} s, {growth:.1f}× that of 100,000"
        if "before" in sources:
            line += f", {large / seconds['before', name, 1_000_000]:.2f}× that of BEFORE"
        print(line, flush=True)


def _time_reading(file: Path) -> float:
    """Return the seconds that an audit takes to read and check a file of predictions."""
    return time_call(lambda: read_audit(AuditSettings([file])))


def time_input_checks() -> None:
    """Print how much the checks that refuse an ambiguous file slow down its reading.

    They catch, for example, probabilities given as logits. Each time is the best of four.
    """
    checked_times, unchecked_times = [], []
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.csv")
        generate_predictions(1_000_000).to_csv(file, index=False)
        for _ in range(4):
            checked_times.append(_time_reading(file))
            # The two patched functions look for misread columns, and for rows that are assigned to
            # the wrong model or have their classes swapped. They yield a message for each problem.
            find_no_problems = Mock(side_effect=lambda *_: iter(()))
            with patch.multiple(checks, of_columns=find_no_problems, of_models=find_no_problems):
                unchecked_times.append(_time_reading(file))
    seconds = min(checked_times)
    ratio = seconds / min(unchecked_times)
    print(f"Reading 1,000,000 rows: {seconds:.2f} s, {ratio:.2f}× the time with no checks")


def compare_with_transformers() -> None:
    """Time a Hugging Face classifier on 200 texts, in fairsure and in transformers' pipeline.

    Both times include loading the model, and neither includes an audit of the outputs. The texts
    are random filler words. The model is multi-label, and `classify`, which runs it in fairsure,
    keeps only its output "toxic".
    """
    import transformers

    from fairsure.models.classifier import classify

    rng = np.random.default_rng(0)
    model_folder = fetch_model("unitary/toxic-bert", None)  # from the Hub, at no pinned revision
    lengths = rng.lognormal(3, 0.7, 200)
    texts = [" ".join(rng.choice(MEANINGLESS_WORDS, int(length) + 2)) for length in lengths]
    classify(model_folder, texts[:2], output="toxic")  # The first call is a warm-up.
    fairsure_seconds = time_call(lambda: classify(model_folder, texts, output="toxic"))
    pipeline_seconds = time_call(
        lambda: transformers.pipeline("text-classification", str(model_folder))(
            texts, batch_size=16, top_k=None
        )
    )
    print(
        f"toxic-bert: ours {fairsure_seconds:.1f} s, the pipeline {pipeline_seconds:.1f} s, "
        f"{pipeline_seconds / fairsure_seconds:.1f}×"
    )


def _generate_many_models(n_models: int) -> pd.DataFrame:
    """Stack several models' predictions for the same 1,000 rows, with a column "model"."""
    return pd.concat(
        generate_predictions(1000, seed).assign(model=f"m{seed}") for seed in range(n_models)
    )


def time_many_models() -> None:
    """Print how an audit's time grows with the number of models in its file."""
    few_seconds = _time_audit_command("50 models of 1,000 rows", _generate_many_models(50))
    many_seconds = _time_audit_command("500 models of 1,000 rows", _generate_many_models(500))
    print(f"Ten times the models: {many_seconds / few_seconds:.1f}× the time")


def compare_with_fairlearn() -> None:
    """Time `fairsure.audit` against fairlearn's `MetricFrame`, with equally many bootstrap draws.

    Both work in memory. fairlearn computes four metrics by group, and fairsure all of its results.
    """
    predictions = generate_predictions(100_000)
    metrics = accuracy_score, true_positive_rate, false_positive_rate, selection_rate

    def audit(rows: pd.DataFrame) -> pd.DataFrame:
        """Audit these predictions, and return the table of metrics."""
        return fairsure.audit(rows, bootstrap=BOOTSTRAP_DRAWS, stand_in=True).metrics

    audit(predictions.head(1000))  # This keeps the time of the imports out of the measurement.
    fairsure_seconds = time_call(lambda: audit(predictions))
    fairlearn_seconds = time_call(
        lambda: MetricFrame(
            metrics={metric.__name__: metric for metric in metrics},
            y_true=predictions["label"],
            y_pred=(predictions["logit_1"] > predictions["logit_0"]).astype(int),
            sensitive_features=predictions["group"],
            n_boot=BOOTSTRAP_DRAWS,
            ci_quantiles=[0.025, 0.975],
            random_state=0,
        )
    )
    print(
        f"100,000 rows: ours {fairsure_seconds:.1f} s, MetricFrame {fairlearn_seconds:.1f} s, "
        f"{fairlearn_seconds / fairsure_seconds:.0f}×"
    )


CASES = {
    "small": time_small_audit,
    "row": time_one_row,
    "rows": time_many_rows,
    "reading": time_input_checks,
    "hub": compare_with_transformers,
    "policy": time_policy_search,
    "groups": time_many_groups,
    "production": time_monitor_and_certify,
    "models": time_many_models,
    "fairlearn": compare_with_fairlearn,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description="Audits of generated predictions: python -m benchmarks.audits [CASE ...]"
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    case_names = parser.parse_args().cases or CASES
    print("Generated rows.")
    for case_name in case_names:
        CASES[case_name]()
