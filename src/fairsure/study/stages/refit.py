"""A post-hoc method: a new last layer for Standard's model, from its cached hidden states."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fairsure.data.groups import attribute_of, attributes_of
from fairsure.data.splits import REWEIGHTING
from fairsure.data.splitter import rows_held_out_for_refit
from fairsure.debiasing.base import Method, PostHoc, States
from fairsure.metrics.cells import Attribute
from fairsure.metrics.selection import Performance, balanced_dto
from fairsure.models.layer import Layer
from fairsure.models.weights import write_weights
from fairsure.results.analysis import ModelRun
from fairsure.store.files import read_meta
from fairsure.study.plan.settings import Refit
from fairsure.study.stages.cached import cached_run, chosen_folder, prepared_rows
from fairsure.study.stages.facts import ChosenWeights, Trained
from fairsure.study.stages.fit_results import failed_point, is_points_fault, outcome, tuned_options
from fairsure.study.stages.task import Task


def refit(task: Task[Refit]) -> Trained:
    try:
        return _refit(task)
    except Exception as fault:
        if is_points_fault(task, fault):
            return failed_point(task, fault)
        raise


def _refit(task: Task[Refit]) -> Trained:
    method = Method.named(task.settings.method)(**tuned_options(task))
    assert isinstance(method, PostHoc)
    rows, results, chosen = prepared_rows(task), {}, {}
    for eval_split in task.settings.eval_splits:
        if not (folder := chosen_folder(task.input("predict"), eval_split)):
            continue
        tags = replace(task.tags, eval_split=eval_split)
        base = cached_run(tags, rows, folder, {"hidden", "logits"})
        validation, attributes = base.outputs("validation"), attributes_of(base.rows("validation"))
        trained = _trained_layer(folder)
        layers = _layers(method, base, validation.hidden, trained, np.random.default_rng(task.seed))
        layers = [layer for layer in layers if _is_finite(layer)]
        candidates = [
            Performance.of(attributes, x.logits(validation.hidden).argmax(axis=1)) for x in layers
        ]
        if all(candidate.collapsed for candidate in candidates):
            text = "It found no usable layer, so it equals the model it starts from."
            task.note("unchanged", text, eval_split)
            results[eval_split] = Performance.of(attributes, validation.logits.argmax(axis=1))
            chosen[eval_split] = 0
            continue
        best = int(balanced_dto(candidates, task.settings.min_skill).argmin())
        results[eval_split], chosen[eval_split] = candidates[best], best + 1
        _keep(task, layers[best], eval_split)
        if np.array_equal(layers[best].weight, trained.weight):
            task.note("unchanged", "No new layer beat the one it starts from.", eval_split)
    diverged = task.facts("predict", ChosenWeights).diverged
    return outcome(task, chosen, results, diverged, {"options": tuned_options(task)})


def _keep(task: Task, layer: Layer, eval_split: str) -> None:
    arrays = {"head.output.weight": layer.weight, "head.output.bias": layer.bias}
    narrow = {name: values.astype(np.float32) for name, values in arrays.items()}
    write_weights(task.folder / f"{eval_split}.safetensors", narrow)
    if layer.options:
        task.provenance.picked[eval_split] = layer.options


def _trained_layer(folder: Path) -> Layer:
    meta = read_meta(folder / "validation.parquet")
    return Layer(np.array(meta["output_weights"]), np.array(meta["output_bias"]))


def _layers(
    method: PostHoc,
    base: ModelRun,
    validation_hidden: np.ndarray,
    trained: Layer,
    rng: np.random.Generator,
) -> list[Layer]:
    split = REWEIGHTING if method.holds_out == "validation" else "train"
    rows, hidden = base.rows(split), base.outputs(split).hidden
    if method.holds_out == "train":
        spared = rows_held_out_for_refit(rows)
        rows, hidden = rows[spared], hidden[spared]
    joint = attribute_of(rows)
    if not (joint.has_two_groups or method.ignores_groups()):
        return []
    # The groups that count in training are those to erase, in validation too.
    judging = replace(attribute_of(base.rows("validation")), is_large_group=joint.is_large_group)
    validation = _states(validation_hidden, judging, trained)
    return method.layers(_states(hidden, joint, trained), validation, rng)


def _states(hidden: np.ndarray, joint: Attribute, layer: Layer) -> States:
    counted, labels = joint.in_large_group, joint.cells.labels
    cells = replace(joint.cells[counted], n_groups=len(joint.groups))
    if counted.all():
        return States(hidden, cells, layer=layer)
    return States(hidden[counted], cells, (hidden, labels), layer)


def _is_finite(layer: Layer) -> bool:
    return bool(np.isfinite(layer.weight).all() and np.isfinite(layer.bias).all())
