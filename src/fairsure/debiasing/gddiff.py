from __future__ import annotations

from typing import TYPE_CHECKING

from fairsure.debiasing.base import Batch, Method

if TYPE_CHECKING:
    import torch


class GroupDifference(Method):
    """Adds the loss of cells that do worse than their class, and subtracts the others'."""

    name = "gddiff"
    title = "GDdiff"
    description = "Minimising the difference between groups' losses"
    order = 5
    grid = tuple({"strength": s} for s in (1e-4, 1e-3, 1e-2, 0.05, 0.1, 0.5, 1.0))
    replayable = True

    strength: float = 0.5

    def loss(self, batch: Batch) -> torch.Tensor:
        totals, sizes = batch.cell_totals(batch.losses), batch.cell_sizes()
        cell_loss = totals / sizes.clamp(min=1)  # 0 for an absent cell, which so adds nothing
        class_loss = totals.sum(1, keepdim=True) / sizes.sum(1, keepdim=True).clamp(min=1)
        sign = (cell_loss - class_loss).detach().sign()
        return super().loss(batch) + self.strength * (sign * cell_loss).sum()
