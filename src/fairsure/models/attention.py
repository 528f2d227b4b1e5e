"""Attention within each text of a packed batch."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fairsure.models.inputs import Packed


def has_flash(device: torch.device, head_size: int) -> bool:
    """Whether the card has bfloat16 and the variable-length kernel (Ampere or later)."""
    fits = head_size % 8 == 0 and head_size <= 128
    return fits and device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def flash_attention(qkv: Tensor, batch: Packed, dropout: float, first_only: bool) -> Tensor:
    """From tokens × 3 × heads × size to tokens × width, or to texts × width for `first_only`."""
    query, key, value = qkv.unbind(1)
    offsets, longest = batch.offsets, batch.shape.longest
    query_offsets, query_longest = offsets, longest
    if first_only:
        query = query.index_select(0, offsets[:-1])
        query_offsets = torch.arange(len(offsets), dtype=torch.int32, device=qkv.device)
        query_longest = 1
    # Private, but the one variable-length kernel with dropout, a gradient and graph capture.
    mixed = torch.ops.aten._flash_attention_forward(
        query, key, value, query_offsets, offsets, query_longest, longest, dropout, False, False
    )[0].flatten(1)
    return mixed[:-1] if first_only else mixed


def plain_attention(qkv: Tensor, batch: Packed, dropout: float, first_only: bool) -> Tensor:
    """The same on any device, padding to the longest text for this one operation."""
    query, key, value = (part.transpose(1, 2) for part in batch.padded(qkv).unbind(2))
    mixed = F.scaled_dot_product_attention(
        query[:, :, :1] if first_only else query, key, value, batch.mask()[:, None, None], dropout
    )
    mixed = mixed.transpose(1, 2).flatten(2).flatten(0, 1)
    return mixed if first_only else mixed.index_select(0, batch.slots())
