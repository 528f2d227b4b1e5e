"""This module is the stage of the pipeline that trains the network, for one method and one seed.

A stage is given a `Task`: one job's settings, the folders of the earlier jobs that it reads, and a
folder to write to. In `Task[X]`, X is the dataclass of the job's settings. What it puts in
`task.provenance` is kept as a record of how the job ran.

These terms are used here:

- A *method* is a debiasing method. An `Attribute` is one way to group rows, such as by sex, and
  holds each row's class and group.
- The network is a *head*, a small multilayer perceptron, on fixed features or on a text encoder.
  *Fixed features* are input vectors that training does not change: they came with the rows, or from
  a frozen text encoder. `Inputs` holds the features or token ids on the device, and an
  `Architecture` describes the encoder to fine-tune.
- An *evaluation split* is a version of the held-out rows: "imbalanced" is the rows as given, and
  "balanced" a subsample with equal-sized groups in each class. Each chooses its own best weights. A
  *variant* is one such set of weights, named after the evaluation splits that chose it.
- A *cell* is the rows of one class in one group. Under a method that has `cell_weights`, the head
  has an output for each cell, and sums those to classes with its `log_weights`. The *dial*, from 0
  to 1, is how strongly those weights make up for the cells' sizes. It is tuned after training.
- A `Performance` holds a model's accuracy, fairness and loss on some rows. Fairness is 100 if the
  groups have equal recall within each class, and lower otherwise.
- A `Trainer` runs the epochs, and keeps a history for each evaluation split: a `Performance` for
  each of its `epochs`, and the number of the `best` one. Training has *diverged* if the loss became
  NaN. `Trained` is what the stage returns: each variant's epoch, the validation results, and as
  `used` the settings and losses, for people to read.
- A *tuned* setting is the job's own, unless a grid search chose another value.
"""

from dataclasses import dataclass, replace

import pandas as pd
import torch

from fairsure.data.groups import attribute_of, attributes_of
from fairsure.data.splitter import rows_held_out_for_refit
from fairsure.debiasing.base import Method
from fairsure.metrics.selection import Performance
from fairsure.models.encoder import Architecture
from fairsure.models.head import Head
from fairsure.models.inputs import Features, Inputs
from fairsure.models.network import Network, to_arrays, to_tensors
from fairsure.models.weights import read_weights, write_weights
from fairsure.records import to_json
from fairsure.store.files import digest
from fairsure.study.plan.settings import Train
from fairsure.study.stages.cached import read_prepared_rows
from fairsure.study.stages.facts import ENCODER_FILE, Trained
from fairsure.study.stages.fit_results import (
    is_failure_of_grid_point,
    merge_into_variants,
    method_or_no_debiasing,
    read_best_grid_points,
    report_failed_grid_point,
    report_training,
    tuned_method_options,
    tuned_training_settings,
)
from fairsure.study.stages.networks import hardware_of, load_inputs
from fairsure.study.stages.task import Task
from fairsure.training.checkpoint import Checkpoint
from fairsure.training.dial import choose_dial
from fairsure.training.loop import Trainer, TrainingData


@dataclass(frozen=True)
class _Selection:
    """The weights that the evaluation splits chose from one training run."""

    epoch_by_variant: dict[str, int]
    weights_by_variant: dict[str, dict[str, torch.Tensor]]
    performance_by_split: dict[str, Performance]  # on the validation rows


def train(task: Task[Train]) -> Trained:
    """Train the network, resuming from any checkpoint, and save the weights of each variant.

    If the job tries a point of a grid search, and that point's settings cause an error, the failure
    is returned as its result, so that the search can go on.
    """
    settings_used = {
        "training": to_json(tuned_training_settings(task)),
        "options": tuned_method_options(task),
    }
    try:
        trainer = _build_trainer(task)
        trainer.fit(_checkpoint_for(task))
    except Exception as error:
        if is_failure_of_grid_point(task, error):
            return report_failed_grid_point(task, error)
        raise
    _note_departures(task, trainer)
    selection = _select_weights(task, trainer)
    if task.settings.keep_weights:  # most points of a grid search need only their results
        for variant, weights in selection.weights_by_variant.items():
            write_weights(task.output_folder / f"{variant}.safetensors", to_arrays(weights))
    task.provenance.parameters = sum(tensor.numel() for tensor in trainer.network.parameters())
    task.provenance.epochs = len(trainer.validation_losses)
    task.provenance.earlier_seconds = round(trainer.earlier_seconds, 2)  # before an interruption
    return report_training(
        task,
        variants=selection.epoch_by_variant,
        validation=selection.performance_by_split,
        diverged=trainer.diverged,
        used=settings_used | {"losses": trainer.validation_losses},
    )


def _note_departures(task: Task[Train], trainer: Trainer) -> None:
    """Tell the report if the debiasing method had no effect, or if CUDA graphs were given up."""
    if reason := trainer.method.why_unchanged():
        task.add_note("unchanged", f"{reason}, so it is not debiased.")
    if fault := trainer.stepper.capture_fault:
        task.provenance.fast_path = trainer.network.flash  # whether it still used FlashAttention
        text = f"A CUDA graph could not be captured ({fault}), so training went step by step."
        task.add_note("plain_path", text)


