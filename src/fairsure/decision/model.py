"""A deployed model: a folder of safetensors and JSON that decides on new rows."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.data.groups import GroupColumns
from fairsure.data.labelled import model_inputs
from fairsure.data.sheet import Sheet
from fairsure.data.tabular import TableEncoder
from fairsure.decision.choose import GATE_SCORE
from fairsure.decision.record import Decision
from fairsure.decision.review import drift_warnings
from fairsure.errors import FairsureError, listing
from fairsure.models.weights import class_weights, read_weights
from fairsure.ownership import is_outdated
from fairsure.records import from_json
from fairsure.registry import load_plugin
from fairsure.results.scored import apply_scores
from fairsure.storage import Json, checksum, read_record
from fairsure.uncertainty.base import Outputs, Score
from fairsure.uncertainty.probabilities import softmax

ADDED = ("prediction", "uncertainty", "abstain")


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
    checksums: dict[str, str] = field(default_factory=dict)  # of the other files; none in format 1
    label: str = "label"  # the study's columns, for `monitor`
    groups: GroupColumns | None = None


def load_model(folder: str | Path, plugins: Iterable[str | Path] = ()) -> "Model":
    """Open a study's chosen model. The folder runs no code, so name a plug-in score's file."""
    folder = Path(folder)
    for plugin in plugins:
        load_plugin(Path(plugin).resolve())
    places = [folder, folder / "model", *sorted(folder.glob("models/*"))]
    found = [place for place in places if (place / "model.json").is_file()]
    if len(found) != 1:
        choices = f"several models; name one of {listing(map(str, found))}"
        raise FairsureError(
            f"{folder} holds {choices if found else 'no model.json: has its study finished?'}"
        )
    return Model(found[0])


class Model:
    def __init__(self, folder: Path) -> None:
        self._folder, self._about = folder, read_record(folder / "model.json", Manifest)
        self.decision = self._about.decision
        if self.decision.state == "none":
            raise FairsureError(f"The study chose no model: {self.decision.reason}.")
        if (name := self.decision.score) not in Score.known():
            raise FairsureError(
                f"The model's score {name!r} is a plug-in: give its file as --plugin."
            )
        self._score = Score.named(name)(**self._about.score_options)
        self._table, self._outdated = self._about.table_encoder, is_outdated(folder / "model.json")
        # All is read now, so that a successor in the same folder cannot be mixed in later.
        self._check_files()
        self._state = read_weights(folder / "score.safetensors")
        gated = self.decision.gate is not None
        self._gate = read_weights(folder / "gate.safetensors") if gated else None
        self._weights = read_weights(folder / "network.safetensors")
        if self._about.architecture:
            from fairsure.models.pretrained import load_tokenizer

            self._tokenizer = load_tokenizer(folder / "tokenizer")

    def _check_files(self) -> None:
        for name, expected in self._about.checksums.items():
            if not (path := self._folder / name).is_file() or checksum(path) != expected:
                raise FairsureError(
                    f"{path} is missing, damaged or another model's: its checksum is not the one "
                    "in model.json. Copy the model again, or delete that file and rerun its study."
                )

    def predict(self, rows: pd.DataFrame | Iterable[str]) -> pd.DataFrame:
        """For each text or row: prediction, uncertainty, abstain, reason and prob_<class>."""
        if not isinstance(rows, pd.DataFrame):
            texts = (
                [rows]
                if isinstance(rows, str)
                else rows
                if isinstance(rows, pd.Series)
                else list(rows)
            )
            rows = pd.DataFrame({self._about.text or "text": texts})
        if rows.empty:
            return pd.DataFrame(columns=self._columns)
        table = pa.Table.from_pandas(
            rows[[c for c in rows if _is_wanted(c, self._wanted)]], preserve_index=False
        )
        return self._decide(Sheet("The rows", table, np.arange(1, len(rows) + 1))).set_axis(
            rows.index
        )

    @property
    def _wanted(self) -> list[str]:
        return (
            [c.name for c in self._table.columns]
            if self._table
            else [self._about.text or "text", "text"]
        )

    @property
    def _columns(self) -> list[str]:
        return [*ADDED, "reason", *(f"prob_{name}" for name in self._about.classes)]

    def _decide(self, sheet: Sheet) -> pd.DataFrame:
        inputs, notes = model_inputs(sheet, self._about.text, self._table)
        outputs, decision = self._outputs(inputs), self.decision
        if decision.offsets:
            outputs = replace(outputs, logits=outputs.logits + np.array(decision.offsets))
        (uncertainty,) = apply_scores({"": self._score}, {"": self._state}, outputs).values()
        reasons = np.full(len(sheet), "", object)
        if decision.threshold is not None:
            reasons[uncertainty > decision.threshold] = "uncertain"
        if self._gate is not None:
            (novelty,) = apply_scores(
                {"": Score.named(GATE_SCORE)()}, {"": self._gate}, outputs
            ).values()
            reasons[novelty > decision.gate] = "unfamiliar"
        abstain = [None] * len(sheet) if decision.threshold is None else reasons != ""
        predictions = np.array(self._about.classes, object)[outputs.logits.argmax(axis=1)]
        columns = (
            predictions,
            uncertainty,
            pd.array(abstain, "boolean"),
            reasons,
            *softmax(outputs.logits).T,
        )
        decided = pd.DataFrame(dict(zip(self._columns, columns, strict=True)))
        for note in notes + self._warnings(decided):
            warnings.warn(note, stacklevel=3)
        return decided

    def _warnings(self, decided: pd.DataFrame) -> list[str]:
        decision = self.decision
        if decision.threshold is None:
            why = "set no target" if decision.state == "no_target" else "could not meet its goals"
            notes = [f"The study {why}, so there is no threshold and `abstain` is empty."]
        else:
            notes = drift_warnings(decision, decided)
        notes += decision.doubts()
        if self._outdated:
            notes.append("This model is from earlier settings: its study has no successor yet.")
        return notes + ["This model was trained on generated data."] * self._about.generated_data

    def _outputs(self, values: np.ndarray | pa.ChunkedArray) -> Outputs:
        import torch

        from fairsure.models.encoder import Architecture
        from fairsure.models.inference import outputs_of
        from fairsure.models.inputs import Features, Inputs, Tokens
        from fairsure.models.network import Network

        device, architecture = torch.device("cpu"), None
        inputs: Inputs
        if isinstance(values, np.ndarray):
            inputs = Features(values, device)
        else:
            from fairsure.models.pretrained import tokenise

            architecture = from_json(Architecture, self._about.architecture)
            tokens = tokenise(self._tokenizer, values.to_pylist(), architecture.max_tokens)
            inputs = Tokens(*tokens, device)
        network, attack = (
            Network.restore(self._weights, architecture),
            "head_distance" in self._score.reads(),
        )
        found = outputs_of(network, inputs, np.arange(len(inputs)), attack)
        return Outputs(**found, output_weights=class_weights(self._weights)[0])


def _is_wanted(column: object, wanted: list[str]) -> bool:
    return str(column).strip().casefold() in {name.casefold() for name in wanted}
