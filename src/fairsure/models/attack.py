"""DeepFool on the whole head: the smallest change to its input that flips the prediction."""

import torch
from torch import Tensor

from fairsure.models.head import Head

MAX_STEPS = 50
NUDGE = 1e-4  # added to each step so that it crosses the boundary


@torch.no_grad()
def boundary_distance(head: Head, first: Tensor) -> Tensor:
    """The length of the change for each row, given the output of the head's first product.

    Every step lies in the row space of the first layer, so it is taken there, in at most 300
    orthonormal coordinates, whatever the width of the features.
    """
    device = head.first.weight.device
    entry = torch.linalg.qr(head.first.weight.double().T, mode="r").R.T
    layers = [p.double() for layer in (head.second, head.output) for p in layer.parameters()]
    log_weights = head.log_weights
    if log_weights is None:  # each class is then its own one cell
        log_weights = layers[-1].new_zeros(len(layers[-1]), 1)
    rows_at_once = max(1, (2**17 if device.type == "cuda" else 2**12) // len(layers[-1]))
    chunks = first.split(rows_at_once)
    return torch.cat(
        [_attack(c.to(device).double(), entry, log_weights.double(), *layers).cpu() for c in chunks]
    )


def _attack(
    first: Tensor,
    entry: Tensor,
    log_weights: Tensor,
    second: Tensor,
    second_bias: Tensor,
    output: Tensor,
    bias: Tensor,
) -> Tensor:
    def forward(start: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inner = start.tanh()
        hidden = (inner @ second.T + second_bias).tanh()
        return (
            inner,
            hidden,
            (hidden @ output.T + bias).unflatten(1, log_weights.shape) + log_weights,
        )

    top = forward(first)[2].logsumexp(2).argmax(dim=1)
    classes = torch.arange(len(log_weights) - 1, device=first.device)
    rivals = classes + (classes >= top[:, None])
    change = first.new_zeros(len(first), entry.shape[1])
    live = torch.arange(len(first), device=first.device)
    for _ in range(MAX_STEPS):
        inner, hidden, cells = forward(first[live] + change[live] @ entry.T)
        unflipped = cells.logsumexp(2).argmax(dim=1) == top[live]
        live, inner, hidden, cells = (t[unflipped] for t in (live, inner, hidden, cells))
        if not len(live):
            break
        logits, rows = cells.logsumexp(2), torch.arange(len(live), device=first.device)[:, None]
        by_class = torch.einsum(
            "rcg,cgu->rcu", cells.softmax(2), output.unflatten(0, log_weights.shape)
        )
        gaps = logits.gather(1, top[live, None]) - logits.gather(1, rivals[live])
        slopes = (by_class[rows, rivals[live]] - by_class[rows, top[live, None]]) * (1 - hidden**2)[
            :, None
        ]
        slopes = ((slopes @ second) * (1 - inner**2)[:, None]) @ entry
        norms = slopes.norm(dim=2).clamp(min=1e-30)
        distance, nearest = (gaps / norms).min(dim=1)
        pick = rows[:, 0], nearest
        change[live] += ((distance + NUDGE) / norms[pick])[:, None] * slopes[pick]
    return change.norm(dim=1)
