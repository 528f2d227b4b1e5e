"""This module mixes the training rows that have no usable group into the batches.

A row is *ungrouped* if its demographic group is unknown, or has too few rows to be compared with
the others. Such rows still train the classifier, but a debiasing method never sees them. The method
draws batches of the *grouped* rows, and each batch is then filled up with ungrouped ones.

An `Attribute` is one way to group the rows, such as by sex. It holds each row's class and group,
and knows which groups have enough rows.
"""

from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np

from fairsure.debiasing.base import MIN_GROUPED_SHARE
from fairsure.metrics.cells import Attribute


@dataclass(frozen=True)
class BatchMixer:
    """Appends a fixed number of ungrouped rows to each of a debiasing method's batches."""

    grouped_rows: np.ndarray  # positions among all the training rows
    ungrouped_rows: np.ndarray  # likewise
    batch_size: int  # of both types of row together

    @classmethod
    def for_rows(cls, train_grouping: Attribute, batch_size: int) -> Self:
        """Make the mixer for training rows with these classes and groups."""
        is_grouped = train_grouping.in_large_group  # a mask: the group is known and large enough
        return cls(
            grouped_rows=np.flatnonzero(is_grouped),
            ungrouped_rows=np.flatnonzero(~is_grouped),
            batch_size=batch_size,
        )

    @property
    def ungrouped_per_batch(self) -> int:
        """The number of ungrouped rows in each batch.

        They get the share that they have of all training rows, but must leave the grouped rows
        `MIN_GROUPED_SHARE` (a half) of the batch, up to rounding, and at least one row. With more,
        they would bring back the imbalance between groups that the method removes.
        """
        n_rows = len(self.grouped_rows) + len(self.ungrouped_rows)
        ungrouped_share = min(len(self.ungrouped_rows) / n_rows, 1 - MIN_GROUPED_SHARE)
        rows_per_batch = min(self.batch_size, n_rows)
        return min(ceil(rows_per_batch * ungrouped_share), self.batch_size - 1)

    def mix(self, method_batches: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
        """Return one epoch's batches, as positions among all the training rows.

        `method_batches` hold positions among the grouped rows. They are repeated if need be, until
        there are as many steps as one pass over all the training rows would take. The ungrouped
        rows are shuffled, and are repeated or cut short to fill those steps.
        """
        if not len(self.ungrouped_rows):
            return method_batches
        n_rows = len(self.grouped_rows) + len(self.ungrouped_rows)
        n_steps = max(len(method_batches), ceil(n_rows / self.batch_size))
        shuffled = rng.permutation(self.ungrouped_rows)
        ungrouped_by_step = np.resize(shuffled, (n_steps, self.ungrouped_per_batch))
        batches = []
        for step, ungrouped in enumerate(ungrouped_by_step):
            grouped = self.grouped_rows[method_batches[step % len(method_batches)]]
            batches.append(np.r_[grouped, ungrouped])
        return batches
