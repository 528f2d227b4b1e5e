"""One method and seed: the weights that each evaluation split chose."""

import torch

from fairsure.data.splits import cells_of
from fairsure.debiasing.base import Method
from fairsure.errors import FairsureError
from fairsure.models.head import Head
from fairsure.models.inputs import Features
from fairsure.models.network import Network, arrays, tensors
from fairsure.models.weights import read_weights, write_weights
from fairsure.stages.cached import prepared_rows
from fairsure.stages.networks import device_of, load_inputs
from fairsure.stages.task import Task
from fairsure.stages.variants import failed_point, outcome, variants
from fairsure.storage import Json
from fairsure.training.checkpoint import Checkpoint
from fairsure.training.loop import Data, Recipe, Trainer


def run(task: Task) -> Json:
    job, training = task.job, task.tuned("training")
    path = task.root / "cache" / "checkpoints" / job.id / "state.pt"
    try:
        trainer = _trainer(task, dict(training))
        trainer.fit(
            Checkpoint(path, f"{job.key} {job.code_digest} {training} {task.tuned('options')}")
        )
    except (FairsureError, OSError, torch.AcceleratorError):
        raise  # the machine's fault or the data's, so a retry may succeed
    except Exception as fault:
        if "point" not in job.tags:
            raise
        return failed_point(task, fault)
    histories = {split: history for split, history in trainer.histories.items() if history.best}
    chosen = variants({split: history.best for split, history in histories.items()})
    if task.settings["keep_weights"]:
        for name, epoch in chosen.items():
            write_weights(task.folder / f"{name}.safetensors", arrays(trainer.kept[epoch]))
    task.provenance |= {
        "parameters": sum(p.numel() for p in trainer.network.parameters()),
        "epochs": len(trainer.losses),
        "earlier_seconds": round(trainer.earlier_seconds, 2),
    }
    results = {split: history.epochs[history.best - 1] for split, history in histories.items()}
    used = {"training": training, "options": task.tuned("options"), "losses": trainer.losses}
    return outcome(task, results, trainer.diverged) | {"variants": chosen, "used": used}


def _trainer(task: Task, training: Json) -> Trainer:
    device, rows, seed = device_of(task), prepared_rows(task), task.job.tags["seed"]
    train, validation = (rows[rows["split"] == split] for split in ("train", "validation"))
    inputs, architecture = load_inputs(task, device, len(train) + len(validation))
    masks = {split: validation[split].to_numpy() for split in task.settings["eval_splits"]}
    data = Data(inputs, cells_of(train), cells_of(validation), masks)
    torch.manual_seed(seed)
    if architecture:
        pretrained = tensors(read_weights(task.input("encode") / "encoder.safetensors"))
        encoder, width = architecture.build(pretrained), architecture.width
    else:
        assert isinstance(inputs, Features)
        encoder, width = None, inputs.values.shape[1]
    network = Network(Head(width, data.train.n_classes, training.pop("dropout")), encoder)
    method = Method.named(task.settings["method"])(**task.tuned("options"))
    network.place(device, task.settings["fast"])
    return Trainer(network, method, data, Recipe(**training), seed)
