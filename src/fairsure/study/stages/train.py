"""One method and seed: the weights that each evaluation split chose."""

from dataclasses import replace

import torch

from fairsure.data.groups import attribute_of, attributes_of
from fairsure.data.splitter import rows_held_out_for_refit
from fairsure.debiasing.base import Method
from fairsure.models.head import Head
from fairsure.models.inputs import Features
from fairsure.models.network import Network, to_arrays, to_tensors
from fairsure.models.weights import read_weights, write_weights
from fairsure.records import to_json
from fairsure.store.files import digest
from fairsure.study.plan.settings import Train
from fairsure.study.stages.cached import prepared_rows
from fairsure.study.stages.facts import Trained
from fairsure.study.stages.fit_results import (
    failed_point,
    is_points_fault,
    method_for,
    outcome,
    tuned_options,
    tuned_recipe,
    variants,
    winners,
)
from fairsure.study.stages.networks import hardware_of, load_inputs
from fairsure.study.stages.task import Task
from fairsure.training.checkpoint import Checkpoint
from fairsure.training.dial import choose_dial
from fairsure.training.loop import Trainer, TrainingData


def train(task: Task[Train]) -> Trained:
    job = task.job
    used = {"training": to_json(tuned_recipe(task)), "options": tuned_options(task)}
    path = task.root / "cache" / "checkpoints" / job.id / "state.pt"
    try:
        trainer = _trainer(task)
        trainer.fit(Checkpoint(path, job.key, digest(to_json(winners(task)))))
    except Exception as fault:
        if is_points_fault(task, fault):
            return failed_point(task, fault)
        raise
    epochs = {split: history.best for split, history in trainer.histories.items() if history.best}
    results = {split: trainer.histories[split].epochs[best - 1] for split, best in epochs.items()}
    chosen = variants(epochs)
    weights = {name: trainer.kept[epoch] for name, epoch in chosen.items()}
    if trainer.network.head.log_weights is not None:
        dialled = {split: choose_dial(trainer, split) for split in epochs}
        chosen, weights = epochs, {split: found.weights for split, found in dialled.items()}
        results = {split: found.result for split, found in dialled.items()}
        task.provenance.dials = {split: found.dial for split, found in dialled.items()}
    if task.settings.keep_weights:
        for name, kept in weights.items():
            write_weights(task.folder / f"{name}.safetensors", to_arrays(kept))
    task.provenance.parameters = sum(p.numel() for p in trainer.network.parameters())
    task.provenance.epochs = len(trainer.losses)
    task.provenance.earlier_seconds = round(trainer.earlier_seconds, 2)
    return outcome(task, chosen, results, trainer.diverged, used | {"losses": trainer.losses})


def _trainer(task: Task[Train]) -> Trainer:
    device, fast = hardware_of(task, task.settings.fast)
    rows, recipe = prepared_rows(task), tuned_recipe(task)
    train, validation = (rows[rows["split"] == split] for split in ("train", "validation"))
    inputs, architecture = load_inputs(task, device, len(train) + len(validation))
    masks = {split: validation[split].to_numpy() for split in task.settings.eval_splits}
    data = TrainingData(inputs, attribute_of(train), attributes_of(validation), masks)
    torch.manual_seed(task.seed)
    if architecture:
        pretrained = to_tensors(read_weights(task.input("encode") / "encoder.safetensors"))
        encoder, width = architecture.build(pretrained), architecture.width(pretrained)
    else:
        assert isinstance(inputs, Features)
        encoder, width = None, inputs.width
    method = method_for(task, Method.named(task.settings.method)(**tuned_options(task)), data.train)
    cells, n_groups = data.train.large_group_cells(), 0
    if method.cell_weights(cells):
        # The dial comes after training, which only has to get the probabilities right.
        n_groups, recipe = cells.n_groups, replace(recipe, criterion="loss")
    network = Network(Head(width, cells.n_classes, recipe.dropout, n_groups), encoder)
    if encoder is None and len(train) < recipe.min_steps * recipe.batch_size:
        network.head.start_linear()
    trainer = Trainer(network.place(device, fast), method, data, recipe, task.seed)
    if task.settings.spares_rows:
        trainer.rows = trainer.rows[~rows_held_out_for_refit(train)]
    task.provenance.fast_path = network.flash or trainer.stepper.replays
    return trainer
