"""This module computes self-attention within each text of a packed batch.

A `Packed` batch holds its texts' tokens end to end, with no padding. Its `offsets` are where each
text starts. The last two mark the start and end of the *filler*, a dummy text that rounds up the
number of tokens and may be empty. `shape.longest` is a length in tokens that no text exceeds. Its
`padded` rearranges tokens × … to texts × longest × …, its `mask` marks the real tokens there, and
its `padded_indices` are their indices once the first two axes are flattened.

In both attention functions, `qkv` has each token's query, key and value, as tokens × 3 × heads ×
head size. The result joins the heads, and is tokens × width. With `first_only`, only each text's
first token attends to the others, and the result is texts × width, without the filler.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from fairsure.models.inputs import Packed


def has_flash(device: torch.device, head_size: int) -> bool:
    """Return whether FlashAttention can run on this device, for attention heads of this size.

    It needs a GPU of compute capability 8 (Ampere) or later, which also has bfloat16.
    """
    is_supported_size = head_size % 8 == 0 and head_size <= 128
    return (
        is_supported_size
        and device.type == "cuda"
        and torch.cuda.get_device_capability(device)[0] >= 8
    )


def flash_attention(qkv: Tensor, batch: Packed, dropout: float, first_only: bool) -> Tensor:
    """Compute attention with FlashAttention's kernel for texts of varying length, with no padding.

    The batch must have a filler of at least one token.
    """
    query, key, value = qkv.unbind(1)
    offsets, longest = batch.offsets, batch.shape.longest
    query_offsets, query_longest = offsets, longest
    if first_only:
        query = query.index_select(0, offsets[:-1])
        query_offsets = torch.arange(len(offsets), dtype=torch.int32, device=qkv.device)
        query_longest = 1
    # This is private to torch. But it is the only variable-length kernel that has dropout and a
    # gradient, and can be captured in a CUDA graph. The flags are is_causal and return_debug_mask.
    attended = torch.ops.aten._flash_attention_forward(
        query, key, value, query_offsets, offsets, query_longest, longest, dropout, False, False
    )[0].flatten(1)
    return attended[:-1] if first_only else attended


def plain_attention(qkv: Tensor, batch: Packed, dropout: float, first_only: bool) -> Tensor:
    """Compute attention on any device, padding to the longest text for this one operation.

    The batch's filler must be empty.
    """
    # Each of the three becomes texts × heads × longest × head size.
    query, key, value = [padded.transpose(1, 2) for padded in batch.padded(qkv).unbind(2)]
    if first_only:
        query = query[:, :, :1]
    is_real_token = batch.mask()[:, None, None]
    attended = F.scaled_dot_product_attention(query, key, value, is_real_token, dropout)
    attended = attended.transpose(1, 2).flatten(2).flatten(0, 1)
    if first_only:
        return attended
    return attended.index_select(0, batch.padded_indices())  # This drops the padding.
