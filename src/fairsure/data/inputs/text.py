"""This module reads a column of texts as model input, and embeds them with a pretrained network.

A `Sheet` is a user's table, and `sheet.texts` gives one of its columns as text. A text that is
longer than the network's token limit may be cut, or be read in several *windows*, which are
consecutive pieces that each fit.

`Input` is the interface of each type of model input. Its `read` returns `InputValues`, which wraps
an Arrow table. Its `encoder` returns an `Encoder`, a function from that table to `EncodedRows`: a
`FeatureMatrix` (rows × features), a mask of the rows that the model cannot take in whole, and each
text's share of unknown tokens. `Json` is a dict with string keys.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import pandas as pd
import pyarrow as pa

from fairsure.data.features import FeatureMatrix
from fairsure.data.inputs.base import EncodedRows, Encoder, Input, InputValues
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
        """Remember the name of the one text column, which is the first of `columns`.

        Nothing is learnt from the training rows. `categorical` names the columns that hold
        categories, which matters only for a table of features.
        """
        return cls(column=columns[0])

    @property
    def columns(self) -> list[str]:
        """The name of the text column, as a list of one."""
        return [self.column]

    @property
    def wanted(self) -> list[str]:
        """The column names to look for in a file of new rows: the one in training, and "text"."""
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

        # An `Architecture` is a dataclass of all that defines the network, apart from its weights
        # and tokenizer. `from_json` rebuilds it from its saved fields.
        network_design = from_json(Architecture, architecture)
        tokenizer = load_tokenizer(folder / "tokenizer")

        def encode(table: pa.Table) -> EncodedRows:
            """Return each text's mean embedding over its windows, and a mask of over-long texts.

            That mask (`is_long`) marks the texts that exceed one window. It marks none if the model
            is set to cut them.
            """
            # `read_texts` tokenises the texts into windows. Its result has their token `ids`, end
            # to end, and their `lengths`. `Tokens` holds them as tensors.
            tokenised = read_texts(network_design, tokenizer, table["text"].to_pylist())
            tokens = Tokens(tokenised.ids, tokenised.lengths, torch.device("cpu"))
            # `to_tensors` takes the arrays whose names have this prefix, and drops the prefix.
            # `build` makes a torch module with those weights, and `embed` runs it on each window.
            network = network_design.build(to_tensors(weights, "encoder."))
            window_embeddings = embed(network, tokens)  # windows × features
            # If `network_design` says that the vectors are normalised, each mean is rescaled to
            # the norm of its windows.
            text_embeddings = tokenised.average_by_text(window_embeddings, network_design)
            return EncodedRows(
                features=FeatureMatrix(text_embeddings),
                unreadable=tokenised.is_long,
                unknown_shares=tokenised.unknown_shares,
            )

        return encode

    def equality_keys(self, table: pa.Table) -> pd.Series:
        """Return the texts themselves, as the keys by which rows with equal inputs are found.

        `table` is one that `read` gave. The keys reveal training texts that recur in other splits.
        """
        return table["text"].to_pandas()
