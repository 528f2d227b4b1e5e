"""This benchmark times the encoding of images against transformers' feature-extraction pipeline.

Both sides run the default encoder on the CPU, in turns, on the same generated JPEG files. The
pipeline is timed at several batch sizes, and its fastest counts.
"""

import statistics
import tempfile
from pathlib import Path

import numpy as np
import transformers
from PIL import Image

from benchmarks.measuring import time_call
from fairsure.data.hub import fetch_model
from fairsure.data.images import Images
from fairsure.models.batches import Runtime
from fairsure.models.vision import VisionEncoder, load_vision_encoder
from fairsure.study.config.schema import DINOV2

N_IMAGES = 64
IMAGE_SIZE = (640, 480)
PIPELINE_BATCH_SIZES = (4, 16, 32)
ROUNDS = 5


def write_images(folder: Path) -> list[Path]:
    """Write smooth random pictures, which compress about as photographs do."""
    rng = np.random.default_rng(0)
    paths = [folder / f"{number}.jpg" for number in range(N_IMAGES)]
    for path in paths:
        Image.fromarray(rng.integers(256, size=(48, 64, 3), dtype=np.uint8)).resize(
            IMAGE_SIZE
        ).save(path)
    return paths


def main() -> None:
    """Print each side's median images per second, and their ratio."""
    model_folder = fetch_model(DINOV2, None)
    pipeline = transformers.pipeline(
        "image-feature-extraction", str(model_folder), pool=True, device="cpu"
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = write_images(folder)
        encoder = VisionEncoder(*load_vision_encoder(model_folder, folder), folder)

        def run_ours() -> None:
            """Hash the files, as a study does to find them, and encode them."""
            images = Images(list(paths))
            encoder.embed(images, range(len(images.hashes)), Runtime("cpu"))

        sides = {"fairsure": run_ours} | {
            f"pipeline, batch {size}": lambda size=size: pipeline(
                list(map(str, paths)), batch_size=size
            )
            for size in PIPELINE_BATCH_SIZES
        }
        run_ours()  # This warms up.
        rounds = [{side: time_call(work) for side, work in sides.items()} for _ in range(ROUNDS)]
    speeds = {side: N_IMAGES / statistics.median(each[side] for each in rounds) for side in sides}
    for side, speed in speeds.items():
        print(f"{side}: {speed:.1f} images a second")
    ours = speeds.pop("fairsure")
    print(f"Ratio to the fastest pipeline: {ours / max(speeds.values()):.2f}")


if __name__ == "__main__":
    main()
