"""Generated pictures, and tiny vision models with random weights."""

import io

import numpy as np
import pandas as pd
from PIL import Image


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def noise(width=40, height=30, seed=0):
    return Image.fromarray(
        np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype="uint8")
    )


def photos(size=240, seed=0):
    """The class sets a picture's red, and the group its blue. They agree 70% of the time."""
    rng = np.random.default_rng(seed)
    label = rng.integers(2, size=size)
    group = np.where(rng.random(size) < 0.7, label, 1 - label)
    colours = np.c_[100 + 50 * label, np.full(size, 120), 90 + 70 * group] + rng.normal(
        0, 15, (size, 3)
    )
    pixels = colours[:, None, None] + rng.normal(0, 20, (size, 18, 24, 3))
    records = [
        {"bytes": encoded(Image.fromarray(each.clip(0, 255).astype("uint8"))), "path": f"{n}.png"}
        for n, each in enumerate(pixels)
    ]
    names = {"label": np.array(["no", "yes"])[label], "group": np.array(["a", "b"])[group]}
    return pd.DataFrame({"image": records, **names})


def as_files(rows, table):
    """Write the pictures into a folder beside a CSV file that has their paths."""
    (table.parent / table.stem).mkdir(parents=True)
    for record in rows["image"]:
        (table.parent / table.stem / record["path"]).write_bytes(record["bytes"])
    paths = [f"{table.stem}/{record['path']}" for record in rows["image"]]
    rows.assign(image=paths).to_csv(table, index=False)
    return table


def vision_model(folder, kind="dinov2", is_classifier=False):
    import torch
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 32, "image_size": 16, "patch_size": 8}
    settings = {
        "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
        "clip": {
            "vision_config": sizes,
            "text_config": sizes | {"vocab_size": 50},
            "projection_dim": 8,
        },
    }.get(kind, sizes | {"initializer_range": 0.1})
    config = transformers.AutoConfig.for_model(kind, id2label={0: "yes", 1: "no"}, **settings)
    auto = transformers.AutoModelForImageClassification if is_classifier else transformers.AutoModel
    torch.manual_seed(0)
    auto.from_config(config).save_pretrained(folder)
    square = {"height": 16, "width": 16}
    transformers.BitImageProcessorPil(size={"shortest_edge": 18}, crop_size=square).save_pretrained(
        folder
    )
    return folder
