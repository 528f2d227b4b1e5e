"""This module is the stage of the pipeline that trains a network with the library fairlib.

fairlib is a third-party library of debiasing methods. It takes the place of fairsure's own trainer,
and saves the weights in the same form. fairlib needs its own Python environment, so a script runs
it in a subprocess, and they exchange files.

A stage is given a `Task`: one job's settings, the folders of the earlier jobs that it reads, and a
folder to write to. In `Task[X]`, X is the dataclass of the job's settings. What it puts in
`task.provenance` is kept as a record of how the job ran. Each job here has one *evaluation split*,
the version of the validation rows that chooses its best epoch: "imbalanced" is the rows as given,
and "balanced" a subsample with equal-sized groups in each class.

`Trained` is what the stage returns: the best epoch, its `Performance` (accuracy and fairness) on
the validation rows, whether the outputs *diverged* to NaN, and as `used` the settings, for people
to read. A *tuned* setting is the job's own, unless a grid search chose another value. A *group* is
a demographic group. `Json` is a dictionary of JSON values.
"""

import json
import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.common.paths import PIPELINE
from fairsure.data.groups import attribute_of, attributes_of
from fairsure.data.splits import in_split
from fairsure.metrics.selection import Performance
from fairsure.models.weights import write_weights
from fairsure.records import to_json
from fairsure.store.files import Json
from fairsure.study.plan.settings import Train
from fairsure.study.stages.cached import read_features, read_prepared_rows
from fairsure.study.stages.facts import Trained
from fairsure.study.stages.fit_results import (
    report_failed_grid_point,
    report_training,
    tuned_method_options,
    tuned_training_settings,
)
from fairsure.study.stages.task import Task

SCRIPT = PIPELINE / "scripts" / "fairlib_train.py"  # PIPELINE is the folder with the Snakefile
# These are the script's exit statuses.
STATUS_NOT_INSTALLED = 3
STATUS_OUT_OF_MEMORY = 4
STATUS_MACHINE_FAULT = 5  # such as a full disk


def fairlib(task: Task[Train]) -> Trained:
    """Train one debiasing method with one seed in fairlib, and save the best epoch's weights.

    If the job tries a point of a grid search, and that point's settings make fairlib fail, the
    failure is returned as its result, so that the search can go on.
    """
    (eval_split,) = task.settings.eval_splits
    rows = read_prepared_rows(task)  # each row's id, split, label and groups
    features = read_features(task).dense()  # with any categories one-hot encoded
    settings_used = {
        "training": to_json(tuned_training_settings(task)),
        "options": tuned_method_options(task),
    }
    if rows["group"].isna().any():
        raise FairsureError(
            "The fairlib engine needs the group of every row. Fill in the missing groups, or set "
            "`engine: fairsure`."
        )
    with tempfile.TemporaryDirectory(dir=task.output_folder) as folder_name:
        exchange_folder = Path(folder_name)
        _write_request(task, exchange_folder, rows, features, settings_used)
        status = _run_script(exchange_folder)
        if status:
            error = FairsureError(f"fairlib failed on {task.job.name}; its message is above.")
            is_grid_point = task.tags.point is not None
            # A negative status means that a signal killed the script.
            if is_grid_point and status > 0 and status != STATUS_MACHINE_FAULT:
                return report_failed_grid_point(task, error)
            raise error
        weights = dict(np.load(exchange_folder / "result.npz"))
        # This has the best "epoch", the number of "epochs", and fairlib's version.
        run_details = json.loads((exchange_folder / "result.json").read_text())
    validation_logits = weights.pop("validation_logits")
    task.provenance = replace(task.provenance, **run_details)
    task.provenance.parameters = sum(array.size for array in weights.values())
    if not np.isfinite(validation_logits).all():
        return report_training(task, variants={}, validation={}, diverged=True, used=settings_used)
    write_weights(task.output_folder / f"{eval_split}.safetensors", weights)
    # Fairness is measured by each attribute, which is one way to group the rows, such as by sex.
    attributes = attributes_of(rows[in_split(rows, "validation", eval_split)])
    return report_training(
        task,
        variants={eval_split: run_details["epoch"]},  # the epoch of each saved set of weights
        validation={eval_split: Performance.of(attributes, validation_logits.argmax(axis=1))},
        diverged=False,
        used=settings_used,
    )


def _write_request(
    task: Task[Train], folder: Path, rows: pd.DataFrame, features: np.ndarray, settings_used: Json
) -> None:
    """Write the script's settings, and each split's features x, labels y and groups g."""
    (eval_split,) = task.settings.eval_splits
    # `in_split` masks the rows that are in both this split and the evaluation split.
    is_train = in_split(rows, "train", eval_split)
    is_validation = in_split(rows, "validation", eval_split)
    # `attribute_of` gives the rows' grouping, whose `cells` hold their integer codes of class and
    # group. In training, the groups are renumbered to leave out those that have no rows.
    train = attribute_of(rows[is_train]).cells.without_absent_groups()
    validation = attribute_of(rows[is_validation]).cells
    request = settings_used | {
        "classes": validation.n_classes,
        "groups": train.n_groups,
        "method": task.settings.method,
        "seed": task.seed,
    }
    (folder / "request.json").write_text(json.dumps(request))
    np.savez(folder / "train.npz", x=features[is_train], y=train.labels, g=train.groups)
    np.savez(
        folder / "validation.npz",
        x=features[is_validation],
        y=validation.labels,
        g=validation.groups,
    )


def _run_script(folder: Path) -> int:
    """Run the training script on the files in this folder, and return its exit status.

    Raise an error at once if fairlib is not installed, or if it runs out of memory.
    """
    # Snakemake, which starts the job, has put fairlib's conda environment first on the PATH. The
    # user can name another interpreter in FAIRLIB_PYTHON.
    python = os.environ.get("FAIRLIB_PYTHON", "python")
    status = subprocess.run([python, SCRIPT, folder]).returncode
    if status == STATUS_NOT_INSTALLED:
        raise FairsureError(
            f"`{python}` has no fairlib. Add --software-deployment-method conda, or set "
            "FAIRLIB_PYTHON to a Python that has it."
        )
    if status == STATUS_OUT_OF_MEMORY:
        raise MemoryError("in fairlib")
    return status
