"""A fine-tuned encoder's dropout passes, which cost more than its training."""

import numpy as np
import pyarrow as pa

from fairsure.plan.settings import Predict
from fairsure.stages.cached import prepared_rows
from fairsure.stages.facts import Chosen
from fairsure.stages.networks import hardware_of, load_inputs
from fairsure.stages.predict import final_weights, passes_of, sampler_of, training_of
from fairsure.stages.task import Task
from fairsure.storage import to_vectors


def run(task: Task[Predict]) -> Chosen:
    (device, fast), rows = hardware_of(task, task.settings.fast), prepared_rows(task)
    inputs, architecture = load_inputs(task, device, len(rows))
    final = training_of(task)
    for variant in final.variants:
        sampler = sampler_of(task, final_weights(task, variant), architecture).place(device, fast)
        task.provenance.fast_path = sampler.flash
        for split, part in rows[rows["split"] != "train"].groupby("split", observed=True):
            passes = passes_of(task, sampler, inputs, np.array(part.index), split)
            table = pa.table({"id": part["id"], "mc_logits": to_vectors(passes)})
            task.write(f"{variant}/{split}", table, columns=["mc_logits"])
    return Chosen(final.variants, final.diverged)
