"""This module keeps a whole data set on the device, and cuts batches from it there.

The data set is `Features`, with a vector for each row, or `Tokens`, with a text for each row. In
their methods, `rows` are indices into the data set.

A batch of texts is *packed*: their tokens lie end to end, with no padding. It ends with the
*filler*, a dummy text whose results nothing reads. The filler is empty unless the batch must have
one of a few fixed shapes. That is so for CUDA graphs, each of which replays one shape only.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairsure.data.features import FeatureMatrix

TOKEN_COUNT_MULTIPLE = 64  # A batch of fixed shape has a multiple of this many tokens.
FEATURE_ROWS_PER_BATCH = 4096  # for inference
# For inference, these limit a batch's number of texts times the length of its longest.
MAX_PADDED_TOKENS_ON_GPU = 32768
MAX_PADDED_TOKENS_ON_CPU = 1024


class Shape(NamedTuple):
    """The sizes of a batch, which are all that the CPU has to know in order to run it on a GPU."""

    rows: int  # the number of rows, without the filler
    tokens: int = 0  # the number of tokens, with the filler's; 0 for features
    longest: int = 0  # a length in tokens that no text exceeds; 0 for features


@dataclass(frozen=True)
class Packed:
    """A batch of texts whose tokens lie end to end, with the filler's last."""

    ids: Tensor  # each token's id in the vocabulary
    positions: Tensor  # each token's position within its text
    text_indices: Tensor  # the index within the batch of each token's text
    offsets: Tensor  # int32: where each text starts, then where the filler starts and ends
    shape: Shape

    def padded(self, values: Tensor, fill: float = 0) -> Tensor:
        """Rearrange `values` from tokens × … to texts × longest × …, padding on the right.

        The filler must be empty.
        """
        n_texts, longest = self.shape.rows, self.shape.longest
        padded = values.new_full((n_texts * longest, *values.shape[1:]), fill)
        return padded.index_copy_(0, self.padded_indices(), values).unflatten(0, (n_texts, longest))

    def padded_indices(self) -> Tensor:
        """Return each token's index in a padded array of texts × longest that is flattened."""
        return self.text_indices * self.shape.longest + self.positions

    def mask(self) -> Tensor:
        """Return the attention mask, as texts × longest: true for tokens, and false for padding."""
        return self.padded(torch.ones_like(self.ids, dtype=torch.bool))


class Features:
    """A data set of feature vectors on the device, with categories stored as integer codes."""

    def __init__(self, features: FeatureMatrix, device: torch.device) -> None:
        """Move the matrix to the device, with what is needed to one-hot encode its categories.

        A `FeatureMatrix` stores each numeric column as it is, and each categorical column as one
        column of integer codes. Its `expansion` gives the two arrays that are described below.
        """
        self.device = device
        self.values = torch.from_numpy(features.values).to(device)  # rows × stored columns
        self.width = features.width  # the number of features after one-hot encoding
        # If any column is categorical, these two give each one-hot encoded feature's stored column,
        # and its category's code. The code is negative for a feature that is a number.
        self._columns_and_codes: list[Tensor] = []
        if any(features.levels):  # `levels` has each column's number of categories, or 0.
            self._columns_and_codes = [
                torch.from_numpy(array).to(device) for array in features.expansion()
            ]

    def take(self, rows: Tensor) -> Tensor:
        """Return these rows' features, as rows × `width`, with the categories one-hot encoded."""
        values = self.values.index_select(0, rows)
        if not self._columns_and_codes:
            return values
        columns, codes = self._columns_and_codes
        repeated_values = values.index_select(1, columns)
        is_numeric = codes < 0
        return torch.where(is_numeric, repeated_values, repeated_values == codes)

    def __len__(self) -> int:
        """Return the number of rows in the data set."""
        return len(self.values)

    def shape(self, rows: np.ndarray, fixed: bool = False) -> Shape:
        """Return the shape of a batch of these rows.

        `fixed` is ignored. It is here to match `Tokens.shape`, where it rounds up the tokens.
        """
        return Shape(rows=len(rows))

    def chunks(self, rows: np.ndarray) -> list[np.ndarray]:
        """Cut the rows into batches for inference, and return each one's positions in `rows`."""
        batch_starts = range(FEATURE_ROWS_PER_BATCH, len(rows), FEATURE_ROWS_PER_BATCH)
        return np.split(np.arange(len(rows)), batch_starts)


