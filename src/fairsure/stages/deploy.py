"""The chosen model as a folder that needs nothing else."""

import shutil
from pathlib import Path

import numpy as np

from fairsure.models.weights import read_weights, write_weights
from fairsure.stages.cached import chosen_folder, prepared_rows
from fairsure.stages.score import fit_scores
from fairsure.stages.task import Task, record_of, variant_for
from fairsure.storage import Json, read_meta, write_json
from fairsure.uncertainty.base import Score


def run(task: Task) -> None:
    folder, decision = task.folder / task.job.published[0], task.record("recommend")["decision"]
    about = {"decision": decision, "generated_data": task.stand_in}
    if decision["state"] != "none":
        about |= _pack(task, decision, folder)
    write_json(folder / "model.json", about)


def _pack(task: Task, decision: Json, folder: Path) -> Json:
    split, name = task.job.tags["eval_split"], decision["score"]
    predict, train = next(
        pair
        for pair in zip(task.inputs("predict"), task.inputs("train"), strict=True)
        if all(record_of(pair[0])["tags"][key] == decision[key] for key in ("debiasing", "seed"))
    )
    cached = chosen_folder(predict, split)
    assert cached is not None
    weights = read_weights(train / f"{variant_for(record_of(train), split)}.safetensors")
    # The cache has the last layer as it was used, a post-hoc method's included.
    last = read_meta(cached / "test.parquet")
    weights["head.output.weight"] = np.array(last["output_weights"], np.float32)
    weights["head.output.bias"] = np.array(last["output_bias"], np.float32)
    encode, prepare = task.record("encode"), task.record("prepare")
    if encode["kind"] == "features":
        frozen = read_weights(task.input("encode") / "encoder.safetensors")
        weights |= {f"encoder.{key}": value for key, value in frozen.items()}
    if encode["kind"] != "given":
        shutil.copytree(task.input("encode") / "tokenizer", folder / "tokenizer")
    score = Score.named(name)(**task.settings["scores"][name])
    states = fit_scores(
        {name: score}, cached, prepared_rows(task), split, {"logits"} | score.reads()
    )
    write_weights(folder / "network.safetensors", weights)
    write_weights(folder / "score.safetensors", states[name])
    return {
        "classes": prepare["classes"],
        "text": task.settings["text"],
        "table_encoder": prepare["table_encoder"],
        "architecture": encode.get("architecture"),
        "score_options": task.settings["scores"][name],
    }
