"""This module deals with texts in a script that a model's tokenizer cannot read.

A tokenizer turns each word that it cannot spell into one *unknown token*, such as "[UNK]". Texts
that consist of those all look alike to the model, so whatever it decides about them is a guess.
`setting` writes an option as the user would type it.
"""

import numpy as np

from fairsure.common.errors import FairsureError
from fairsure.common.options import setting

# A policy treats each text's share of unknown tokens as an input column with this name, and sends
# the text to a person if it is above the limit.
UNKNOWN_SHARE = "share of unknown tokens"
MAX_UNKNOWN_SHARE = 0.5
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def check_unknown_shares(unknown_shares: np.ndarray) -> list[str]:
    """Raise an error if the model cannot read most of the texts, or return a warning for any."""
    is_illegible = unknown_shares > MAX_UNKNOWN_SHARE
    if not is_illegible.any():
        return []
    problem = (
        f"The model cannot read {is_illegible.sum():,} of {len(is_illegible):,} texts: most of "
        "their tokens are unknown to it, as in a script that it was not made for."
    )
    remedy = f"Give a multilingual model, such as {setting('model', MULTILINGUAL_ENCODER)}."
    if is_illegible.mean() > 0.5:
        raise FairsureError(f"{problem} {remedy}")
    return [f"{problem} The tables count its guesses, and a policy sends them to review. {remedy}"]