class Tokens:
    """A data set of tokenised texts on the device."""

    def __init__(self, ids: np.ndarray, lengths: np.ndarray, device: torch.device) -> None:
        """Move the texts to the device, given their token ids end to end and each one's length."""
        self.device = device
        self.lengths = lengths.astype(np.int64)
        self.longest = int(lengths.max())
        self._ids = torch.tensor(ids, dtype=torch.int32, device=device)
        self._device_lengths = torch.tensor(self.lengths, device=device)
        self._starts = self._device_lengths.cumsum(0) - self._device_lengths  # indices in `_ids`

    def __len__(self) -> int:
        """Return the number of texts in the data set."""
        return len(self.lengths)

    def shape(self, rows: np.ndarray, fixed: bool = False) -> Shape:
        """Return the shape of a batch of these texts.

        With `fixed`, a filler of at least one token rounds up the number of tokens, and `longest`
        is the same for every batch. That leaves few distinct shapes.
        """
        lengths = self.lengths[rows]
        n_tokens = int(lengths.sum())
        if fixed:
            return Shape(
                rows=len(rows),
                tokens=(n_tokens // TOKEN_COUNT_MULTIPLE + 1) * TOKEN_COUNT_MULTIPLE,
                longest=max(self.longest, TOKEN_COUNT_MULTIPLE),  # The filler may be the longest.
            )
        return Shape(rows=len(rows), tokens=n_tokens, longest=int(lengths.max()))

    def chunks(self, rows: np.ndarray) -> list[np.ndarray]:
        """Cut the texts into batches for inference, and return each one's positions in `rows`.

        Texts of similar length go together. Attention pads a batch to its longest text, so the
        limit is on texts × longest. A text that exceeds it alone gets a batch of its own.
        """
        is_gpu = self.device.type == "cuda"
        max_tokens = MAX_PADDED_TOKENS_ON_GPU if is_gpu else MAX_PADDED_TOKENS_ON_CPU
        order = np.argsort(self.lengths[rows], kind="stable")
        sorted_lengths = self.lengths[rows][order]
        boundaries = [0]
        while boundaries[-1] < len(rows):
            start = boundaries[-1]
            next_lengths = sorted_lengths[start : start + max_tokens]
            # The padded size of a batch of the next 1, 2, … texts, whose last is its longest.
            padded_sizes = next_lengths * np.arange(1, len(next_lengths) + 1)
            boundaries.append(start + max(1, int((padded_sizes <= max_tokens).sum())))
        return np.split(order, boundaries[1:-1])

    def pack(self, rows: Tensor, shape: Shape) -> Packed:
        """Gather these texts into a packed batch, with a filler that makes up `shape.tokens`."""
        ends = self._device_lengths[rows].cumsum(0)
        offsets = torch.cat([ends.new_zeros(1), ends, ends.new_full((1,), shape.tokens)])
        token_indices = torch.arange(shape.tokens, device=self.device)
        text_indices = torch.searchsorted(ends, token_indices, right=True)
        # The filler repeats the first token of the last text, always at position 0.
        is_real_token = text_indices < shape.rows
        positions = (token_indices - offsets[text_indices]) * is_real_token
        text_starts = self._starts[rows][text_indices.clamp(max=shape.rows - 1)]
        return Packed(
            ids=self._ids[text_starts + positions],
            positions=positions,
            text_indices=text_indices,
            offsets=offsets.int(),
            shape=shape,
        )


Inputs = Features | Tokens  # a data set of either kind
