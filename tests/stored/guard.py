"""A small study whose numbers are stored under their jobs' keys. `make fingerprints` updates them.

Users' caches are trusted for as long as their keys stay, so numbers must not move under a key.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from safetensors.numpy import load_file
from support import METHODS, SCORES, run_here, skewed_rows, small_study, untidy_rows

from fairsure.data.features import FeatureMatrix
from fairsure.store.files import read_meta

STORED = Path(__file__).with_name("fingerprints.json")
TOLERANCE = {"rtol": 2e-3, "atol": 1e-6}  # processors round differently
DATA_STAGES = {"generate", "download", "prepare"}


def _rows(size, seed):
    """With few features the hidden states are nearly singular, and rounding moves their scores."""
    noise = np.random.default_rng([seed, 1]).normal(size=(size, 20)).round(3)
    return skewed_rows(size, seed).join(pd.DataFrame(noise).add_prefix("x_"))


# Rounding can put a discriminator's unit on either side of ReLU's kink, and training then parts
# ways between processors. The tests against fairlib check the real activation.
@mock.patch.object(torch.Tensor, "relu_", lambda values: torch.nn.functional.gelu(values))
def fingerprints(folder):
    """By job, a number for each column, metric and file of weights."""
    os.environ["FAIRLIB_PYTHON"] = sys.executable
    _rows(40, seed=1).assign(x0=6.0).to_csv(folder / "far.csv", index=False)
    table = {"file": str(folder / "rows.csv"), "features": ["x*"]}
    grid = {"training": {"learning_rate": [1e-3, 1e-5]}, "methods": {"gddiff": [{"strength": 0.1}]}}
    setups = {
        "methods": {
            "data": table,
            "methods": [m for m in METHODS if m != "dfr"],
            "method_options": {"inlp": {"rounds": 2}},
        },
        "scores": {
            "data": table | {"ood": [str(folder / "far.csv")]},
            "scores": SCORES,
            "seeds": [1, 2],
            "target_risk": 0.3,
        },
        "search": {
            "data": table,
            "methods": ["gddiff"],
            "search": True,
            "sweep": True,
            "grid": grid,
        },
        "swept": {
            "data": table,
            "methods": ["dfr"],
            "skews": [0.7],
            "method_options": {"dfr": {"c": 0.1}},
        },
        "fairlib": {"data": table, "engine": "fairlib"},
        "tuned": {
            "data": {"file": table["file"]},
            "model": {"encoder": "made-up:bert", "fine_tune": True},
            "training": {"learning_rate": 1e-3},
        },
        "frozen": {"data": {"file": table["file"]}, "model": {"encoder": "made-up:roberta"}},
    }
    # Those setups have format 1's defaults, as stored studies do. This one has the present ones.
    for setup in setups.values():
        setup["data"] = setup["data"] | {"min_group": 0}
        setup["training"] = setup.get("training", {}) | {"min_skill": 0}
    untidy_rows(1500).to_csv(folder / "untidy.csv", index=False)
    setups["untidy"] = {
        "data": table
        | {"file": str(folder / "untidy.csv"), "by": ["group", "region"], "identities": ["member"]},
        "methods": ["btj", "adv", "inlp", "joint"],
        "method_options": {"inlp": {"rounds": 2}},
        "training": {"min_steps": 40},
        "baseline": True,
        "learners": [],
        "max_miss": 0.4,
    }
    setups["learners"] = {
        "data": setups["untidy"]["data"] | {"ood": [str(folder / "far.csv")]},
        "learners": ["trees", "logistic"],
        "learner_options": {"trees": {"rounds": 20}},
        "methods": ["bteo", "joint"],
        "recommend": False,
    }
    settings = small_study(
        folder,
        _rows(1500, seed=0),
        setups=setups,
        methods=["standard"],
        scores=["sr"],
        training={"max_epochs": 2},
        eval_splits=["imbalanced"],
        infer_groups=False,  # a solver's last digits would move the thresholds
    )
    del settings["data"]
    demo = {"source": "demo", "sample": 0.1}
    studies = [
        run_here(settings),
        run_here({"base": "miniature", "out": str(folder / "paper")}, only=DATA_STAGES),
        run_here(
            {"data": demo, "model": {"encoder": "made-up:bert"}, "out": str(folder / "demo")},
            only=DATA_STAGES,
        ),
    ]
    return {
        job.id: found
        for plan, out in studies
        for job in plan.jobs.values()
        if job.stage
        not in ("collect", "generate", "download")  # the next stage shows their numbers
        # An untrained encoder leaves ties that rounding decides.
        if job.tags.setup != "frozen" or job.stage in ("prepare", "encode")
        # A solver's last digits differ between processors, and can move a row across a bin's edge.
        if job.tags.setup != "generated_learners" or job.stage in ("fit", "apply")
        if (found := _of_folder(out / job.folder))
    }


def _of_folder(folder):
    found = {}
    for path in sorted(folder.rglob("*.safetensors")):
        # A score and the gate hold eigenvectors, which are not unique. Trees are stored as text.
        if path.stem not in ("score", "gate") and (weights := load_file(path)):
            found[path.stem] = _summary(
                np.concatenate([weights[k].ravel() for k in sorted(weights) if k != "own.model"])
            )
    for path in sorted(folder.rglob("*.parquet")):
        if path.is_symlink() or path.stem == "ids":  # Neither holds a result of its own.
            continue
        frame = pd.read_parquet(path)
        if levels := read_meta(path).get("levels"):  # as the network is given them
            frame["features"] = list(FeatureMatrix(np.stack(frame["features"]), levels).dense())
        if "decision" in frame:
            decision = json.loads(frame["decision"].item())
            frame = pd.DataFrame(
                [{k: decision[k] for k in ("debiasing", "seed", "score", "threshold", "gate")}]
            )
        parts = dict(list(frame.groupby("metric")["value"])) if "metric" in frame else frame
        if "low" in frame:
            parts |= {"low": frame["low"], "high": frame["high"]}
        for name in parts:
            found[f"{path.stem} {name}"] = found.get(f"{path.stem} {name}", 0) + _of_column(
                parts[name]
            )
    return {name: float(f"{value:.6g}") for name, value in found.items()}


def _of_column(column):
    if isinstance(column.iloc[0], np.ndarray):
        values = np.concatenate(column.to_list())
        return _summary(np.concatenate(values) if values.dtype == object else values)
    if pd.api.types.is_numeric_dtype(column):
        return _summary(column.to_numpy(float, na_value=0))
    return _summary([sum(str(value).encode()) for value in column])


def _summary(values):
    """Weighted by position, so that the order counts too."""
    values = np.abs(np.nan_to_num(np.asarray(values, float), posinf=0, neginf=0))
    return float(np.mean(values * np.random.default_rng(0).exponential(size=len(values)) ** 2))


def moved(stored, found):
    return [
        f"{job}: {name} was {value}, and is {found[job].get(name)}"
        for job in stored.keys() & found.keys()
        for name, value in stored[job].items()
        if not np.isclose(found[job].get(name, np.nan), value, **TOLERANCE)
    ]


def main():
    with tempfile.TemporaryDirectory() as folder:
        found = fingerprints(Path(folder))
    stored = json.loads(STORED.read_text()) if STORED.exists() else {}
    if changes := moved(stored, found):
        sys.exit("\n".join([*sorted(changes), "Raise the revision of what moved them."]))
    lines = (
        f"{json.dumps(job)}: {json.dumps(found[job] | stored.get(job, {}))}"
        for job in sorted(found)
    )
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
