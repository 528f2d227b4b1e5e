"""This script trains one multilayer perceptron with fairlib, a library of debiasing methods.

Usage: fairlib_train.py FOLDER. It runs in fairlib's environment, which has no fairsure, so the two
exchange files in that folder. The script reads its settings from request.json, and the features x,
labels y and demographic groups g from train.npz and validation.npz. It writes the weights and the
validation logits to result.npz, and the numbers of epochs to result.json.
"""

import contextlib
import importlib.metadata
import importlib.util
import io
import json
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

# These exit statuses tell fairsure why the script failed.
STATUS_NOT_INSTALLED = 3
STATUS_OUT_OF_MEMORY = 4
STATUS_MACHINE_FAULT = 5  # such as a full disk


@dataclass
class TrainingProgress:
    """How many epochs have run, and which had the lowest validation loss."""

    epochs_run: int = 0
    best_epoch: int = 0  # counted from 1
    best_weights: dict[str, Any] | None = None


def import_fairlib() -> Any:
    """Import fairlib, with stubs for two modules that it imports, does not need, and may lack."""
    from transformers import BertModel  # noqa: F401  (It must load before torchvision is stubbed.)

    missing = [name for name in ("imp", "torchvision") if not importlib.util.find_spec(name)]
    sys.modules.update({name: mock.MagicMock(spec=None) for name in missing})
    try:
        import fairlib
    finally:
        for name in missing:
            del sys.modules[name]
    return fairlib


def translate_method(method: str, options: dict[str, Any]) -> dict[str, Any]:
    """Translate a debiasing method and its options from fairsure's names to fairlib's arguments.

    In fairlib, BT is balanced training, DyBT is its dynamic form, Obj is the objective to balance,
    and EO is equal opportunity. The option "strength" is the weight of the method's extra loss.
    """
    if method == "bteo":  # This balances the groups within each class.
        return {"BT": "Reweighting" if options["reweight"] else "Resampling", "BTObj": "EO"}
    if method == "btj":  # This balances all combinations of class and group.
        return {"BT": "Reweighting", "BTObj": "joint"}
    if method == "fairbatch":  # After each epoch, the groups' sampling rates move by "step".
        return {"DyBT": "FairBatch", "DyBTObj": "stratified_y", "DyBTalpha": options["step"]}
    if method == "gddiff":  # This penalises the groups' differences in loss within each class.
        return {"DyBT": "GroupDifference", "DyBTObj": "EO", "DyBTalpha": options["strength"]}
    if method in ("adv", "dadv"):  # These train against one adversary, or three diverse ones.
        return {
            "adv_debiasing": True,
            "adv_lambda": options["strength"],
            "adv_num_subDiscriminator": 3 if method == "dadv" else 1,
            "adv_diverse_lambda": options.get("diversity", 0.0),
        }
    return {}  # There is no debiasing.


def build_fairlib_state(arguments: dict[str, Any], splits: dict[str, Any], folder: Path) -> Any:
    """Build fairlib's `args` object, which holds its options and its data loaders.

    `splits` has the arrays x, y and g for "train" and for "dev", fairlib's name for validation. A
    split may also have "extra_inputs" for the model, such as attention masks.
    """
    fairlib = import_fairlib()

    class ArrayDataset(fairlib.dataloaders.utils.BaseDataset):
        def load_data(self) -> None:
            """Fill this data set from the arrays of its split.

            fairlib also asks for a test set. It must not see the real one, so it gets "dev" again.
            """
            arrays = splits["train" if self.split == "train" else "dev"]
            self.X = arrays["x"]
            self.y = arrays["y"]
            self.protected_label = arrays["g"]
            self.addition_values = dict(arrays.get("extra_inputs", {}))

    fairlib.dataloaders.loaders.loader_map["arrays"] = ArrayDataset
    defaults = {
        "dataset": "arrays",
        "data_dir": str(folder),
        "results_dir": str(folder),
        "no_log": True,
        "log_level": "WARNING",
        "device_id": -1,  # the CPU
    }
    # fairlib would otherwise parse this script's command line, and print as it loads.
    with mock.patch.object(sys, "argv", sys.argv[:1]), contextlib.redirect_stdout(io.StringIO()):
        return fairlib.BaseOptions().get_state(args=defaults | arguments, silence=True)


