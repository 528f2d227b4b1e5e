"""One optimisation step, and its replay as a CUDA graph."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fairsure.debiasing.base import Batch, Method
from fairsure.metrics.cells import Attribute
from fairsure.models.inputs import Inputs, Shape
from fairsure.models.network import Network
from fairsure.models.optimiser import Adam


class Stepper:
    """Trains a network on batches of row numbers. The training rows come first in `inputs`.

    The last `ungrouped` rows of a batch have no group, and get the plain loss.
    """

    def __init__(
        self,
        network: Network,
        optimiser: Adam,
        method: Method,
        inputs: Inputs,
        train: Attribute,
        ungrouped: int = 0,
    ) -> None:
        self.network, self.optimiser, self.method = network, optimiser, method
        self.inputs, self.cells, self.ungrouped = inputs, train.large_group_cells(), ungrouped
        device, counted = inputs.device, train.in_large_group
        groups, weights = np.zeros((2, len(counted)))
        groups[counted], weights[counted] = self.cells.groups, method.weights(self.cells)
        self.labels = torch.tensor(train.cells.labels, dtype=torch.long, device=device)
        self.groups = torch.tensor(groups, dtype=torch.long, device=device)
        self.weights = torch.tensor(weights, dtype=torch.float32, device=device)
        self.total = torch.zeros((), device=device)  # of the epoch's losses
        replayable = method.replayable or type(method).loss is Method.loss
        self.replays = replayable and network.replayable
        self.graphs: dict[Shape, tuple[torch.cuda.CUDAGraph, Tensor] | None] = {}
        self.pool = torch.cuda.graph_pool_handle() if self.replays else None

    def run(self, batches: list[np.ndarray]) -> Iterator[int]:
        """Take a step per batch, yielding how many are done."""
        self.network.train()
        self.total.zero_()
        queue = torch.from_numpy(np.concatenate(batches)).to(self.inputs.device)
        pieces = queue.split([len(batch) for batch in batches])
        take = self._replay if self.replays else self._step
        for done, (batch, rows) in enumerate(zip(batches, pieces, strict=True), 1):
            take(rows, self.inputs.shape(batch, fixed=self.network.flash))
            yield done

    def _step(self, rows: Tensor, shape: Shape) -> None:
        head = self.network.head
        hidden, logits = head(self.network.features(self.inputs, rows, shape))
        labels, own = self.labels[rows], len(rows) - self.ungrouped
        losses = F.cross_entropy(logits, labels, reduction="none")
        batch = Batch(
            hidden=hidden[:own],
            logits=logits[:own],
            losses=losses[:own],
            weights=self.weights[rows[:own]],
            labels=labels[:own],
            groups=self.groups[rows[:own]],
            n_classes=self.cells.n_classes,
            n_groups=self.cells.n_groups,
            outputs=logits[:own] if head.log_weights is None else head.output(hidden[:own]),
        )
        loss = self.method.loss(batch)
        if self.ungrouped:
            loss = (own * loss + losses[own:].sum()) / len(rows)
        self.optimiser.minimise(loss)
        self.total += loss.detach()

    def _replay(self, rows: Tensor, shape: Shape) -> None:
        if shape not in self.graphs:
            # A shape's first step is an ordinary one, which doubles as the warm-up.
            self.graphs[shape] = None
            self._step(rows, shape)
            return
        if (captured := self.graphs[shape]) is None:
            captured = self.graphs[shape] = torch.cuda.CUDAGraph(), rows.clone()
            with torch.cuda.graph(captured[0], pool=self.pool):
                self._step(captured[1], shape)
        graph, slot = captured
        slot.copy_(rows)
        graph.replay()