def _checkpoint_for(task: Task[Train]) -> Checkpoint:
    """Return the job's checkpoint, which is valid only for this job with these tuned values."""
    return Checkpoint(
        path=task.study_folder / "cache" / "checkpoints" / task.job.id / "state.pt",
        key=task.job.key,  # a hash of the job's settings, code and inputs
        details=digest(to_json(read_best_grid_points(task))),  # a hash of the tuned values
    )


def _select_weights(task: Task[Train], trainer: Trainer) -> _Selection:
    """Take each evaluation split's best epoch, and then its best dial if the head has one.

    A split has no best epoch, and is left out, if training diverged in the first epoch.
    """
    histories = {split: history for split, history in trainer.histories.items() if history.best}
    best_epoch_by_split = {split: history.best for split, history in histories.items()}
    if trainer.network.head.log_weights is not None:
        # The splits may choose different dials for the same epoch, so each has its own variant.
        criterion = tuned_training_settings(task).fairness_criterion
        choices = {split: choose_dial(trainer, split, criterion) for split in best_epoch_by_split}
        task.provenance.dials = {split: choice.dial for split, choice in choices.items()}
        return _Selection(
            epoch_by_variant=best_epoch_by_split,
            weights_by_variant={split: choice.state_dict for split, choice in choices.items()},
            performance_by_split={
                split: choice.validation_performance for split, choice in choices.items()
            },
        )
    epoch_by_variant = merge_into_variants(best_epoch_by_split)
    return _Selection(
        epoch_by_variant=epoch_by_variant,
        weights_by_variant={
            variant: trainer.weights_by_best_epoch[epoch]
            for variant, epoch in epoch_by_variant.items()
        },
        # The epochs are counted from 1.
        performance_by_split={
            split: history.epochs[history.best - 1] for split, history in histories.items()
        },
    )


def _build_trainer(task: Task[Train]) -> Trainer:
    """Load the data, and make a newly initialised network, its debiasing method and its trainer."""
    # The fast path is an optimised way to compute on a GPU, with CUDA graphs and FlashAttention.
    # The setting `fast` says whether the user allows it.
    device, may_take_fast_path = hardware_of(task, task.settings.fast)
    rows = read_prepared_rows(task)  # each row's id, split, label and groups
    settings = tuned_training_settings(task)
    train_rows = rows[rows["split"] == "train"]
    validation_rows = rows[rows["split"] == "validation"]
    # The rows are sorted by split, and these two splits come first.
    inputs, architecture = load_inputs(task, device, len(train_rows) + len(validation_rows))
    data = _assemble_training_data(task, inputs, train_rows, validation_rows)

    torch.manual_seed(task.seed)
    encoder, n_features = _build_encoder(task, inputs, architecture)
    requested_method = Method.named(task.settings.method)(**tuned_method_options(task))
    # A method that needs groups gives way to no debiasing if fewer than two have enough rows.
    method = method_or_no_debiasing(task, requested_method, data.train)
    cells = data.train.large_group_cells()  # of the rows whose group is known and large enough
    outputs_per_class = 0  # this stands for an ordinary head, with no outputs by group
    if method.cell_weights(cells):  # the weights at each dial, or {} if the method has none
        outputs_per_class = cells.n_groups
        # The dial sees to fairness afterwards, so the best epoch is the one with the least
        # validation loss.
        settings = replace(settings, criterion="loss")
    network = Network(
        Head(n_features, cells.n_classes, settings.dropout, outputs_per_class), encoder
    )
    # The data is small if it does not fill `min_steps` batches, the least that an epoch must have.
    if encoder is None and len(train_rows) < settings.min_steps * settings.batch_size:
        network.head.start_linear()  # a nearly linear start generalises better on few rows

    # `place` moves the network to the device, and switches on the fast path where it works.
    trainer = Trainer(network.place(device, may_take_fast_path), method, data, settings, task.seed)
    if task.settings.spares_rows:
        # A later job will refit the last layer on some training rows that the network must not see.
        # `method_rows` are the positions of the rows that it does train on.
        trainer.method_rows = trainer.method_rows[~rows_held_out_for_refit(train_rows)]
    uses_flash_attention, replays_cuda_graphs = network.flash, trainer.stepper.replays
    task.provenance.fast_path = uses_flash_attention or replays_cuda_graphs
    return trainer


def _assemble_training_data(
    task: Task[Train], inputs: Inputs, train_rows: pd.DataFrame, validation_rows: pd.DataFrame
) -> TrainingData:
    """Put the features or tokens together with the rows' classes, groups and evaluation splits.

    Training needs one group for each row, so there each combination of the attributes' groups is
    one group. Validation measures fairness by each attribute separately.
    """
    # The rows have a true-or-false column for each evaluation split.
    masks = {split: validation_rows[split].to_numpy() for split in task.settings.eval_splits}
    return TrainingData(
        inputs=inputs,
        train=attribute_of(train_rows),
        validation=attributes_of(validation_rows),
        eval_splits=masks,
    )


def _build_encoder(
    task: Task[Train], inputs: Inputs, architecture: Architecture | None
) -> tuple[torch.nn.Module | None, int]:
    """Return the pretrained text encoder to fine-tune, and the number of features the head gets.

    With no `architecture` the inputs are fixed features, and the encoder is None.
    """
    if architecture is None:
        assert isinstance(inputs, Features)
        return None, inputs.width
    # The earlier job "encode", which tokenised the texts, also saved the encoder's weights.
    pretrained = to_tensors(read_weights(task.input_folder("encode") / ENCODER_FILE))
    return architecture.build(pretrained), architecture.width(pretrained)
