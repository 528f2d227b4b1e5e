"""Files from the Hugging Face Hub, checked against the hashes that it stores them under."""

import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from fairsure.common.errors import FairsureError
from fairsure.store.files import checksum

# Settings and vocabularies; never a model's Python files.
SMALL_FILES = ["*.json", "*.txt", "*.model", "*.codes", "chat_template.jinja"]
DENSE_LAYERS = ["*_Dense*/model.safetensors", "*_Dense*/pytorch_model.bin"]
OTHER_FORMATS = ["onnx/*", "openvino/*", "coreml/*"]


def snapshot(repo: str, revision: str | None, patterns: list[str], kind: str = "model") -> Path:
    """The folder in the Hub's cache. The client resumes, retries and shows progress."""
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(
            repo,
            repo_type=kind,
            revision=revision,
            allow_patterns=patterns,
            ignore_patterns=OTHER_FORMATS,
        )
    )


def verify(file: Path) -> None:
    """The cache names a file by its SHA-256 if it is large, and else by its git hash."""
    # One link only: the blob may link on into a store that names files by another kind of hash.
    blob = Path(os.path.normpath(file.parent / file.readlink())) if file.is_symlink() else file
    hashes: dict[int, Callable[[], str]] = {
        64: lambda: checksum(blob),
        40: lambda: hashlib.sha1(
            b"blob %d\0" % blob.stat().st_size + blob.read_bytes()
        ).hexdigest(),
    }
    named_by_hash = blob.parent.name == "blobs" and re.fullmatch(r"\w{40}|\w{64}", blob.name)
    if named_by_hash and hashes[len(blob.name)]() != blob.name:
        raise FairsureError(
            f"The download {file} is truncated or altered. Delete {blob.resolve()} and retry."
        )


def fetch_model(name: str, revision: str | None) -> Path:
    """A model's checked files in the Hub's cache. The folder is named for its commit."""
    from huggingface_hub.errors import GatedRepoError

    try:
        folder = snapshot(name, revision, [*SMALL_FILES, "model*.safetensors", *DENSE_LAYERS])
        if not any(folder.glob("*.safetensors")):
            folder = snapshot(name, folder.name, [*SMALL_FILES, "pytorch_model*.bin"])
    except GatedRepoError as fault:
        raise FairsureError(
            f"The model {name} is gated. Accept its terms on its page at huggingface.co, then log "
            "in with `hf auth login` or set HF_TOKEN."
        ) from fault
    except Exception as fault:  # the client and its HTTP library raise many kinds
        raise FairsureError(
            f"The model {name} could not be downloaded from huggingface.co "
            f"({str(fault).strip().splitlines()[0]}). Check the name, or give a folder that holds "
            "a copy as model.encoder (--model)."
        ) from fault
    for file in folder.rglob("*"):
        verify(file)
    return folder
