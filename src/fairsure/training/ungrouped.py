"""Rows of unknown group train the classifier, but a debiasing method never sees them."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from fairsure.debiasing.base import LEAST_GROUPED_SHARE
from fairsure.metrics.cells import Attribute


@dataclass(frozen=True)
class BatchMixer:
    """Makes each batch of the method's rows, followed by so many of unknown group."""

    grouped: np.ndarray  # the places of the rows that the method sees
    ungrouped: np.ndarray
    batch_size: int

    @classmethod
    def of(cls, train: Attribute, batch_size: int) -> "BatchMixer":
        counted = train.in_large_group
        return cls(np.flatnonzero(counted), np.flatnonzero(~counted), batch_size)

    @property
    def ungrouped_size(self) -> int:
        share = len(self.ungrouped) / (len(self.grouped) + len(self.ungrouped))
        size = min(self.batch_size, len(self.grouped) + len(self.ungrouped))
        return min(ceil(size * min(share, 1 - LEAST_GROUPED_SHARE)), self.batch_size - 1)

    def batches(self, own: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
        """From the method's batches, which repeat until the epoch has its usual length."""
        if not len(self.ungrouped):
            return own
        steps = max(len(own), ceil((len(self.grouped) + len(self.ungrouped)) / self.batch_size))
        others = np.resize(rng.permutation(self.ungrouped), (steps, self.ungrouped_size))
        return [np.r_[self.grouped[own[i % len(own)]], rest] for i, rest in enumerate(others)]
