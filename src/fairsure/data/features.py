"""This module stores a feature matrix compactly, with each categorical column as integer codes.

The *stored columns* hold one number or one category's code for each row. In the *expanded* matrix
that a model reads, each categorical column is one-hot. Expanding a batch at a time saves memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

NUMERIC_FEATURE = -2  # This stands in place of a category's code for a feature that is a number.


@dataclass(frozen=True)
class FeatureMatrix:
    """The features of some rows, with each categorical column stored as codes.

    Attributes:
        values: A float32 array of rows × stored columns. Categories are coded from 0, and one that
            training never saw has the code −1, which expands to all zeros.
        levels: For each stored column, its number of categories, or 0 if it holds a number. It may
            be empty if all columns hold numbers.

    Example:
        >>> values = np.array([[0.5, 2], [1.5, -1]], np.float32)
        >>> FeatureMatrix(values, levels=[0, 3]).dense().tolist()
        [[0.5, 0.0, 0.0, 1.0], [1.5, 0.0, 0.0, 0.0]]
    """

    values: np.ndarray
    levels: Sequence[int] = ()

    def __getitem__(self, rows: slice | np.ndarray) -> "FeatureMatrix":
        """Select rows by a slice, a mask or their positions."""
        return FeatureMatrix(self.values[rows], self.levels)

    @property
    def _expanded_widths(self) -> np.ndarray:
        """Each stored column's number of expanded features: 1 for a number, or 1 per category."""
        if not self.levels:
            return np.ones(self.values.shape[1], int)
        return np.maximum(self.levels, 1)

    @property
    def width(self) -> int:
        """The number of features in the expanded matrix."""
        return int(self._expanded_widths.sum())

    def expansion(self) -> tuple[np.ndarray, np.ndarray]:
        """Return two arrays that give each expanded feature's stored column and category code.

        The code is `NUMERIC_FEATURE` where the feature is a number. `levels` must not be empty.
        """
        columns = np.repeat(np.arange(len(self.levels)), self._expanded_widths)
        codes = [np.arange(count) if count else [NUMERIC_FEATURE] for count in self.levels]
        return columns, np.concatenate(codes)

    def dense(self) -> np.ndarray:
        """Return the expanded matrix, as rows × features, with the categories one-hot.

        Example:
            >>> FeatureMatrix(np.array([[1], [0]], np.float32), levels=[2]).dense().tolist()
            [[0.0, 1.0], [1.0, 0.0]]
        """
        if not any(self.levels):
            return self.values
        columns, codes = self.expansion()
        repeated_values = self.values[:, columns]
        return np.where(codes == NUMERIC_FEATURE, repeated_values, repeated_values == codes)

    def sparse(self) -> Any:
        """Return the expanded matrix as a SciPy sparse array in compressed-row (CSR) format.

        Each stored value gives one entry. That of an unseen category is a 0 in the place of the
        first category. `levels` must not be empty.
        """
        from scipy.sparse import csr_array

        row_count, column_count = self.values.shape
        is_categorical = np.array(self.levels) > 0
        first_features = self._expanded_widths.cumsum() - self._expanded_widths  # by stored column
        feature_indices = first_features + np.where(is_categorical, self.values.clip(0), 0)
        entries = np.where(is_categorical, self.values >= 0, self.values)
        row_starts = np.arange(row_count + 1, dtype=np.int32) * column_count
        return csr_array(
            (entries.ravel(), feature_indices.astype(np.int32).ravel(), row_starts),
            shape=(row_count, self.width),
        )
