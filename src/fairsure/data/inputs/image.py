"""This module reads a column of images as model input, and embeds them with a pretrained network.

The values that `read` gives are the images' hashes, so a study's cache holds no picture and no
path. Whatever needs the pictures finds them by those hashes in the user's tables, each a `Sheet`.
`base.py` explains the interface `Input`.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fairsure.common.errors import FairsureError
from fairsure.data.features import FeatureMatrix
from fairsure.data.images import Images, refuse_unusable_images, warn_of_unusable_images
from fairsure.data.inputs.base import EncodedRows, Encoder, EncoderInput, InputValues
from fairsure.data.sheet import Sheet
from fairsure.records import from_json
from fairsure.store.files import Json


class ImageInput(EncoderInput):
    """A model input that is one column of images."""

    name = "image"  # the config key that asks for this input
    noun = "image"  # what a warning calls one row's input

    column: str = "image"

    @classmethod
    def refuse_unusable(cls, sheet: Sheet, columns: Sequence[str]) -> None:
        """Raise one error for all the images that are missing, damaged or too large."""
        refuse_unusable_images(sheet, cls(column=columns[0]).column_in(sheet))

    @classmethod
    def arrays_to_compare(cls, sheet: Sheet, columns: Sequence[str]) -> list[np.ndarray]:
        """Return the images' hashes, so that copies are found whatever their files are called."""
        return [Images.of(sheet, columns[0]).keys.to_numpy()]

    def read(self, sheet: Sheet) -> InputValues:
        """Read the images' hashes into the column "image". That of a missing image is null."""
        hashes = Images.of(sheet, self.column_in(sheet)).hashes
        return InputValues(pa.table({"image": pa.array(hashes, pa.binary())}))

    def find(
        self, hashes: Sequence[bytes | None], sheets: Iterable[Sheet]
    ) -> tuple[Images, list[int]]:
        """Return the images of the user's tables, and the position among them of each hash."""
        images = Images.joined(Images.of(sheet, self.column_in(sheet)) for sheet in sheets)
        position_by_hash = {each: position for position, each in enumerate(images.hashes)}
        if not position_by_hash.keys() >= set(hashes):
            raise FairsureError("An image changed after the run began. Run it again.")
        return images, [position_by_hash[each] for each in hashes]

    def encoder(self, folder: Path, architecture: Json | None, weights: Json) -> Encoder:
        """Return a function that embeds images on the CPU with a saved model's pretrained network.

        Its preprocessing is in the model's `folder`, and its arrays are those in `weights` whose
        names begin with "encoder.".
        """
        from fairsure.models.batches import Runtime
        from fairsure.models.network import to_tensors
        from fairsure.models.vision import VisionArchitecture, VisionEncoder

        network = VisionEncoder(
            from_json(VisionArchitecture, architecture), to_tensors(weights, "encoder."), folder
        )

        def encode(table: pa.Table, sheets: Iterable[Sheet]) -> EncodedRows:
            """Embed the images that have the table's hashes, and warn of any unusable ones."""
            sheets = list(sheets)
            images, positions = self.find(table["image"].to_pylist(), sheets)
            features, is_unusable = network.embed(images, positions, Runtime("cpu"))
            if not is_unusable.any():
                return EncodedRows(FeatureMatrix(features), unreadable=np.empty(0))
            (new_rows,) = sheets  # A study has refused any such image in its own files.
            warn_of_unusable_images(new_rows, self.column_in(new_rows), is_unusable)
            return EncodedRows(FeatureMatrix(features), np.empty(0), is_unusable=is_unusable)

        return encode

    def equality_keys(self, table: pa.Table) -> pd.Series:
        """Return the images' hashes, as the keys by which rows with equal inputs are found."""
        return table["image"].to_pandas()
