"""`train`, done by fairlib itself in its own environment. The weights land in our format."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from fairsure.data.splits import cells_of, in_split
from fairsure.errors import FairsureError
from fairsure.metrics.selection import Candidate
from fairsure.models.weights import write_weights
from fairsure.stages.cached import features, prepared_rows
from fairsure.stages.task import Task
from fairsure.stages.variants import failed_point, outcome
from fairsure.storage import Json

NOT_INSTALLED = 3  # the script's exit status


def run(task: Task) -> Json:
    (split,), rows, values = task.settings["eval_splits"], prepared_rows(task), features(task)
    used = {"training": task.tuned("training"), "options": task.tuned("options")}
    train, validation = (in_split(rows, name, split) for name in ("train", "validation"))
    train_cells, cells = cells_of(rows[train]).without_absent_groups(), cells_of(rows[validation])
    request = (
        used
        | task.job.tags
        | {
            "method": task.settings["method"],
            "classes": cells.n_classes,
            "groups": train_cells.n_groups,
        }
    )
    with tempfile.TemporaryDirectory(dir=task.folder) as name:
        work = Path(name)
        (work / "request.json").write_text(json.dumps(request))
        np.savez(work / "train.npz", x=values[train], y=train_cells.labels, g=train_cells.groups)
        np.savez(work / "validation.npz", x=values[validation], y=cells.labels, g=cells.groups)
        # Snakemake has put the conda environment first on the PATH.
        python = os.environ.get("FAIRLIB_PYTHON", "python")
        status = subprocess.run([python, task.job.code[-1], work]).returncode
        if status == NOT_INSTALLED:
            raise FairsureError(
                f"`{python}` has no fairlib. Add --software-deployment-method conda, or set "
                "FAIRLIB_PYTHON to a Python that has it."
            )
        if status:
            fault = FairsureError(f"fairlib failed on {task.job.name}; its message is above.")
            if "point" in task.job.tags and status > 0:
                return failed_point(task, fault)
            raise fault
        weights = dict(np.load(work / "result.npz"))
        facts = json.loads((work / "result.json").read_text())
    logits = weights.pop("validation_logits")
    task.provenance |= facts | {"parameters": sum(array.size for array in weights.values())}
    if not np.isfinite(logits).all():
        return outcome(task, {}, diverged=True) | {"variants": {}, "used": used}
    write_weights(task.folder / f"{split}.safetensors", weights)
    results = {split: Candidate.of(cells, logits.argmax(axis=1))}
    return outcome(task, results, diverged=False) | {
        "variants": {split: facts["epoch"]},
        "used": used,
    }
