"""A post-hoc method: a new last layer for Standard's model, from its cached hidden states."""

import numpy as np

from fairsure.data.splits import cells_of, in_split
from fairsure.debiasing.base import Layer, Method, PostHoc, States
from fairsure.errors import FairsureError
from fairsure.metrics.selection import Candidate, balanced_dto
from fairsure.models.weights import write_weights
from fairsure.stages.cached import chosen_folder, prepared_rows, split_outputs
from fairsure.stages.task import Task
from fairsure.stages.variants import failed_point, outcome
from fairsure.storage import Json


def run(task: Task) -> Json:
    try:
        return _refit(task)
    except (FairsureError, OSError):
        raise
    except Exception as fault:
        if "point" not in task.job.tags:
            raise
        return failed_point(task, fault)


def _refit(task: Task) -> Json:
    method = Method.named(task.job.tags["debiasing"])(**task.tuned("options"))
    assert isinstance(method, PostHoc)
    rows, results, chosen = prepared_rows(task), {}, {}
    for eval_split in task.settings["eval_splits"]:
        if not (folder := chosen_folder(task.input("predict"), eval_split)):
            continue
        train, validation = (
            split_outputs(folder, rows, split, eval_split, {"hidden", "logits"}, labelled=False)
            for split in ("train", "validation")
        )
        train_cells, cells = (
            cells_of(rows[in_split(rows, s, eval_split)]) for s in ("train", "validation")
        )
        rng = np.random.default_rng(task.job.tags["seed"])
        layers = method.layers(
            States(train.hidden, train_cells), States(validation.hidden, cells), rng
        )
        layers = [layer for layer in layers if _is_finite(layer)]
        candidates = [
            Candidate.of(cells, x.logits(validation.hidden).argmax(axis=1)) for x in layers
        ]
        if all(candidate.collapsed for candidate in candidates):
            task.note(
                "unchanged",
                "It found no usable layer, so it equals the model it starts from.",
                eval_split,
            )
            results[eval_split] = Candidate.of(cells, validation.logits.argmax(axis=1))
            chosen[eval_split] = 0
            continue
        best = int(balanced_dto(candidates).argmin())
        results[eval_split], chosen[eval_split] = candidates[best], best + 1
        layer = {f"head.output.{k}": v.astype(np.float32) for k, v in vars(layers[best]).items()}
        write_weights(task.folder / f"{eval_split}.safetensors", layer)
    facts = outcome(task, results, task.record("predict")["diverged"])
    return facts | {"variants": chosen, "used": {"options": task.tuned("options")}}


def _is_finite(layer: Layer) -> bool:
    return bool(np.isfinite(layer.weight).all() and np.isfinite(layer.bias).all())
