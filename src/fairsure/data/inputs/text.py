"""This module reads a column of texts as model input, and embeds them with a pretrained network.

A `Sheet` is a user's table, and `sheet.texts` gives one of its columns as text. A text that is
longer than the network's token limit may be cut, or be read in several *windows*, which are
consecutive pieces that each fit.

`Input` is the interface of each type of model input. Its `read` returns `InputValues`, which wraps
an Arrow table. Its `encoder` returns an `Encoder`, a function from that table to `EncodedRows`: a
`FeatureMatrix` (rows × features), a mask of the rows that the model cannot take in whole, and each
text's share of unknown tokens. `Json` is a dict with string keys.
"""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa

from fairsure.data.features import FeatureMatrix
from fairsure.data.inputs.base import EncodedRows, Encoder, EncoderInput, InputValues
from fairsure.data.sheet import Sheet
from fairsure.records import from_json
from fairsure.store.files import Json


class TextInput(EncoderInput):
    """A model input that is one column of texts."""

    name = "text"  # the config key that asks for this input
    noun = "text"  # what a warning calls one row's input
    unreadable = "too long"  # the reason shown when a text above the limit is sent to a person

    column: str = "text"

    def read(self, sheet: Sheet) -> InputValues:
        """Read the texts into a table with the one column "text". An empty text is an error."""
        return InputValues(pa.table({"text": sheet.texts(self.column_in(sheet))}))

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

        def encode(table: pa.Table, _sheets: Iterable[Sheet]) -> EncodedRows:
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
