"""A column of texts, which a pretrained encoder turns into features."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.data.features import FeatureMatrix
from fairsure.data.inputs.base import Encoder, Input, InputValues
from fairsure.data.sheet import Sheet
from fairsure.records import from_json
from fairsure.store.files import Json


class TextInput(Input):
    name = noun = "text"
    needs_encoder = True
    unreadable = "too long"

    column: str = "text"

    @classmethod
    def fit(cls, train: Sheet, columns: Sequence[str], categorical: Sequence[str]) -> Self:
        return cls(column=columns[0])

    @property
    def columns(self) -> list[str]:
        return [self.column]

    @property
    def wanted(self) -> list[str]:
        return [self.column, "text"]

    def read(self, sheet: Sheet) -> InputValues:
        name = next((name for name in self.wanted if name in sheet), self.column)
        return InputValues(pa.table({"text": sheet.texts(name)}))

    def encoder(self, folder: Path, architecture: Json | None, weights: Json) -> Encoder:
        import torch

        from fairsure.models.encoder import Architecture
        from fairsure.models.inference import embed
        from fairsure.models.inputs import Tokens
        from fairsure.models.network import to_tensors
        from fairsure.models.reading import read_texts
        from fairsure.models.tokenizer import load_tokenizer

        layers = from_json(Architecture, architecture)
        tokenizer = load_tokenizer(folder / "tokenizer")

        def encode(table: pa.Table) -> tuple[FeatureMatrix, np.ndarray]:
            reading = read_texts(layers, tokenizer, table["text"].to_pylist())
            tokens = Tokens(reading.ids, reading.lengths, torch.device("cpu"))
            features = embed(layers.build(to_tensors(weights, "encoder.")), tokens)
            return FeatureMatrix(reading.by_text(features, layers)), reading.is_long

        return encode

    def fingerprints(self, table: pa.Table) -> pd.Series:
        return table["text"].to_pandas()
