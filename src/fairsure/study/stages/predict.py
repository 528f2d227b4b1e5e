"""A trained network's outputs, cached so that scores never need it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from fairsure.common.errors import FairsureError
from fairsure.data.splits import FITTING
from fairsure.models.inference import outputs_of, sampled_heads, sampled_logits
from fairsure.models.inputs import Inputs
from fairsure.models.network import Network
from fairsure.models.weights import class_weights, read_weights
from fairsure.store.files import to_vectors
from fairsure.study.plan.settings import Predict
from fairsure.study.stages.cached import prepared_rows, write_outputs
from fairsure.study.stages.facts import ChosenWeights, Trained
from fairsure.study.stages.networks import hardware_of, load_inputs
from fairsure.study.stages.task import Task


def predict(task: Task[Predict]) -> ChosenWeights:
    settings, rows = task.settings, prepared_rows(task)
    device, fast = hardware_of(task, settings.fast)
    inputs, architecture = load_inputs(task, device, len(rows))
    final = training_of(task)
    fast = fast and not settings.float32
    passes = _head_passes(task, inputs, rows) if "mc_logits" in settings.reads else {}
    for variant in final.variants:
        weights = final_weights(task, variant)
        network = Network.restore(weights, architecture).place(device, fast)
        task.provenance.fast_path = network.flash
        weight, bias = (values.tolist() for values in class_weights(weights))
        last_layer = {"output_weights": weight, "output_bias": bias}
        for split, part in rows[_serves(variant, final, rows)].groupby("split", observed=True):
            places = part.index.to_numpy(copy=True)
            reads = [] if split in FITTING else settings.reads
            outputs = outputs_of(network, inputs, places, attack="head_distance" in reads)
            if "mc_logits" in reads:
                outputs["mc_logits"] = passes[split][variant]
            if not np.isfinite(outputs["logits"]).all():
                raise FairsureError(
                    f"{task.job.name} gives NaN on {split} rows: are features huge?"
                )
            write_outputs(task, f"{variant}/{split}", part, outputs, final, **last_layer)
    return ChosenWeights(final.variants, final.diverged)


def _serves(variant: str, final: Trained, rows: pd.DataFrame) -> np.ndarray:
    """Weights that only the balanced split chose are never judged on its other rows."""
    if variant != "balanced" or len(final.variants) < 2 or "balanced" not in rows:
        return np.ones(len(rows), bool)
    return (rows["balanced"] | rows["split"].isin(FITTING)).to_numpy()


def _head_passes(
    task: Task[Predict], inputs: Inputs, rows: pd.DataFrame
) -> dict[str, dict[str, np.ndarray]]:
    """The dropout passes of a head on fixed features, by split and variant."""
    final, settings, found = training_of(task), task.settings, {}
    heads = []
    for variant in final.variants:
        head = Network.restore(final_weights(task, variant), None).head
        heads.append((head.to(inputs.device), _serves(variant, final, rows)))
    for split, part in rows[~rows["split"].isin(FITTING)].groupby("split", observed=True):
        _reseed(task, split)
        passes = sampled_heads(
            heads, inputs, np.array(part.index), settings.mc_passes, settings.mc_dropout
        )
        found[split] = dict(zip(final.variants, passes, strict=True))
    return found


def training_of(task: Task[Predict]) -> Trained:
    return task.facts("refit" if "refit" in task.job.inputs else "train", Trained)


def final_weights(task: Task[Predict], variant: str) -> dict[str, np.ndarray]:
    base = task.facts("train", Trained).variant_for(variant.split("+")[0])
    weights = read_weights(task.input("train") / f"{base}.safetensors")
    if "refit" in task.job.inputs and training_of(task).variants[variant]:
        weights |= read_weights(task.input("refit") / f"{variant}.safetensors")
    return weights


def _reseed(task: Task[Predict], split: str) -> None:
    torch.manual_seed(int(np.random.default_rng([task.seed, *split.encode()]).integers(2**63)))


def sample(task: Task[Predict]) -> ChosenWeights:
    """A fine-tuned encoder's dropout passes, which cost more than its training."""
    (device, fast), rows = hardware_of(task, task.settings.fast), prepared_rows(task)
    inputs, architecture = load_inputs(task, device, len(rows))
    final, settings = training_of(task), task.settings
    noisy = architecture and architecture.with_dropout(settings.mc_dropout)
    for variant in final.variants:
        sampler = Network.restore(final_weights(task, variant), noisy).place(device, fast)
        task.provenance.fast_path = sampler.flash
        for split, part in rows[~rows["split"].isin(FITTING)].groupby("split", observed=True):
            _reseed(task, split)
            passes = sampled_logits(
                sampler, inputs, np.array(part.index), settings.mc_passes, settings.mc_dropout
            )
            table = pa.table({"id": part["id"], "mc_logits": to_vectors(passes)})
            task.write(f"{variant}/{split}", table, columns=["mc_logits"])
    return ChosenWeights(final.variants, final.diverged)
