"""This module loads a Hugging Face tokenizer from a folder, and copies its files to another.

A `FairsureError` is shown to the user without a traceback.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from fairsure.common.errors import FairsureError

transformers.logging.set_verbosity_error()
# Any tokenizer may read these files, besides the vocabulary files that its class names.
COMMON_TOKENIZER_FILES = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "config.json",  # The model's config may be the only file that names the tokenizer's class.
]


def load_tokenizer(folder: Path) -> Any:
    """Load the tokenizer in `folder`, with no remote code. One with no vocabulary is an error."""
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as fault:  # transformers raises many types of exception.
        raise FairsureError(f"The tokenizer in {folder} cannot be loaded: {fault}") from fault
    # With no vocabulary file, transformers quietly builds a tokenizer of special tokens alone.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise FairsureError(f"{folder} has no vocabulary: save the tokenizer beside the model.")
    # transformers saves the BERTweet model's byte-pair merges without their counts. On loading, it
    # drops each line's last field as the count, which leaves half a pair. So they are read again.
    # `bpe_ranks` maps each byte-pair encoding (BPE) merge to its priority.
    if {len(merge) for merge in getattr(tokenizer, "bpe_ranks", ())} == {1}:
        lines = Path(tokenizer.merges_file).read_text(encoding="utf-8").split("\n")[:-1]
        tokenizer.bpe_ranks = {tuple(line.split()): rank for rank, line in enumerate(lines)}
    return tokenizer


def unknown_shares(tokenizer: Any, ids_by_text: Sequence[Any], prompt: str = "") -> np.ndarray:
    """Return, for each tokenised text, the share of its tokens that are the unknown token.

    The other special tokens are not counted, nor those of a `prompt` that went before every text.
    A tokenizer of bytes knows every text, and may name its end token as the unknown one.
    """
    unknown_id = tokenizer.unk_token_id
    if unknown_id in (None, tokenizer.eos_token_id):
        return np.zeros(len(ids_by_text))
    ids = np.concatenate([np.asarray(text_ids, np.int32) for text_ids in ids_by_text])
    text_of_token = np.repeat(np.arange(len(ids_by_text)), list(map(len, ids_by_text)))
    is_known = ~np.isin(ids, tokenizer.all_special_ids)
    n_unknown = np.bincount(text_of_token[ids == unknown_id], minlength=len(ids_by_text))
    n_known = np.bincount(text_of_token[is_known], minlength=len(ids_by_text))
    n_known = np.maximum(n_known - len(tokenizer.tokenize(prompt)), 0)
    return n_unknown / np.maximum(n_unknown + n_known, 1)


def copy_tokenizer(tokenizer: Any, source: Path, target: Path) -> None:
    """Copy the files that the tokenizer was loaded from, from `source` to the new folder `target`.

    They are copied because saving a tokenizer with transformers can change it.
    """
    target.mkdir(parents=True)
    for name in {*COMMON_TOKENIZER_FILES, *tokenizer.vocab_files_names.values()}:
        if (source / name).is_file():
            shutil.copyfile(source / name, target / name)
