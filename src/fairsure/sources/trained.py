"""This module runs a model that fairsure trained and saved, to get its outputs on new rows.

The model has two steps. Its `Input` reads the user's columns, which hold a text, an image or a
table's features, and encodes them as numbers. Its `Learner`, such as a neural network or boosted
trees, turns those into logits and hidden states.

A `Sheet` is a user's table. A `Source` is an object that turns new rows into a model's outputs, and
`Signals` is the record of those outputs that a *policy* reads, where a policy is the rule that
sends uncertain rows to a person for review.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from warnings import warn

import pandas as pd
import pyarrow as pa

from fairsure.data.inputs.base import Input
from fairsure.data.sheet import Sheet
from fairsure.data.unknown_tokens import UNKNOWN_SHARE
from fairsure.learners.base import NETWORK, Learner
from fairsure.sources.base import Signals, Source
from fairsure.store.files import Json
from fairsure.uncertainty.base import Outputs, State

# The name that a frozen text encoder's weights are saved under. Those of a fine-tuned encoder are
# among the network's, with this name as their prefix.
ENCODER = "encoder"


@dataclass
class TrainedModel(Source):
    """The description of a trained model. It can give outputs once `open` has loaded it."""

    key = "model"  # the JSON key that it is saved under

    classes: list[str]  # in the order of the logits
    input: Input
    architecture: Json | None = None  # the configuration of its text encoder, if it has one
    learner: str = NETWORK  # the name of its `Learner`, by default the neural network
    learner_options: Json = field(default_factory=dict)
    kind = "logits"  # what the model gives for each row

    @cached_property
    def wanted(self) -> list[str]:  # type: ignore[override]
        """The column names to look for in new rows: as in training, and for texts also "text"."""
        return self.input.wanted

    def open(self, folder: Path, parts: dict[str, State]) -> None:
        """Set up the learner and the encoder from a saved model's folder.

        `parts` has the weights that were read from that folder, as a `State`, a mapping from names
        to arrays, under the learner's name. It has another under ENCODER if the encoder is
        frozen, or has only an adapter that was trained. Every input's `encoder` method returns the
        function that turns its values into numbers, and may read a tokenizer from `folder`.
        """
        learner_type = Learner.saved_as(self.learner)  # This looks up the class by its name.
        self._learner = learner_type(**self.learner_options)
        frozen_weights = {
            f"{ENCODER}.{name}": array for name, array in parts.get(ENCODER, {}).items()
        }
        self._is_fine_tuned = any(name.startswith(f"{ENCODER}.") for name in parts[self.learner])
        self._weights = frozen_weights | parts[self.learner]
        self._encode = self.input.encoder(folder, self.architecture, self._weights)

    def signals(self, rows: Sheet, reads: set[str]) -> Signals:
        """Read the input columns of new rows, issue any warnings about them, and run the model.

        `reads` names the optional outputs that the policy needs, such as "hidden" for the hidden
        states. `Input.read` gives the checked values as `table`, and the warnings as `notes`.
        """
        inputs = self.input.read(rows)
        for warning in inputs.notes:
            warn(warning, stacklevel=5)
        return self.signals_for(inputs.table, [rows], reads)

    def signals_for(self, values: pa.Table, sheets: Iterable[Sheet], reads: set[str]) -> Signals:
        """Run the model on the values that `Input.read` gave, with the optional outputs in `reads`.

        `sheets` are the tables that the values were read from, in which any images are found. The
        result marks as `unreadable` the rows that the model could not take in whole, such as a text
        that is too long or a category that training never had. It also has the encoded input, as an
        array of rows × dimensions (`embeddings`). Unless the text encoder was fine-tuned, it also
        has `features`, which holds that array as its `values` and says which of its columns are
        categories.
        """
        features, is_unreadable, unknown_shares, is_unusable = self._encode(values, sheets)
        inputs = self.input.named_columns(features)
        if unknown_shares.size:  # A text has no columns, but for its share of unknown tokens.
            inputs = {UNKNOWN_SHARE: unknown_shares}
        outputs = self._learner.outputs(self._weights, features, reads)
        return Signals(
            outputs=replace(outputs, unreadable=is_unreadable),
            features=None if self._is_fine_tuned else features,
            embeddings=features.values,
            inputs=inputs,
            lacks_score=is_unusable,
        )

    def row_keys(self, sheet: Sheet, outputs: Outputs) -> pd.Series | None:
        """Return a key for each row that equal inputs share, or None if equal inputs are common."""
        return self.input.equality_keys(self.input.read(sheet).table)
