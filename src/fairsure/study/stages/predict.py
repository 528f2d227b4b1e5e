"""This module has the stages of the pipeline that run a trained network and cache its outputs.

Uncertainty scores are later computed from those outputs alone, with no need for the network.

A stage is given a `Task`: one job's settings, the folders of the earlier jobs that it reads, and a
folder to write to. In `Task[X]`, X is the dataclass of the job's settings. What a stage puts in
`task.provenance` is kept as a record of how the job ran. The input "train" has the weights. If a
debiasing method then replaced the last layer, the input "refit" has that. These terms are also
used:

- The network is a *head*, a small multilayer perceptron, on fixed features or on a text encoder.
  *Fixed features* are input vectors that training does not change: they came with the rows, or from
  a frozen text encoder. `Inputs` holds the features or token ids on the device. `Network.restore`
  rebuilds a network from its weights, and `place` moves it to the device.
- A *split* is a set of rows, such as "test". The `FITTING` splits are those that weights are fitted
  on. They get only logits and hidden states, since their uncertainty is never scored.
- An *evaluation split* is a version of the held-out rows: "imbalanced" is the rows as given, and
  "balanced" a subsample with equal-sized groups in each class. Each chose its own best weights. A
  *variant* is one such set of weights, named like "balanced" or "imbalanced+balanced".
- The setting `reads` lists the optional outputs that the scores need. "mc_logits" are the logits of
  Monte Carlo dropout passes (rows × passes × classes); the settings `mc_passes` and `mc_dropout`
  are their number and dropout rate. "head_distance" is how far the adversarial attack DeepFool must
  move the head's input to change the prediction.
- The *fast path* runs a text encoder on a GPU in bfloat16, with FlashAttention (`network.flash`).
  The setting `fast` says whether the user allows it, and `hardware_of` returns the device and
  whether it may be taken there.
- `task.returned_by(name, X)` reads the record, of dataclass X, that the input of that name
  returned. `ChosenWeights` lists the variants, and says whether the training loss *diverged* to
  NaN. `Trained` also has the names of the classes and groups.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from fairsure.common.errors import FairsureError
from fairsure.data.splits import FITTING
from fairsure.models.inference import mc_dropout_logits, mc_dropout_logits_by_head, predict_outputs
from fairsure.models.inputs import Inputs
from fairsure.models.network import Network
from fairsure.models.weights import class_weights, read_weights
from fairsure.store.files import to_vectors
from fairsure.study.plan.settings import Predict
from fairsure.study.stages.cached import read_prepared_rows, write_outputs
from fairsure.study.stages.facts import ENCODER_FILE, ChosenWeights, Encoded, Trained
from fairsure.study.stages.networks import hardware_of, load_inputs
from fairsure.study.stages.task import Task


def predict(task: Task[Predict]) -> ChosenWeights:
    """Cache each variant's outputs on each split, as `<variant>/<split>.parquet`."""
    settings = task.settings
    rows = read_prepared_rows(task)
    device, may_take_fast_path = hardware_of(task, settings.fast)
    inputs, encoder_architecture = load_inputs(task, device, len(rows))
    trained = _read_final_training(task)
    # The setting `float32` is true for a model that may be deployed. Its outputs must be those that
    # it will give then, in float32.
    take_fast_path = may_take_fast_path and not settings.float32
    dropout_logits = {}
    if "mc_logits" in settings.reads:
        dropout_logits = _sample_head_dropout(task, inputs, rows)
    for variant in trained.variants:
        weights = _read_final_weights(task, variant)
        network = Network.restore(weights, encoder_architecture).place(device, take_fast_path)
        task.provenance.fast_path = network.flash
        last_layer = _last_layer_as_metadata(weights)
        variant_rows = rows[_rows_needed_by(variant, trained, rows)]
        for split, split_rows in variant_rows.groupby("split", observed=True):
            positions = split_rows.index.to_numpy(copy=True)
            optional_outputs = [] if split in FITTING else settings.reads
            runs_attack = "head_distance" in optional_outputs
            outputs = predict_outputs(network, inputs, positions, attack=runs_attack)
            if "mc_logits" in optional_outputs:
                outputs["mc_logits"] = dropout_logits[split][variant]
            if not np.isfinite(outputs["logits"]).all():
                raise FairsureError(
                    f"{task.job.name} gives NaN on {split} rows. Check whether some features have "
                    "huge values."
                )
            # The file's metadata gets the last layer, and the class and group names from `trained`.
            write_outputs(task, f"{variant}/{split}", split_rows, outputs, trained, **last_layer)
    return ChosenWeights(variants=trained.variants, diverged=trained.diverged)


