"""This module runs a pretrained Hugging Face vision model on images, with its own preprocessing.

The model is either an *encoder*, which gives each image's features, or a classifier that is being
audited. `Images` reads the pictures a batch at a time, so only the results stay in memory.
`run_in_batches` uses a GPU only if that gives the CPU's outputs, and a `Runtime` says where to run.
"""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor

from fairsure.common.errors import FairsureError
from fairsure.data.decoding import UnusableImageError
from fairsure.data.images import Images
from fairsure.models.batches import Arrays, Runtime, concatenate, run_in_batches
from fairsure.models.padded import safe_config
from fairsure.models.pretrained import load_encoder

PROCESSOR_FOLDER = "processor"  # where a study or a saved model keeps the preprocessing's settings
TOKENS_PER_IMAGE = 256  # Batches are sized as if each image were a text of this length.
BLANK_SIZE = (224, 224)  # of the picture that takes the place of an unusable one
# The features are the model's own pooled output, the state of its class token, the mean over its
# patches, or for a model of both texts and images, such as CLIP, its embedding of the image.
Pooling = Literal["pooler", "first", "mean", "embedding"]
ModelInputs = dict[str, Tensor]  # such as "pixel_values"


def load_processor(folder: Path) -> Any:
    """Load a model's preprocessing, with no remote code.

    It is always Pillow's, so that the features do not depend on whether torchvision is installed.
    """
    try:
        return transformers.AutoImageProcessor.from_pretrained(
            folder, backend="pil", trust_remote_code=False
        )
    except Exception as fault:  # transformers raises many types of exception.
        raise FairsureError(
            f"{folder} holds no model of images whose preprocessing can be loaded: {fault}"
        ) from fault


def run_on_images(
    model: Any,
    processor: Any,
    read_outputs: Callable[[ModelInputs], Arrays],
    images: Images,
    positions: Sequence[int],
    runtime: Runtime,
) -> tuple[Arrays, np.ndarray]:
    """Return the outputs for the images at these positions, and a mask of the unusable ones.

    `read_outputs` runs the `model` on one batch. An unusable image gets a blank one's outputs.
    """
    distinct = images.in_reading_order(set(positions))
    is_unusable = np.zeros(len(distinct), bool)

    def preprocess(image: Any) -> ModelInputs:
        """Resize and normalise one image as the model asks, as a batch of one."""
        if isinstance(image, UnusableImageError):
            image = Image.new("RGB", BLANK_SIZE)
        return dict(processor(image, return_tensors="pt"))

    def forward(rows: np.ndarray) -> Arrays:
        """Run the model on these entries of `distinct`. Only those of one size can go together."""
        decoded = images.decoded([distinct[row] for row in rows], pool)
        is_unusable[rows] = [isinstance(image, UnusableImageError) for image in decoded]
        outputs = []
        for _, alike in groupby(pool.map(preprocess, decoded), lambda x: x["pixel_values"].shape):
            singles = list(alike)
            batch = {name: torch.cat([each[name] for each in singles]) for name in singles[0]}
            outputs.append(read_outputs({name: batch[name].to(model.device) for name in batch}))
        return concatenate(outputs)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        outputs = run_in_batches(model, forward, np.full(len(distinct), TOKENS_PER_IMAGE), runtime)
    row_by_position = {position: row for row, position in enumerate(distinct)}
    rows = [row_by_position[position] for position in positions]
    return {name: values[rows] for name, values in outputs.items()}, is_unusable[rows]


@dataclass(frozen=True)
class VisionArchitecture:
    """All that defines an image encoder, apart from its weights and its preprocessing."""

    config: dict[str, Any]  # the model's Hugging Face config
    pooling: Pooling

    def features(self, model: Any, inputs: ModelInputs) -> Tensor:
        """Run the model on a batch, and return images × features."""
        run = model.get_image_features if self.pooling == "embedding" else model
        outputs = run(**inputs)
        if self.pooling == "first":
            return outputs.last_hidden_state[:, 0]
        if self.pooling == "mean":
            states = outputs.last_hidden_state  # by patch and feature, or by feature and pixel
            return states.mean(dim=1) if states.ndim == 3 else states.mean(dim=(2, 3))
        return outputs.pooler_output.flatten(1)


def _choose_pooling(model: Any, has_trained_pooler: bool, example: ModelInputs) -> Pooling:
    """Find how a model's outputs are best made into one vector, by running it on an example."""
    if hasattr(model, "get_image_features"):
        return "embedding"
    # A pooler that has no weights, as in ResNet or DINOv2, shows only in the outputs.
    is_pooled = getattr(model(**example), "pooler_output", None) is not None
    if is_pooled and (has_trained_pooler or getattr(model, "pooler", None) is None):
        return "pooler"
    return "first" if any(name.endswith("cls_token") for name in model.state_dict()) else "mean"


@torch.no_grad()
def load_vision_encoder(folder: Path, target: Path) -> tuple[VisionArchitecture, dict[str, Tensor]]:
    """Return the architecture and weights in `folder`, and save its preprocessing in `target`."""
    processor = load_processor(folder)
    model, has_pooler = load_encoder(folder)
    config = json.loads(model.config.to_json_string(use_diff=False))
    config.pop("_name_or_path", None)
    example = dict(processor(Image.radial_gradient("L").convert("RGB"), return_tensors="pt"))
    try:
        architecture = VisionArchitecture(config, _choose_pooling(model, has_pooler, example))
        first, second = (architecture.features(model, example) for _ in range(2))
    except (AttributeError, TypeError, ValueError) as fault:
        raise FairsureError(
            f"The model in {folder} gives no features of images: {fault}"
        ) from fault
    if not torch.allclose(first, second, atol=1e-4):
        raise FairsureError(
            f"The model in {folder} does not give one fixed vector for an image, as when it masks "
            "parts at random. Give another encoder."
        )
    processor.save_pretrained(target / PROCESSOR_FOLDER)
    return architecture, {name: tensor.clone() for name, tensor in model.state_dict().items()}


class VisionEncoder:
    """A frozen image encoder, as a study or a saved model stores it."""

    def __init__(
        self, architecture: VisionArchitecture, weights: dict[str, Tensor], folder: Path
    ) -> None:
        """Build the model with these weights. `folder` has its preprocessing."""
        self.architecture = architecture
        self.processor = load_processor(folder / PROCESSOR_FOLDER)
        config = safe_config(architecture.config)
        self.model = transformers.AutoModel.from_config(config, trust_remote_code=False)
        self.model.float().eval().load_state_dict(weights)
        if config.model_type == "dinov2":
            # Its features are its first token's, and the last MLP works on each token alone. So
            # that need not see the others, which saves a twentieth of the arithmetic.
            last_norm = self.model.encoder.layer[-1].norm2
            last_norm.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])

    def embed(
        self, images: Images, positions: Sequence[int], runtime: Runtime
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the features of the images at these positions, and a mask of the unusable ones."""

        def read_features(inputs: ModelInputs) -> Arrays:
            """Copy a batch's features, which may be a slice of a much larger tensor."""
            return {"features": self.architecture.features(self.model, inputs).cpu().numpy().copy()}

        outputs, is_unusable = run_on_images(
            self.model, self.processor, read_features, images, positions, runtime
        )
        return outputs["features"], is_unusable
