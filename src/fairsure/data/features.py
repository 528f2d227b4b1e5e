"""Features in which a category is one code, and becomes one-hot only a batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class FeatureMatrix:
    values: np.ndarray  # float32; the code of a category that training never saw is −1
    levels: Sequence[int] = ()  # by column: its number of categories, or 0 for a plain number

    def __getitem__(self, rows: slice | np.ndarray) -> "FeatureMatrix":
        return FeatureMatrix(self.values[rows], self.levels)

    @property
    def _widths(self) -> np.ndarray:
        return np.maximum(self.levels or np.zeros(self.values.shape[1], int), 1)

    @property
    def width(self) -> int:
        return int(self._widths.sum())

    def expansion(self) -> tuple[np.ndarray, np.ndarray]:
        """For each feature: its column, and the code that it stands for, or −2 for a number."""
        codes = [np.arange(count) if count else [-2] for count in self.levels]
        return np.repeat(np.arange(len(self.levels)), self._widths), np.concatenate(codes)

    def dense(self) -> np.ndarray:
        if not any(self.levels):
            return self.values
        columns, codes = self.expansion()
        spread = self.values[:, columns]
        return np.where(codes < 0, spread, spread == codes)

    def sparse(self) -> Any:
        from scipy.sparse import csr_array

        coded, (rows, columns) = np.array(self.levels) > 0, self.values.shape
        places = self._widths.cumsum() - self._widths + np.where(coded, self.values.clip(0), 0)
        entries = np.where(coded, self.values >= 0, self.values)
        starts = np.arange(rows + 1, dtype=np.int32) * columns
        return csr_array(
            (entries.ravel(), places.astype(np.int32).ravel(), starts), (rows, self.width)
        )
