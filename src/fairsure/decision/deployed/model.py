"""A deployed model: a folder of safetensors and JSON that decides on new rows."""

import shutil
import warnings
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from fairsure.common.errors import FairsureError, listing
from fairsure.common.registry import load_plugin
from fairsure.data.coded import Coded
from fairsure.data.dataset import input_columns, model_inputs
from fairsure.data.groups import GroupColumns
from fairsure.data.sheet import Sheet
from fairsure.data.tabular import TableEncoder
from fairsure.decision.deployed.predictor import Predictor, signals_of
from fairsure.decision.gate import Gate, GateInput
from fairsure.decision.inferred_groups import GroupModel
from fairsure.decision.policy import Signals
from fairsure.decision.record import Decision, read_manifest
from fairsure.learners.base import NETWORK, Learner
from fairsure.models.weights import read_weights
from fairsure.records import from_json
from fairsure.store.files import Json, checksum, files_in, write_json
from fairsure.store.ownership import is_outdated
from fairsure.uncertainty.base import Outputs, Score

ENCODER = "encoder.safetensors"  # a frozen one; a fine-tuned one is part of the network
GROUPS = "groups.safetensors"


@dataclass(frozen=True)
class Manifest:
    """`model.json`. Where no model was chosen it holds only the first two."""

    decision: Decision
    generated_data: bool
    classes: list[str] = field(default_factory=list)
    text: str | None = None  # the column
    table_encoder: TableEncoder | None = None
    architecture: Json | None = None
    score_options: Json = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)  # of the other files
    label: str = "label"  # the study's columns, for `monitor`
    groups: GroupColumns | None = None
    cut: float | None = None
    learner: str = NETWORK
    learner_options: Json = field(default_factory=dict)
    fault: str | None = None  # why it must not be used

    def save(self, folder: Path) -> None:
        write_json(folder / "model.json", asdict(self) | {"decision": self.decision.as_json()})


def load_model(folder: str | Path, plugins: Iterable[str | Path] = ()) -> "Model":
    """Open a study's chosen model.

    Args:
        folder: A study's folder, or a copy of its `model/`.
        plugins: The files of any plug-in that the model uses, since its folder holds no code.

    Example:
        >>> load_model("out").predict(new_rows)  # doctest: +SKIP
    """
    folder = Path(folder)
    for plugin in plugins:
        load_plugin(Path(plugin).resolve())
    places = [folder, folder / "model", *sorted(folder.glob("models/*"))]
    found = [place for place in places if (place / "model.json").is_file()]
    if len(found) != 1:
        choices = f"several models; name one of {listing(map(str, found))}"
        none = "no model.json: has its study finished? One with skews saves no model."
        raise FairsureError(f"{folder} holds {choices if found else none}")
    return Model(found[0])


class Model(Predictor):
    """A deployed model, as `load_model` returns it. `predict` decides on new rows.

    Attributes:
        decision: Its policy, with the goals and what the test rows showed.
        classes: The class names, in the order of the probabilities.

    Example:
        >>> load_model("out").decision.is_certified  # doctest: +SKIP
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._about = folder, read_manifest(folder / "model.json", Manifest)
        self.decision = self._about.decision
        if self.decision.state == "none":
            raise FairsureError(f"The study chose no model: {self.decision.reason}.")
        if self._about.fault:
            raise FairsureError(f"The policy in {folder} cannot be used: {self._about.fault}.")
        about, self.is_outdated = self._about, is_outdated(folder / "model.json")
        self.classes, self.generated_data = about.classes, about.generated_data
        self.wanted = input_columns(about.text, about.table_encoder)
        self.label, self.cut, self.groups = about.label, about.cut, about.groups
        self._score = (
            None
            if self.decision.evidence
            else Score.saved_as(self.decision.score)(**about.score_options)
        )
        self._learner = Learner.saved_as(about.learner)(**about.learner_options)
        # All is read now, so that a successor in the same folder cannot be mixed in later.
        self._check_files()
        self._state = read_weights(folder / "score.safetensors") if self._score else {}
        self._groups = (
            GroupModel(read_weights(folder / GROUPS)) if GROUPS in about.checksums else None
        )
        gated = self.decision.gate is not None
        self._gate = Gate(read_weights(folder / "gate.safetensors")) if gated else None
        self._weights = read_weights(folder / f"{about.learner}.safetensors")
        if ENCODER in about.checksums:
            self._weights |= {f"encoder.{k}": v for k, v in read_weights(folder / ENCODER).items()}
        if self._about.architecture:
            from fairsure.models.tokenizer import load_tokenizer

            self._tokenizer = load_tokenizer(folder / "tokenizer")

    def _check_files(self) -> None:
        for name, expected in self._about.checksums.items():
            if not (path := self._folder / name).is_file() or checksum(path) != expected:
                raise FairsureError(
                    f"{path} is missing, damaged or another model's: its checksum is not the one "
                    "in model.json. Copy the model again, or delete that file and rerun its study."
                )

    def signals(self, sheet: Sheet) -> Signals:
        table = self._about.table_encoder
        inputs = model_inputs(sheet, self._about.text, table)
        for note in inputs.notes:
            warnings.warn(note, stacklevel=4)
        if table:
            return self.signals_for(Coded(inputs.values, table.levels), inputs.unseen)
        return self.signals_for(*self.encoded(inputs.values))

    def signals_for(self, features: Coded, unreadable: np.ndarray | None) -> Signals:
        outputs = self.outputs(features)
        novelty = self._gate.novelty(GateInput(outputs, features.values)) if self._gate else None
        signals = signals_of(outputs, self._score, self._state)
        is_fine_tuned = self._about.architecture and ENCODER not in self._about.checksums
        clues = Coded(outputs.hidden) if is_fine_tuned else features
        groups = self._groups.chances(clues) if self._groups else None
        return replace(signals, novelty=novelty, unreadable=unreadable, groups=groups)

    def save_with(self, decision: Decision, folder: Path) -> None:
        names = self._about.checksums or set(files_in(self._folder)) - {"model.json"}
        for name in names:
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(self._folder / name, folder / name)
        replace(self._about, decision=decision).save(folder)

    def encoded(self, texts: pa.ChunkedArray) -> tuple[Coded, np.ndarray]:
        """The texts' features, and which of the texts are longer than one window."""
        import torch

        from fairsure.models.encoder import Architecture
        from fairsure.models.inference import embed
        from fairsure.models.inputs import Tokens
        from fairsure.models.network import tensors
        from fairsure.models.reading import read_texts

        architecture = from_json(Architecture, self._about.architecture)
        reading = read_texts(architecture, self._tokenizer, texts.to_pylist())
        encoder = architecture.build(tensors(self._weights, "encoder."))
        features = embed(encoder, Tokens(reading.ids, reading.lengths, torch.device("cpu")))
        return Coded(reading.by_text(features, architecture)), reading.is_long

    def outputs(self, features: Coded) -> Outputs:
        return self._learner.outputs(
            self._weights, features, self._score.reads() if self._score else set()
        )
