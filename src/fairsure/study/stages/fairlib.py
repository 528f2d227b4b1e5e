"""`train`, done by fairlib itself in its own environment. The weights land in our format."""

import json
import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from fairsure.common.errors import FairsureError
from fairsure.common.paths import PIPELINE
from fairsure.data.groups import attribute_of, attributes_of
from fairsure.data.splits import in_split
from fairsure.metrics.selection import Performance
from fairsure.models.weights import write_weights
from fairsure.records import to_json
from fairsure.study.plan.settings import Train
from fairsure.study.stages.cached import features, prepared_rows
from fairsure.study.stages.facts import Trained
from fairsure.study.stages.fit_results import failed_point, outcome, tuned_options, tuned_recipe
from fairsure.study.stages.task import Task

SCRIPT = PIPELINE / "scripts" / "fairlib_train.py"
NOT_INSTALLED, OUT_OF_MEMORY, MACHINE_FAULT = 3, 4, 5  # the script's exit statuses


def fairlib(task: Task[Train]) -> Trained:
    (split,), rows, values = task.settings.eval_splits, prepared_rows(task), features(task).dense()
    used = {"training": to_json(tuned_recipe(task)), "options": tuned_options(task)}
    train, validation = (in_split(rows, name, split) for name in ("train", "validation"))
    if rows["group"].isna().any():
        raise FairsureError("The fairlib engine needs the group of every row.")
    train_cells = attribute_of(rows[train]).cells.without_absent_groups()
    cells = attribute_of(rows[validation]).cells
    sizes = {"classes": cells.n_classes, "groups": train_cells.n_groups}
    request = used | sizes | {"method": task.settings.method, "seed": task.seed}
    with tempfile.TemporaryDirectory(dir=task.folder) as name:
        work = Path(name)
        (work / "request.json").write_text(json.dumps(request))
        np.savez(work / "train.npz", x=values[train], y=train_cells.labels, g=train_cells.groups)
        np.savez(work / "validation.npz", x=values[validation], y=cells.labels, g=cells.groups)
        # Snakemake has put the conda environment first on the PATH.
        python = os.environ.get("FAIRLIB_PYTHON", "python")
        status = subprocess.run([python, SCRIPT, work]).returncode
        if status == NOT_INSTALLED:
            raise FairsureError(
                f"`{python}` has no fairlib. Add --software-deployment-method conda, or set "
                "FAIRLIB_PYTHON to a Python that has it."
            )
        if status == OUT_OF_MEMORY:
            raise MemoryError("in fairlib")
        if status:
            fault = FairsureError(f"fairlib failed on {task.job.name}; its message is above.")
            if task.tags.point is not None and status > 0 and status != MACHINE_FAULT:
                return failed_point(task, fault)
            raise fault
        weights = dict(np.load(work / "result.npz"))
        facts = json.loads((work / "result.json").read_text())
    logits = weights.pop("validation_logits")
    task.provenance = replace(task.provenance, **facts)
    task.provenance.parameters = sum(array.size for array in weights.values())
    if not np.isfinite(logits).all():
        return outcome(task, {}, {}, diverged=True, used=used)
    write_weights(task.folder / f"{split}.safetensors", weights)
    results = {split: Performance.of(attributes_of(rows[validation]), logits.argmax(axis=1))}
    return outcome(task, {split: facts["epoch"]}, results, diverged=False, used=used)
