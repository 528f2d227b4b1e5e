"""This module turns texts into token ids, in pieces that are short enough for an encoder.

A *window* is one such piece: a complete input for the encoder, with its special tokens and any
prompt. An `Architecture` describes the encoder. Its `max_tokens` is the longest window, its
`prompt` is a fixed string that goes before every text, its `lowercase` says whether to put texts in
lower case, and its `overflow` says what becomes of a longer text:

- "cut": it is truncated, and nothing marks it.
- "windows": it is split into several windows, whose features are averaged.
- "review": it is truncated, and marked so that a person decides it in place of the model.

A `FairsureError` is shown to the user without a traceback.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from math import ceil
from typing import Any

import numpy as np

from fairsure.common.errors import FairsureError
from fairsure.models.encoder import Architecture
from fairsure.models.tokenizer import unknown_shares

TEXTS_PER_TOKENIZER_CALL = 256


@dataclass(frozen=True)
class TokenisedTexts:
    """The windows of some texts. Each text has one, unless it is long and is read in several."""

    windows: list[np.ndarray]  # each window's token ids, in the order of the texts
    window_counts: np.ndarray  # each text's number of windows
    is_long: np.ndarray  # whether each text exceeded one window; always false under "cut"
    unknown_shares: np.ndarray  # each text's share of tokens that the tokenizer does not know

    @property
    def ids(self) -> np.ndarray:
        """The token ids of all the windows, end to end."""
        return np.concatenate(self.windows)

    @property
    def lengths(self) -> np.ndarray:
        """The number of tokens in each window."""
        return np.array([len(window) for window in self.windows])

    def average_by_text(self, features: np.ndarray, architecture: Architecture) -> np.ndarray:
        """Average over each text's windows, from windows × features to texts × features.

        The mean is unweighted, since a text's windows differ in length by at most one token. If the
        encoder normalises its vectors, the mean is rescaled to the windows' mean norm.
        """
        first_windows = self.window_counts.cumsum() - self.window_counts
        means = features[first_windows]
        for text_index in np.flatnonzero(self.window_counts > 1):
            start = first_windows[text_index]
            window_features = features[start : start + self.window_counts[text_index]]
            means[text_index] = window_features.mean(axis=0)
            # `steps` names the encoder's final layers, and "Normalise" scales to unit length.
            if "Normalise" in architecture.steps:
                mean_norm = np.linalg.norm(window_features, axis=1).mean()
                means[text_index] *= mean_norm / np.linalg.norm(means[text_index])
        return means


def read_texts(architecture: Architecture, tokenizer: Any, texts: Sequence[str]) -> TokenisedTexts:
    """Tokenise texts into windows, by the encoder's prompt, casing and rule for long texts."""

    def apply_casing(text: str) -> str:
        """Put the text in lower case if the encoder wants that."""
        return text.lower() if architecture.lowercase else text

    max_tokens = architecture.max_tokens
    prompt = apply_casing(architecture.prompt)
    prompted_texts = [apply_casing(architecture.prompt + text) for text in texts]
    if architecture.overflow == "cut":
        windows = _tokenise(tokenizer, prompted_texts, max_tokens)
        return TokenisedTexts(
            windows=windows,
            window_counts=np.ones(len(windows), int),
            is_long=np.zeros(len(windows), bool),
            unknown_shares=unknown_shares(tokenizer, windows, prompt),
        )
    uncut_ids = _tokenise(tokenizer, prompted_texts, max_tokens=None)
    is_long = np.array([len(ids) > max_tokens for ids in uncut_ids])
    windows_by_text = [[ids] for ids in uncut_ids]
    for index in np.flatnonzero(is_long):
        if architecture.overflow == "windows":
            n_before, n_after = _count_tokens_around(tokenizer, prompt)
            windows_by_text[index] = _split_windows(uncut_ids[index], max_tokens, n_before, n_after)
        else:
            windows_by_text[index] = _tokenise(tokenizer, [prompted_texts[index]], max_tokens)
    return TokenisedTexts(
        windows=[window for text_windows in windows_by_text for window in text_windows],
        window_counts=np.array([len(text_windows) for text_windows in windows_by_text]),
        is_long=is_long,
        unknown_shares=unknown_shares(tokenizer, uncut_ids, prompt),
    )


def _tokenise(tokenizer: Any, texts: list[str], max_tokens: int | None) -> list[np.ndarray]:
    """Return each text's token ids, with the special tokens, truncated to `max_tokens` if given.

    A text that gives no tokens at all gets the unknown token, so that none is empty.
    """
    ids_by_text: list[np.ndarray] = []
    for start in range(0, len(texts), TEXTS_PER_TOKENIZER_CALL):
        batch = texts[start : start + TEXTS_PER_TOKENIZER_CALL]
        for ids in tokenizer(batch, truncation=bool(max_tokens), max_length=max_tokens)[
            "input_ids"
        ]:
            ids_by_text.append(np.array(ids if ids else [tokenizer.unk_token_id], np.int32))
    return ids_by_text


def _count_tokens_around(tokenizer: Any, prompt: str) -> tuple[int, int]:
    """Return how many tokens go before any text, the prompt's included, and how many after it.

    The special tokens, such as [CLS] and [SEP], are counted around an arbitrary sample text.
    """
    is_special = tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
    n_leading_special = len(list(takewhile(bool, is_special)))
    n_trailing_special = len(list(takewhile(bool, reversed(is_special))))
    n_prompt_tokens = len(tokenizer(prompt.rstrip(), add_special_tokens=False)["input_ids"])
    return n_leading_special + n_prompt_tokens, n_trailing_special


def _split_windows(
    ids: np.ndarray, max_tokens: int, n_before: int, n_after: int
) -> list[np.ndarray]:
    """Split one long text's token ids into the fewest windows, of nearly equal length.

    The first `n_before` and last `n_after` ids are the special tokens and the prompt, which every
    window repeats.
    """
    opening, body, ending = np.split(ids, [n_before, len(ids) - n_after])
    room_for_text = max_tokens - n_before - n_after
    if room_for_text < 1:
        raise FairsureError(
            f"The prompt leaves no room for the text in {max_tokens} tokens. Shorten the prompt."
        )
    pieces = np.array_split(body, ceil(len(body) / room_for_text))
    return [np.concatenate([opening, piece, ending]) for piece in pieces]