def _last_layer_as_metadata(weights: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return the last layer's matrix (classes × hidden units) and its bias, as JSON lists."""
    # Some heads have an output for each pair of a class and a demographic group. A class then gets
    # the mean of its pairs' weights, and of their biases.
    matrix, bias = class_weights(weights)
    return {"output_weights": matrix.tolist(), "output_bias": bias.tolist()}


def _rows_needed_by(variant: str, trained: Trained, rows: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows on which this variant's outputs are needed.

    That is usually all of them. But if "balanced" is one variant of two, it is never evaluated on
    the held-out rows outside the balanced subsample, which the column "balanced" marks.
    Out-of-distribution rows have no such column, and are all needed.
    """
    if variant != "balanced" or len(trained.variants) < 2 or "balanced" not in rows:
        return np.ones(len(rows), bool)
    return (rows["balanced"] | rows["split"].isin(FITTING)).to_numpy()


def _held_out_splits(rows: pd.DataFrame) -> Iterable[tuple[str, pd.DataFrame]]:
    """Give the name and the rows of each split that no weights were fitted on."""
    return rows[~rows["split"].isin(FITTING)].groupby("split", observed=True)


def _sample_head_dropout(
    task: Task[Predict], inputs: Inputs, rows: pd.DataFrame
) -> dict[str, dict[str, np.ndarray]]:
    """Compute the "mc_logits" of a head on fixed features, by held-out split and then by variant.

    All the variants are run together, so that they can share the random dropout masks.
    """
    settings = task.settings
    trained = _read_final_training(task)
    heads_with_row_masks = []
    for variant in trained.variants:
        head = Network.restore(_read_final_weights(task, variant), None).head  # it has no encoder
        row_mask = _rows_needed_by(variant, trained, rows)
        heads_with_row_masks.append((head.to(inputs.device), row_mask))
    logits_by_split = {}
    for split, split_rows in _held_out_splits(rows):
        _seed_dropout(task, split)
        positions = np.array(split_rows.index)
        # Each head's result has only those of the rows at `positions` that its mask marks.
        logits_of_each_head = mc_dropout_logits_by_head(
            heads_with_row_masks, inputs, positions, settings.mc_passes, settings.mc_dropout
        )
        logits_by_split[split] = dict(zip(trained.variants, logits_of_each_head, strict=True))
    return logits_by_split


def _read_final_training(task: Task[Predict]) -> Trained:
    """Read what the last job to fit this model's weights returned, which includes its variants."""
    return task.returned_by("refit" if task.has_input("refit") else "train", Trained)


def _read_final_weights(task: Task[Predict], variant: str) -> dict[str, np.ndarray]:
    """Read a variant's weights: the trained network's, with the new last layer if it has one."""
    # The jobs "train" and "refit" may name their variants differently, so go by evaluation split.
    eval_split = variant.split("+")[0]
    # `variant_for` names the variant of "train" that this evaluation split chose.
    trained_variant = task.returned_by("train", Trained).variant_for(eval_split)
    weights = read_weights(task.input_folder("train") / f"{trained_variant}.safetensors")
    if task.returned_by("encode", Encoded).has_adapter:  # The run has stored only the adapter.
        pretrained = read_weights(task.input_folder("encode") / ENCODER_FILE)
        weights = {f"encoder.{name}": array for name, array in pretrained.items()} | weights
    if task.has_input("refit"):
        layer_number = task.returned_by("refit", Trained).variants[variant]
        if layer_number:  # 0 means that the method found no usable layer
            weights |= read_weights(task.input_folder("refit") / f"{variant}.safetensors")
    return weights


def _seed_dropout(task: Task[Predict], split: str) -> None:
    """Seed torch from the job's seed and a split's name, so that no split affects another."""
    rng = np.random.default_rng([task.seed, *split.encode()])
    torch.manual_seed(int(rng.integers(2**63)))


def sample(task: Task[Predict]) -> ChosenWeights:
    """Sample and cache held-out rows' "mc_logits", for a network with a fine-tuned encoder.

    These passes cost more than the training did, so they have a job of their own, which runs only
    if a score needs them.
    """
    settings = task.settings
    device, take_fast_path = hardware_of(task, settings.fast)
    rows = read_prepared_rows(task)
    inputs, encoder_architecture = load_inputs(task, device, len(rows))
    trained = _read_final_training(task)
    dropout_rate = settings.mc_dropout
    if encoder_architecture:
        encoder_architecture = encoder_architecture.with_dropout(dropout_rate)
    for variant in trained.variants:
        weights = _read_final_weights(task, variant)
        network = Network.restore(weights, encoder_architecture).place(device, take_fast_path)
        task.provenance.fast_path = network.flash
        for split, split_rows in _held_out_splits(rows):
            _seed_dropout(task, split)
            positions = np.array(split_rows.index)
            logits = mc_dropout_logits(network, inputs, positions, settings.mc_passes, dropout_rate)
            # `to_vectors` makes an Arrow column, with a passes × classes array for each row.
            table = pa.table({"id": split_rows["id"], "mc_logits": to_vectors(logits)})
            # The metadata `columns` lists the names of the outputs that the file has.
            task.write_parquet(f"{variant}/{split}", table, columns=["mc_logits"])
    return ChosenWeights(variants=trained.variants, diverged=trained.diverged)
