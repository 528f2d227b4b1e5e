"""This module downloads files from the Hugging Face Hub, and checks them against their hashes.

The Hub's client keeps a local cache. A *snapshot* there is a folder for one commit of a repository.
Its files are links to *blobs*, which hold the content and are named by its hash.
"""

import hashlib
import os
import re
from pathlib import Path

from fairsure.common.errors import FairsureError
from fairsure.common.options import setting
from fairsure.store.files import checksum

# These are a model's settings and vocabularies. Its Python files are never downloaded.
CONFIG_FILES = ["*.json", "*.txt", "*.model", "*.codes", "chat_template.jinja"]
# A sentence-transformers model keeps the dense layers that follow its pooling in these files.
DENSE_LAYER_FILES = ["*_Dense*/model.safetensors", "*_Dense*/pytorch_model.bin"]
# These folders hold the same model exported for other runtimes, and are skipped.
EXPORTED_FILES = ["onnx/*", "openvino/*", "coreml/*"]
# Matches a name as long as a hash in hexadecimal: 40 characters for git's SHA-1, such as
# "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391", or 64 for SHA-256.
HASH_NAME = re.compile(r"\w{40}|\w{64}")
SHA256_CHARACTERS = 64


def snapshot(
    repo: str, revision: str | None, patterns: list[str], repo_type: str = "model"
) -> Path:
    """Download a repository's files that match the glob patterns, and return their snapshot.

    `revision` is a commit, branch or tag, and None is the default branch. The Hub's client resumes,
    retries and shows progress.
    """
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(
            repo,
            repo_type=repo_type,
            revision=revision,
            allow_patterns=patterns,
            ignore_patterns=EXPORTED_FILES,
        )
    )


def verify(file: Path) -> None:
    """Raise an error if a downloaded file's content does not have the hash that names its blob.

    The cache names a large file by its SHA-256, and a small one by its git hash. A file that does
    not lead to such a blob is not checked.
    """
    # Only one link is followed, since the blob may itself be a link to a file that is named by
    # another kind of hash.
    blob = Path(os.path.normpath(file.parent / file.readlink())) if file.is_symlink() else file
    if blob.parent.name != "blobs" or not HASH_NAME.fullmatch(blob.name):
        return
    # `checksum` gives a file's SHA-256.
    is_named_by_sha256 = len(blob.name) == SHA256_CHARACTERS
    content_hash = checksum(blob) if is_named_by_sha256 else _git_hash(blob)
    if content_hash != blob.name:
        raise FairsureError(
            f"The download {file} is truncated or altered. Delete {blob.resolve()} and retry."
        )


def _git_hash(file: Path) -> str:
    """Hash a file as git does, which is the SHA-1 of a header with its size, and its content."""
    header = b"blob %d\0" % file.stat().st_size
    return hashlib.sha1(header + file.read_bytes()).hexdigest()


def fetch_model(name: str, revision: str | None) -> Path:
    """Download and verify a model's files, and return their snapshot, which is named by its commit.

    `name` is the model's repository, and `revision` a commit, branch or tag. The weights are taken
    in the safetensors format if the model has it, and else in PyTorch's. In the last message,
    `model.encoder` is the config key that names the model, and `setting` writes the option `model`
    as the user would type it.
    """
    from huggingface_hub.errors import GatedRepoError

    try:
        folder = snapshot(name, revision, [*CONFIG_FILES, "model*.safetensors", *DENSE_LAYER_FILES])
        if not any(folder.glob("*.safetensors")):
            commit = folder.name
            folder = snapshot(name, commit, [*CONFIG_FILES, "pytorch_model*.bin"])
    except GatedRepoError as error:
        raise FairsureError(
            f"The model {name} is gated. Accept its terms on its page at huggingface.co, then log "
            "in with `hf auth login` or set HF_TOKEN."
        ) from error
    except Exception as error:  # The client and its HTTP library raise many types of error.
        raise FairsureError(
            f"The model {name} could not be downloaded from huggingface.co "
            f"({str(error).strip().splitlines()[0]}). Check the name, or give a folder that holds "
            f"a copy as model.encoder ({setting('model')})."
        ) from error
    for file in folder.rglob("*"):
        verify(file)
    return folder
