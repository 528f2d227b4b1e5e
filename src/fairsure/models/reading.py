"""Texts to token ids, in pieces that an encoder can take."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from math import ceil
from typing import Any

import numpy as np

from fairsure.common.errors import FairsureError
from fairsure.models.encoder import Architecture

TEXTS_AT_ONCE = 256


@dataclass(frozen=True)
class TokenisedTexts:
    """A text is one window, unless it is long and the encoder reads it in several."""

    windows: list[np.ndarray]  # token ids
    counts: np.ndarray  # of windows, by text
    is_long: np.ndarray  # by text: whether one window could not hold it

    @property
    def ids(self) -> np.ndarray:
        return np.concatenate(self.windows)

    @property
    def lengths(self) -> np.ndarray:
        return np.array([len(window) for window in self.windows])

    def by_text(self, features: np.ndarray, architecture: Architecture) -> np.ndarray:
        """Each text's features: the mean over its windows, which are equally long."""
        starts = self.counts.cumsum() - self.counts
        means = features[starts]
        for text in np.flatnonzero(self.counts > 1):
            own = features[starts[text] : starts[text] + self.counts[text]]
            means[text] = own.mean(axis=0)
            if "Normalise" in architecture.steps:
                means[text] *= np.linalg.norm(own, axis=1).mean() / np.linalg.norm(means[text])
        return means


def read_texts(architecture: Architecture, tokenizer: Any, texts: Sequence[str]) -> TokenisedTexts:
    def cased(text: str) -> str:
        return text.lower() if architecture.lowercase else text

    most, prompted = architecture.max_tokens, [cased(architecture.prompt + text) for text in texts]
    if architecture.overflow == "cut":
        cut = _ids(tokenizer, prompted, most)
        return TokenisedTexts(cut, np.ones(len(cut), int), np.zeros(len(cut), bool))
    whole = _ids(tokenizer, prompted, None)
    is_long, pieces = np.array([len(ids) > most for ids in whole]), [[ids] for ids in whole]
    for text in np.flatnonzero(is_long):
        if architecture.overflow == "windows":
            pieces[text] = _windows(
                whole[text], most, *_frame(tokenizer, cased(architecture.prompt))
            )
        else:
            pieces[text] = _ids(tokenizer, [prompted[text]], most)
    counts = np.array([len(own) for own in pieces])
    return TokenisedTexts([window for own in pieces for window in own], counts, is_long)


def _ids(tokenizer: Any, texts: list[str], most: int | None) -> list[np.ndarray]:
    rows: list[np.ndarray] = []
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        some = texts[start : start + TEXTS_AT_ONCE]
        ids = tokenizer(some, truncation=bool(most), max_length=most)["input_ids"]
        rows += [np.array(row or [tokenizer.unk_token_id], np.int32) for row in ids]
    return rows


def _frame(tokenizer: Any, prompt: str) -> tuple[int, int]:
    """How many tokens go before a text, the prompt's too, and how many after it."""
    special = tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
    before, after = (len(list(takewhile(bool, side))) for side in (special, special[::-1]))
    return before + len(tokenizer(prompt.rstrip(), add_special_tokens=False)["input_ids"]), after


def _windows(ids: np.ndarray, most: int, before: int, after: int) -> list[np.ndarray]:
    opening, body, ending = np.split(ids, [before, len(ids) - after])
    if (room := most - before - after) < 1:
        raise FairsureError(f"The prompt leaves no room for the text in {most} tokens.")
    parts = np.array_split(body, ceil(len(body) / room))
    return [np.concatenate([opening, part, ending]) for part in parts]
