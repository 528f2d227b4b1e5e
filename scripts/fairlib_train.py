"""Train one model with fairlib. This runs in fairlib's environment, which has no fairsure.

Usage: fairlib_train.py FOLDER. It reads request.json, train.npz and validation.npz there, and
writes result.npz and result.json.
"""

import contextlib
import importlib.metadata
import importlib.util
import io
import json
import sys
import traceback
import types
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

NOT_INSTALLED, OUT_OF_MEMORY, MACHINE_FAULT = 3, 4, 5  # exit statuses


def import_fairlib() -> Any:
    """fairlib imports two modules that it never uses here, and that may not exist."""
    from transformers import BertModel  # noqa: F401  (before torchvision is stubbed)

    missing = [name for name in ("imp", "torchvision") if not importlib.util.find_spec(name)]
    sys.modules.update({name: mock.MagicMock(spec=None) for name in missing})
    try:
        import fairlib
    finally:
        for name in missing:
            del sys.modules[name]
    return fairlib


def method_arguments(method: str, options: dict[str, Any]) -> dict[str, Any]:
    """Our method and options under fairlib's names."""
    if method == "bteo":
        return {"BT": "Reweighting" if options["reweight"] else "Resampling", "BTObj": "EO"}
    if method == "btj":
        return {"BT": "Reweighting", "BTObj": "joint"}
    if method == "fairbatch":
        return {"DyBT": "FairBatch", "DyBTObj": "stratified_y", "DyBTalpha": options["step"]}
    if method == "gddiff":
        return {"DyBT": "GroupDifference", "DyBTObj": "EO", "DyBTalpha": options["strength"]}
    if method in ("adv", "dadv"):
        return {
            "adv_debiasing": True,
            "adv_lambda": options["strength"],
            "adv_num_subDiscriminator": 3 if method == "dadv" else 1,
            "adv_diverse_lambda": options.get("diversity", 0.0),
        }
    return {}


def fairlib_state(arguments: dict[str, Any], splits: dict[str, Any], folder: Path) -> Any:
    """fairlib's `args` object, with loaders over arrays x, y and g for "train" and "dev"."""
    fairlib = import_fairlib()

    class Arrays(fairlib.dataloaders.utils.BaseDataset):
        def load_data(self) -> None:
            # fairlib wants a test set as well; the real one must not reach it.
            split = splits["train" if self.split == "train" else "dev"]
            self.X, self.y, self.protected_label = split["x"], split["y"], split["g"]
            self.addition_values = dict(split.get("more", {}))

    fairlib.dataloaders.loaders.loader_map["arrays"] = Arrays
    places = {"dataset": "arrays", "data_dir": str(folder), "results_dir": str(folder)}
    quiet = {"no_log": True, "log_level": "WARNING", "device_id": -1}
    with mock.patch.object(sys, "argv", sys.argv[:1]), contextlib.redirect_stdout(io.StringIO()):
        return fairlib.BaseOptions().get_state(args=places | quiet | arguments, silence=True)


def train(folder: Path) -> None:
    import torch

    fairlib = import_fairlib()
    request = json.loads((folder / "request.json").read_text())
    training = request["training"]
    splits = {"train": dict(np.load(folder / "train.npz"))}
    splits["dev"] = dict(np.load(folder / "validation.npz"))
    arguments = {
        "base_seed": request["seed"],
        "emb_size": splits["train"]["x"].shape[1],
        "num_classes": request["classes"],
        "num_groups": request["groups"],
        "batch_size": training["batch_size"],
        "lr": training["learning_rate"],
        "weight_decay": training["weight_decay"],
        "dropout": training["dropout"],
        "epochs": training["max_epochs"],
        "epochs_since_improvement": training["patience"],
    }
    arguments |= method_arguments(request["method"], request["options"])
    model = fairlib.networks.get_main_model(fairlib_state(arguments, splits, folder))
    best = types.SimpleNamespace(epoch=0, epochs=0, state=None)

    def keep_best(*results: Any) -> None:  # in place of fairlib's pickled checkpoints
        best.epochs += 1
        if results[-1]:
            best.epoch = best.epochs
            best.state = {name: tensor.clone() for name, tensor in model.state_dict().items()}

    with mock.patch.object(fairlib.networks.utils, "present_evaluation_scores", keep_best):
        model.train_self()
    model.load_state_dict(best.state or model.state_dict())
    linear = [layer for layer in model.hidden_layers if isinstance(layer, torch.nn.Linear)]
    layers = zip(("first", "second", "output"), [*linear, model.output_layer], strict=True)
    weights = {
        f"head.{name}.{kind}": tensor.numpy()
        for name, layer in layers
        for kind, tensor in layer.state_dict().items()
    }
    logits = model.eval()(torch.from_numpy(splits["dev"]["x"])).detach().numpy()
    np.savez(folder / "result.npz", validation_logits=logits, **weights)
    engine = f"fairlib {importlib.metadata.version('fairlib')} on torch {torch.__version__}"
    facts = {"epoch": best.epoch, "epochs": best.epochs, "revisions": {"engine": engine}}
    (folder / "result.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    if not importlib.util.find_spec("fairlib"):
        sys.exit(NOT_INSTALLED)
    try:
        train(Path(sys.argv[1]))
    except Exception as fault:
        traceback.print_exc()
        if isinstance(fault, MemoryError) or "can't allocate memory" in str(fault):
            sys.exit(OUT_OF_MEMORY)
        sys.exit(MACHINE_FAULT if isinstance(fault, OSError) else 1)
