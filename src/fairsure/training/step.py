"""This module takes the optimisation steps of training, on a GPU by replaying CUDA graphs.

A debiasing `Method` turns a batch's outputs into the loss. It sees only the *grouped* rows: those
whose demographic group is known, and has enough rows to be compared with the others. The rest are
*ungrouped*, and get the plain cross-entropy.

The network is a *head*, a small multilayer perceptron, on fixed features or on a text encoder that
is trained with it. *Fixed features* are input vectors that training does not change: they came with
the rows, or from a frozen text encoder. `Inputs` holds all the rows' features or token ids on the
device. A `Batch` holds the tensors from which a method computes its loss. A batch's `Shape` holds
its numbers of rows and tokens.
"""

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
    """Trains a network on batches of rows, which are given by their positions in `inputs`."""

    def __init__(
        self,
        network: Network,
        optimiser: Adam,
        method: Method,
        inputs: Inputs,
        train: Attribute,
        ungrouped_per_batch: int = 0,
    ) -> None:
        """Put each training row's label, group and loss weight on the device.

        `train`, an `Attribute` or way of grouping rows, has the class and the group of each
        training row, and those rows come first in `inputs`. The last `ungrouped_per_batch` rows of
        every batch must be the ungrouped ones.
        """
        self.network = network
        self.optimiser = optimiser
        self.method = method
        self.inputs = inputs
        self.ungrouped_per_batch = ungrouped_per_batch

        # `Cells` hold the class and group codes of some rows, here of the grouped ones.
        grouped_cells = train.large_group_cells()
        is_grouped = train.in_large_group
        self.n_classes, self.n_groups = grouped_cells.n_classes, grouped_cells.n_groups
        # The ungrouped rows keep a zero in both arrays, which is never read.
        groups = np.zeros(len(is_grouped))
        groups[is_grouped] = grouped_cells.groups
        loss_weights = np.zeros(len(is_grouped))
        loss_weights[is_grouped] = method.weights(grouped_cells)  # one for each row, by default 1

        device = inputs.device
        self.labels = torch.tensor(train.cells.labels, dtype=torch.long, device=device)
        self.groups = torch.tensor(groups, dtype=torch.long, device=device)
        self.loss_weights = torch.tensor(loss_weights, dtype=torch.float32, device=device)
        self.total = torch.zeros((), device=device)  # the sum of the batch losses of the last `run`

        # Both the method's loss and the network must be fit to be captured in a CUDA graph.
        self.replays = method.can_replay() and network.replayable
        self.capture_fault: str | None = None  # why graphs were given up, if they were
        # Each graph comes with the tensor from which it reads its rows' positions. The value is
        # None for a shape that has been seen once, and has no graph yet.
        self.graphs: dict[Shape, tuple[torch.cuda.CUDAGraph, Tensor] | None] = {}
        self.graph_memory_pool = torch.cuda.graph_pool_handle() if self.replays else None

    def run(self, batches: list[np.ndarray]) -> Iterator[int]:
        """Take one step for each batch, and after each yield the number of steps so far."""
        self.network.train()
        self.total.zero_()
        # All the batches go to the device in one copy.
        all_rows = torch.from_numpy(np.concatenate(batches)).to(self.inputs.device)
        device_batches = all_rows.split([len(batch) for batch in batches])
        # An encoder that uses FlashAttention gets its token counts rounded up to a few fixed
        # values, so that a few graphs serve all the batches.
        uses_flash_attention = self.network.flash
        for steps_done, (batch, rows) in enumerate(zip(batches, device_batches, strict=True), 1):
            take_step = self._replay if self.replays else self._step
            take_step(rows, self.inputs.shape(batch, fixed=uses_flash_attention))
            yield steps_done

    def _step(self, rows: Tensor, shape: Shape) -> None:
        """Compute the loss of the rows at these positions, and update the network's weights."""
        head = self.network.head
        # `features` gives the head's input: the rows' fixed features, or the encoder's output.
        # `hidden` is the head's last hidden layer, as rows × units.
        hidden, logits = head(self.network.features(self.inputs, rows, shape))
        labels = self.labels[rows]
        losses = F.cross_entropy(logits, labels, reduction="none")
        n_grouped = len(rows) - self.ungrouped_per_batch
        # The *outputs* are those of the last linear layer, `head.output`. A head with `log_weights`
        # has one for each pair of a class and a group, and gets its logits from a weighted sum of
        # those. In any other head, the outputs are the logits.
        outputs_are_logits = head.log_weights is None
        grouped_batch = Batch(
            hidden=hidden[:n_grouped],
            logits=logits[:n_grouped],
            losses=losses[:n_grouped],
            weights=self.loss_weights[rows[:n_grouped]],
            labels=labels[:n_grouped],
            groups=self.groups[rows[:n_grouped]],
            n_classes=self.n_classes,
            n_groups=self.n_groups,
            outputs=logits[:n_grouped] if outputs_are_logits else head.output(hidden[:n_grouped]),
        )
        loss = self.method.loss(grouped_batch)
        if self.ungrouped_per_batch:
            # This is the mean over all rows, in which each grouped one has the method's loss.
            loss = (n_grouped * loss + losses[n_grouped:].sum()) / len(rows)
        self.optimiser.minimise(loss)  # backpropagates, and takes one step of Adam
        self.total += loss.detach()

    def _replay(self, rows: Tensor, shape: Shape) -> None:
        """Do what `_step` does through a CUDA graph, which saves launching its kernels one by one.

        A graph works on tensors of fixed sizes, so each shape of batch has its own. The first batch
        of a shape takes an ordinary step, which is the warm-up that CUDA needs before a capture.
        The graph is captured at the second batch. If that fails, all further steps are ordinary.
        """
        if shape not in self.graphs:
            self.graphs[shape] = None
            self._step(rows, shape)
            return
        captured = self.graphs[shape] or self._capture(rows, shape)
        if captured is None:
            self.graphs.clear()  # This frees the other graphs' memory.
            self.replays = False
            self._step(rows, shape)
            return
        self.graphs[shape] = captured
        graph, static_rows = captured
        static_rows.copy_(rows)
        graph.replay()

    def _capture(self, rows: Tensor, shape: Shape) -> tuple[torch.cuda.CUDAGraph, Tensor] | None:
        """Capture a step as a graph, and return it with the tensor from which it reads its rows.

        The result is None if that fails, as for lack of memory. A capture only records kernels and
        runs none, so the weights are then as they were.
        """
        graph, static_rows = torch.cuda.CUDAGraph(), rows.clone()
        stream = torch.cuda.current_stream()
        try:
            with torch.cuda.graph(graph, pool=self.graph_memory_pool):
                self._step(static_rows, shape)
        except RuntimeError as error:
            self.capture_fault = str(error).strip().partition("\n")[0]
            torch.cuda.set_stream(stream)  # A failed capture can leave its own stream in use.
            return None
        return graph, static_rows
