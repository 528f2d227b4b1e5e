"""A data set on the device, and batches cut from it without leaving the device."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairsure.data.features import FeatureMatrix

BUCKET = 64  # token counts are rounded up to this, so that a few graphs serve every batch


class Shape(NamedTuple):
    """All that the host has to know about a batch."""

    rows: int
    tokens: int = 0
    longest: int = 0


@dataclass(frozen=True)
class Packed:
    """Texts end to end. Any tokens left over form one last filler text that nothing reads."""

    ids: Tensor
    positions: Tensor  # of each token in its text
    texts: Tensor  # the text that each token belongs to
    offsets: Tensor  # int32, where each text starts: rows + 2 values with the filler and the end
    shape: Shape

    def padded(self, values: Tensor, fill: float = 0) -> Tensor:
        """Per-token values as rows × longest × …; only for batches with no filler."""
        rows, _, longest = self.shape
        table = values.new_full((rows * longest, *values.shape[1:]), fill)
        return table.index_copy_(0, self.slots(), values).unflatten(0, (rows, longest))

    def slots(self) -> Tensor:
        return self.texts * self.shape.longest + self.positions

    def mask(self) -> Tensor:
        return self.padded(torch.ones_like(self.ids, dtype=torch.bool))


class Features:
    def __init__(self, features: FeatureMatrix, device: torch.device) -> None:
        self.values, self.device = torch.from_numpy(features.values).to(device), device
        self.width = features.width
        expansion = features.expansion() if any(features.levels) else ()
        self._expansion = [torch.from_numpy(part).to(device) for part in expansion]

    def take(self, rows: Tensor) -> Tensor:
        values = self.values.index_select(0, rows)
        if not self._expansion:
            return values
        columns, codes = self._expansion
        spread = values.index_select(1, columns)
        return torch.where(codes < 0, spread, spread == codes)

    def __len__(self) -> int:
        return len(self.values)

    def shape(self, rows: np.ndarray, fixed: bool = False) -> Shape:
        return Shape(len(rows))

    def chunks(self, rows: np.ndarray) -> list[np.ndarray]:
        """Places in `rows`, cut into batches for inference."""
        return np.split(np.arange(len(rows)), range(4096, len(rows), 4096))


class Tokens:
    def __init__(self, ids: np.ndarray, lengths: np.ndarray, device: torch.device) -> None:
        self.lengths, self.device = lengths.astype(np.int64), device
        self.longest = int(lengths.max())
        self._ids = torch.tensor(ids, dtype=torch.int32, device=device)
        self._lengths = torch.tensor(self.lengths, device=device)
        self._starts = self._lengths.cumsum(0) - self._lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def shape(self, rows: np.ndarray, fixed: bool = False) -> Shape:
        """`fixed` adds a filler of at least one token, which leaves few distinct shapes."""
        lengths = self.lengths[rows]
        tokens = int(lengths.sum())
        if fixed:
            return Shape(len(rows), (tokens // BUCKET + 1) * BUCKET, max(self.longest, BUCKET))
        return Shape(len(rows), tokens, int(lengths.max()))

    def chunks(self, rows: np.ndarray) -> list[np.ndarray]:
        """Places in `rows`, cut into batches of texts of like length.

        Attention pads a batch to its longest text, so the budget is for rows × longest.
        """
        budget = 32768 if self.device.type == "cuda" else 1024
        order = np.argsort(self.lengths[rows], kind="stable")
        lengths, ends = self.lengths[rows][order], [0]
        while ends[-1] < len(rows):
            longest = lengths[ends[-1] : ends[-1] + budget]
            padded = longest * np.arange(1, len(longest) + 1)
            ends.append(ends[-1] + max(1, int((padded <= budget).sum())))
        return np.split(order, ends[1:-1])

    def pack(self, rows: Tensor, shape: Shape) -> Packed:
        ends = self._lengths[rows].cumsum(0)
        offsets = torch.cat([ends.new_zeros(1), ends, ends.new_full((1,), shape.tokens)])
        places = torch.arange(shape.tokens, device=self.device)
        texts = torch.searchsorted(ends, places, right=True)
        # The filler repeats the first token of the last text, at position 0.
        positions = (places - offsets[texts]) * (texts < shape.rows)
        starts = self._starts[rows][texts.clamp(max=shape.rows - 1)]
        return Packed(self._ids[starts + positions], positions, texts, offsets.int(), shape)


Inputs = Features | Tokens