def translate_request(request: dict[str, Any], n_features: int) -> dict[str, Any]:
    """Translate the settings in request.json to fairlib's arguments."""
    training = request["training"]
    return {
        "base_seed": request["seed"],
        "emb_size": n_features,
        "num_classes": request["classes"],
        "num_groups": request["groups"],
        "batch_size": training["batch_size"],
        "lr": training["learning_rate"],
        "weight_decay": training["weight_decay"],
        "dropout": training["dropout"],
        "epochs": training["max_epochs"],
        "epochs_since_improvement": training["patience"],
        **translate_method(request["method"], request["options"]),
    }


def fit_model(model: Any) -> TrainingProgress:
    """Run fairlib's training loop, and leave the model with the weights of its best epoch."""
    fairlib = import_fairlib()
    progress = TrainingProgress()

    def record_epoch(*epoch_results: Any) -> None:
        """Count an epoch and, if it is the best so far, keep its weights in memory."""
        progress.epochs_run += 1
        is_best = epoch_results[-1]
        if is_best:
            progress.best_epoch = progress.epochs_run
            weights = model.state_dict()
            progress.best_weights = {name: tensor.clone() for name, tensor in weights.items()}

    # fairlib calls the patched function after each epoch, to save its checkpoint.
    with mock.patch.object(fairlib.networks.utils, "present_evaluation_scores", record_epoch):
        model.train_self()
    if progress.best_weights:
        model.load_state_dict(progress.best_weights)
    return progress


def export_weights(model: Any) -> dict[str, np.ndarray]:
    """Return the weights of the model's three linear layers, named as in fairsure's own network."""
    import torch

    hidden_layers = [layer for layer in model.hidden_layers if isinstance(layer, torch.nn.Linear)]
    layers = [*hidden_layers, model.output_layer]
    weights = {}
    for layer_name, layer in zip(("first", "second", "output"), layers, strict=True):
        for parameter_name, tensor in layer.state_dict().items():
            weights[f"head.{layer_name}.{parameter_name}"] = tensor.numpy()
    return weights


def train(folder: Path) -> None:
    """Train the model that the files in this folder ask for, and write the results there."""
    import torch

    fairlib = import_fairlib()
    request = json.loads((folder / "request.json").read_text())
    splits = {
        "train": dict(np.load(folder / "train.npz")),
        "dev": dict(np.load(folder / "validation.npz")),  # fairlib's name for validation
    }
    arguments = translate_request(request, n_features=splits["train"]["x"].shape[1])
    model = fairlib.networks.get_main_model(build_fairlib_state(arguments, splits, folder))
    progress = fit_model(model)
    weights = export_weights(model)
    logits = model.eval()(torch.from_numpy(splits["dev"]["x"])).detach().numpy()
    np.savez(folder / "result.npz", validation_logits=logits, **weights)
    versions = f"fairlib {importlib.metadata.version('fairlib')} on torch {torch.__version__}"
    run_details = {
        "epoch": progress.best_epoch,
        "epochs": progress.epochs_run,
        "revisions": {
            "engine": versions
        },  # fairsure records this as the code that did the training
    }
    (folder / "result.json").write_text(json.dumps(run_details))


if __name__ == "__main__":
    if not importlib.util.find_spec("fairlib"):
        sys.exit(STATUS_NOT_INSTALLED)
    try:
        train(Path(sys.argv[1]))
    except Exception as error:
        traceback.print_exc()
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            sys.exit(STATUS_OUT_OF_MEMORY)
        sys.exit(STATUS_MACHINE_FAULT if isinstance(error, OSError) else 1)
