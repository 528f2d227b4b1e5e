"""This module reads a column of texts as model input, and embeds them with a pretrained network.

A `Sheet` is a user's table. A text that is longer than the network's token limit may be cut, or be
read in several *windows*, which are consecutive pieces that each fit.
"""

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
    """A model input that is one column of texts.

    Attributes:
        column: The name of the text column in the training file.
    """

    name = "text"  # the config key that asks for this input
    noun = "text"  # what a warning calls one row's input
    needs_encoder = True  # A pretrained network turns the texts into features.
    unreadable = "too long"  # the reason shown when a text above the limit is sent to a person

    column: str = "text"

    @classmethod
    def fit(cls, train: Sheet, columns: Sequence[str], categorical: Sequence[str]) -> Self:
        """Remember the name of the one text column. Nothing is learnt from the training rows."""
        return cls(column=columns[0])

    @property
    def columns(self) -> list[str]:
        """The name of the text column, as a list of one."""
        return [self.column]

    @property
    def wanted(self) -> list[str]:
        """The names that the column may have in a new file: its name in training, or "text"."""
        return [self.column, "text"]

    def read(self, sheet: Sheet) -> InputValues:
        """Read the texts into a table with the one column "text". An empty text is an error."""
        name = next((name for name in self.wanted if name in sheet), self.column)
        return InputValues(pa.table({"text": sheet.texts(name)}))

    def encoder(self, folder: Path, architecture: Json | None, weights: Json) -> Encoder:
        """Return a function that embeds texts on the CPU with a saved model's pretrained network.

        The tokenizer is in the model's `folder`. `architecture` describes the network in JSON form,
        and its arrays are those in `weights` whose names begin with "encoder.".
        """
        import torch

        from fairsure.models.encoder import Architecture
        from fairsure.models.inference import embed
        from fairsure.models.inputs import Tokens
        from fairsure.models.network import to_tensors
        from fairsure.models.reading import read_texts
        from fairsure.models.tokenizer import load_tokenizer

        network_design = from_json(Architecture, architecture)
        tokenizer = load_tokenizer(folder / "tokenizer")

        def encode(table: pa.Table) -> tuple[FeatureMatrix, np.ndarray]:
            """Return each text's mean embedding over its windows, and a mask of over-long texts."""
            tokenised = read_texts(network_design, tokenizer, table["text"].to_pylist())
            tokens = Tokens(tokenised.ids, tokenised.lengths, torch.device("cpu"))
            network = network_design.build(to_tensors(weights, "encoder."))
            window_embeddings = embed(network, tokens)
            text_embeddings = tokenised.by_text(window_embeddings, network_design)
            return FeatureMatrix(text_embeddings), tokenised.is_long

        return encode

    def equality_keys(self, table: pa.Table) -> pd.Series:
        """Return the texts themselves, as the keys by which rows with equal inputs are found."""
        return table["text"].to_pandas()
