"""A deployed model: a folder of safetensors and JSON that decides on new rows."""

import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.data.labelled import model_inputs
from fairsure.data.sheet import Sheet
from fairsure.data.tabular import TableEncoder
from fairsure.decision.explain import doubts
from fairsure.errors import FairsureError, listing
from fairsure.models.weights import read_weights
from fairsure.registry import load_plugin
from fairsure.results.scored import apply_scores
from fairsure.storage import read_json
from fairsure.uncertainty.base import Outputs, Score

ADDED = ("prediction", "uncertainty", "abstain")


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
        self._folder, self._about = folder, read_json(folder / "model.json")
        self.decision = self._about["decision"]
        if self.decision["state"] == "none":
            raise FairsureError(f"The study chose no model: {self.decision['reason']}.")
        if (name := self.decision["score"]) not in Score.known():
            raise FairsureError(
                f"The model's score {name!r} is a plug-in: give its file as --plugin."
            )
        self._score = Score.named(name)(**self._about["score_options"])
        self._table = TableEncoder.from_json(self._about["table_encoder"])
        self._state = read_weights(folder / "score.safetensors")
        self._weights = read_weights(folder / "network.safetensors")

    def predict(self, rows: pd.DataFrame | Iterable[str]) -> pd.DataFrame:
        """The prediction, uncertainty and abstain of each text, or of each row of a data frame."""
        if not isinstance(rows, pd.DataFrame):
            texts = (
                [rows]
                if isinstance(rows, str)
                else rows
                if isinstance(rows, pd.Series)
                else list(rows)
            )
            rows = pd.DataFrame({self._about["text"] or "text": texts})
        if rows.empty:
            return pd.DataFrame(columns=ADDED)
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
            else [self._about["text"] or "text", "text"]
        )

    def _decide(self, sheet: Sheet) -> pd.DataFrame:
        inputs, notes = model_inputs(sheet, self._about["text"], self._table)
        outputs, threshold = self._outputs(inputs), self.decision["threshold"]
        (uncertainty,) = apply_scores(
            {"chosen": self._score}, {"chosen": self._state}, outputs
        ).values()
        if threshold is None:
            why = (
                "set no target risk"
                if self.decision["state"] == "no_target"
                else "could not meet its target risk"
            )
            notes.append(f"The study {why}, so there is no threshold and `abstain` is empty.")
        notes += doubts(self.decision)
        if self._about["generated_data"]:
            notes.append("This model was trained on generated data.")
        for note in notes:
            warnings.warn(note, stacklevel=3)
        abstain = [None] * len(sheet) if threshold is None else uncertainty > threshold
        predictions = np.array(self._about["classes"], object)[outputs.logits.argmax(axis=1)]
        return pd.DataFrame(
            dict(zip(ADDED, (predictions, uncertainty, pd.array(abstain, "boolean")), strict=True))
        )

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
            from fairsure.models.pretrained import load_tokenizer, tokenise

            architecture = Architecture(**self._about["architecture"])
            tokenizer = load_tokenizer(self._folder / "tokenizer")
            inputs = Tokens(
                *tokenise(tokenizer, values.to_pylist(), architecture.max_tokens), device
            )
        network, attack = (
            Network.restore(self._weights, architecture),
            "head_distance" in self._score.reads(),
        )
        found = outputs_of(network, inputs, np.arange(len(inputs)), attack)
        return Outputs(**found, output_weights=self._weights["head.output.weight"])


def _is_wanted(column: object, wanted: list[str]) -> bool:
    return str(column).strip().casefold() in {name.casefold() for name in wanted}
