"""Everything that needs the trained network, cached so that scores never do."""

import numpy as np
import pyarrow as pa
import torch

from fairsure.errors import FairsureError
from fairsure.models.inference import outputs_of, sampled_logits
from fairsure.models.network import Network
from fairsure.models.weights import class_weights, read_weights
from fairsure.plan.settings import Predict
from fairsure.stages.cached import prepared_rows
from fairsure.stages.facts import Chosen, Trained
from fairsure.stages.networks import device_of, load_inputs
from fairsure.stages.task import Task
from fairsure.storage import to_vectors

ROW_COLUMNS = ["id", "label", "group", "imbalanced", "balanced", "ood_set"]


def run(task: Task[Predict]) -> Chosen:
    settings, device, rows = task.settings, device_of(task), prepared_rows(task)
    inputs, architecture = load_inputs(task, device, len(rows))
    trained = task.facts("train", Trained)
    final = task.facts("refit", Trained) if "refit" in task.job.inputs else trained
    for variant in final.variants:
        base = trained.variant_for(variant.split("+")[0])
        weights = read_weights(task.input("train") / f"{base}.safetensors")
        if final is not trained and final.variants[variant]:
            weights |= read_weights(task.input("refit") / f"{variant}.safetensors")
        network = Network.restore(weights, architecture)
        network.place(device, settings.fast and not settings.float32)
        # A second network does the sampling, so the first stays deterministic.
        noisy = architecture and architecture.with_dropout(settings.mc_dropout)
        sampler = Network.restore(weights, noisy).place(device, settings.fast)
        for split, part in rows.groupby("split", observed=True):
            places, reads = part.index.to_numpy(copy=True), settings.reads * (split != "train")
            outputs = outputs_of(network, inputs, places, attack="head_distance" in reads)
            if "mc_logits" in reads:
                torch.manual_seed(_seed(task.seed, split))
                passes = settings.mc_passes, settings.mc_dropout
                outputs["mc_logits"] = sampled_logits(sampler, inputs, places, *passes)
            if not np.isfinite(outputs["logits"]).all():
                raise FairsureError(
                    f"{task.job.name} gives NaN on {split} rows: are features huge?"
                )
            table = pa.Table.from_pandas(part.filter(ROW_COLUMNS), preserve_index=False)
            for name, values in outputs.items():
                table = table.append_column(name, to_vectors(values))
            task.write(
                f"{variant}/{split}",
                table,
                columns=list(outputs),
                classes=trained.classes,
                groups=trained.groups,
                output_weights=class_weights(weights)[0].tolist(),
                output_bias=class_weights(weights)[1].tolist(),
            )
    return Chosen(final.variants, final.diverged)


def _seed(seed: int, split: str) -> int:
    return int(np.random.default_rng([seed, *split.encode()]).integers(2**63))
