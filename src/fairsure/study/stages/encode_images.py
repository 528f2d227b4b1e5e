"""This module does the work of the stage `encode` for images, with a frozen pretrained encoder.

`encode.py` explains the stage. The prepared rows hold only their images' hashes, by which the
pictures are found in the user's files.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa

from fairsure.common.errors import FairsureError
from fairsure.data.inputs.image import ImageInput
from fairsure.models.weights import read_weights, write_weights
from fairsure.records import from_json, to_json
from fairsure.store.files import read_table, to_vectors
from fairsure.study.plan.settings import Encode
from fairsure.study.stages.facts import ENCODER_FILE, Encoded
from fairsure.study.stages.task import Task


def encode_images(task: Task[Encode], pretrained_folder: Path | None) -> Encoded:
    """Write `inputs.parquet`, with each image's id and "features".

    The job for the labelled rows has the `pretrained_folder`, and stores the encoder. The job for
    the out-of-distribution rows takes it from there.
    """
    from fairsure.models.batches import Runtime
    from fairsure.models.frozen import features_by_hash, open_cache
    from fairsure.models.network import to_arrays, to_tensors
    from fairsure.models.vision import VisionArchitecture, VisionEncoder, load_vision_encoder
    from fairsure.study.stages.networks import hardware_of

    device, _ = hardware_of(task)
    if pretrained_folder:
        folder = task.output_folder
        architecture, weights = load_vision_encoder(pretrained_folder, folder)
        write_weights(folder / ENCODER_FILE, to_arrays(weights))
    else:
        folder = task.input_folder("labelled")
        saved_architecture = task.returned_by("labelled", Encoded).architecture
        architecture = from_json(VisionArchitecture, saved_architecture)
        weights = to_tensors(read_weights(folder / ENCODER_FILE))
    encoder = VisionEncoder(architecture, weights, folder)

    def encode(hashes: list[bytes]) -> np.ndarray:
        """Find the images that have these hashes, and embed them."""
        files = task.settings.images
        assert files
        images, positions = ImageInput(column=files.columns.asked_inputs[0]).find(hashes, files)
        features, is_unusable = encoder.embed(images, positions, Runtime(device.type))
        if is_unusable.any():  # They could all be read when the rows were prepared.
            raise FairsureError("An image changed after the run began. Run it again.")
        return features

    description = to_json(architecture) | {"processor": encoder.processor.to_json_string()}
    cache = open_cache(task.settings.shared, description, weights, device, task.job.code.digest())
    inputs = read_table(task.input_folder("prepare") / "inputs.parquet")
    features = features_by_hash(inputs["image"].to_pylist(), encode, cache)
    task.write_parquet("inputs", pa.table({"id": inputs["id"], "features": to_vectors(features)}))
    return Encoded(kind="features", architecture=to_json(architecture))
