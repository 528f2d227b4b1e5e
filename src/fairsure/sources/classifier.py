"""This module runs a Hugging Face classifier, or a prompted language model, on a user's rows.

It is the `Source` of a model's outputs for an *audit*, which is the analysis of a model that
fairsure did not train. It is saved with the audit's *policy*, the rule that sends uncertain rows to
a person for review, so that the same model can be run on new rows.

A `Sheet` is a user's table, and `sheet.texts(name)` reads a column as text. `Outputs` is a record
of a model's logits, hidden states and the like, and `Signals` wraps it for a policy.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from fairsure.common.errors import FairsureError
from fairsure.data.copies import find_copies
from fairsure.data.hub import fetch_model
from fairsure.data.images import Images, refuse_unusable_images, warn_of_unusable_images
from fairsure.data.sheet import Sheet
from fairsure.data.unknown_tokens import UNKNOWN_SHARE
from fairsure.records import to_json
from fairsure.sources.base import Kind, Signals, Source
from fairsure.store.files import checksum, digest
from fairsure.uncertainty.base import Outputs


@dataclass(frozen=True)
class HuggingFaceModel(Source):
    """One version of a Hugging Face model, with the way in which its outputs map to classes."""

    key = "classifier"  # the JSON key that it is saved under
    is_audited = True

    name: str  # the model's name on the Hub, or the absolute path of its folder
    version: str  # its commit on the Hub, or the checksum of its folder
    text: str  # the name of the column with the texts, or with the images
    by_output: list[str]  # the user's class for each of the model's outputs, or of the `answers`
    kind: Kind = "logits"  # what the model gives for each row
    max_tokens: int | None = None  # the length at which a text is cut
    # For a multi-label model, the name of the one output that is audited. It becomes two classes,
    # and `by_output` then has the class for "no" and the class for "yes".
    output: str | None = None
    # For a language model, `frame` is the prompt that each text is put into, already in the model's
    # chat template, and `answers` has the word that it should answer with for each class.
    frame: str | None = None
    answers: list[str] = field(default_factory=list)
    # A policy holds only for the outputs that it was certified on. So the next two are saved with
    # it, and their defaults are what policies used before they were saved.
    answer_start: str = ""  # what the chat template puts before an answer, such as a space
    # The most tokens to read if the top level of the model's config states no limit. With None, the
    # limit is looked for in its other settings.
    assumed_limit: int | None = 512
    reads_images: bool = False

    @property
    def positive(self) -> str | None:
        """The class that a multi-label model's audited output stands for, such as "toxic".

        That is the class for "yes", as against "no". It is None for any other type of model.
        """
        return self.by_output[1] if self.output else None

    @cached_property
    def classes(self) -> list[str]:
        """The classes' names in sorted order, which is the order of the logits that it returns."""
        return sorted(self.by_output)

    @cached_property
    def wanted(self) -> list[str]:  # type: ignore[override]
        """The names of the columns that it reads, which is just the one with the texts."""
        return [self.text]

    def outputs(self, sheet: Sheet, device: str = "auto", store: Path | None = None) -> Outputs:
        """Run the model on the sheet's texts, and put its outputs in the order of `classes`.

        If `store` is a folder, finished rows are saved there, under a hash of this model and the
        texts. A run that was killed can then go on where it stopped.
        """
        from fairsure.models.batches import Runtime
        from fairsure.models.classifier import classify
        from fairsure.models.prompted import answer

        if self.reads_images:
            refuse_unusable_images(sheet, self.text)
            return self._classify_images(sheet, device, store)[0]
        texts = sheet.texts(self.text).to_pylist()
        # `digest` hashes this model's fields and the texts.
        progress_folder = None if store is None else store / digest([to_json(self), texts])
        runtime = Runtime(device, progress_folder)  # The device "auto" is a GPU if one works.
        folder = self._find_folder()
        if self.frame:
            # A language model is prompted, and its logits are the answer words' log-probabilities.
            answers = [self.answer_start + word for word in self.answers]
            outputs = answer(
                folder, self.frame, answers, texts, self.max_tokens, runtime, self.assumed_limit
            )
        else:
            # This runs a sequence classifier, and gives its logits and last hidden states.
            outputs = classify(
                folder, texts, self.max_tokens, self.output, runtime, self.assumed_limit
            )
        return self._in_class_order(outputs)

    def _classify_images(
        self, sheet: Sheet, device: str, store: Path | None
    ) -> tuple[Outputs, np.ndarray]:
        """Do for images what `outputs` does, and also return a mask of the unusable ones."""
        from fairsure.models.batches import Runtime
        from fairsure.models.classifier import classify_images

        images = Images.of(sheet, self.text)
        progress_folder = None
        if store:
            reading_order = images.in_reading_order(range(len(images)))
            progress_folder = store / digest([to_json(self), images.checksum(), reading_order])
        runtime = Runtime(device, progress_folder)
        outputs, is_unusable = classify_images(self._find_folder(), images, self.output, runtime)
        return self._in_class_order(outputs), is_unusable

    def _in_class_order(self, outputs: Outputs) -> Outputs:
        """Put the model's outputs in the order of `classes`."""
        class_order = np.argsort(np.array(self.by_output, object))
        # The last linear layer's weights are classes × hidden units, or empty if the logits are not
        # linear in the hidden state.
        last_layer = outputs.output_weights
        if last_layer.size:
            last_layer = last_layer[class_order]
        return replace(outputs, logits=outputs.logits[:, class_order], output_weights=last_layer)

    def signals(self, rows: Sheet, reads: set[str]) -> Signals:
        """Run the model on new rows.

        `reads` names the optional outputs that the policy needs, such as hidden states. It is
        ignored here, since this model always gives all that it has.
        """
        if self.reads_images:
            outputs, is_unusable = self._classify_images(rows, "auto", None)
            warn_of_unusable_images(rows, self.text, is_unusable)
            return Signals(outputs, lacks_score=is_unusable if is_unusable.any() else None)
        outputs = self.outputs(rows)
        return Signals(outputs, inputs=self.inputs_from(outputs))

    def inputs_from(self, outputs: Outputs) -> dict[str, np.ndarray]:
        """Return, by its name, each text's share of tokens that the model does not know."""
        return {} if self.reads_images else {UNKNOWN_SHARE: outputs.unknown_shares}

    def copies(self, sheet: Sheet, outputs: Outputs, rows: pd.DataFrame) -> np.ndarray | None:
        """Find the rows that are copies of each other, by their texts or their images' content."""
        if self.reads_images:
            return find_copies([Images.of(sheet, self.text).keys.to_numpy()], rows)
        return super().copies(sheet, outputs, rows)

    def _find_folder(self) -> Path:
        """Return the folder with the audited version of the model, downloading it if need be.

        `fetch_model` downloads it from the Hugging Face Hub. A local folder whose checksum has
        changed since the audit is an error.
        """
        folder = Path(self.name)
        if not folder.is_absolute():
            return fetch_model(self.name, self.version)
        if not folder.is_dir() or checksum(folder) != self.version:
            raise FairsureError(
                f"{folder} no longer holds the model that was audited. Put that model back, or "
                "audit the new one."
            )
        return folder
