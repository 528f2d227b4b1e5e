"""This module lets a CPU run the arithmetic of fairsure's *fast path*, its code for GPUs.

That path computes in bfloat16, packs a batch's texts end to end, and adds a dummy text to round up
the number of tokens. Its FlashAttention kernel and CUDA graphs need a GPU, and are replaced here.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional as F

from fairsure.training.step import Stepper


def slow_kernel(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_offsets: Tensor,
    key_offsets: Tensor,
    max_query_length: int,
    max_key_length: int,
    dropout: float,
    *ignored_flags: bool,
) -> tuple[Tensor]:
    """Stand in for torch's FlashAttention kernel, by computing attention one text at a time.

    The query, key, value and result are tokens × heads × head size, with all texts end to end. The
    offsets give each text's first token, and then the total. The assertions are what the real
    kernel demands of its inputs. The ignored flags are `is_causal` and `return_debug_mask`, which
    fairsure always sets to false.
    """
    query_lengths = query_offsets.diff().tolist()
    key_lengths = key_offsets.diff().tolist()
    assert query.dtype == torch.bfloat16
    assert query_offsets.dtype == key_offsets.dtype == torch.int32
    assert min(key_lengths) > 0 and max(key_lengths) <= max_key_length
    assert max(query_lengths) <= max_query_length
    tensors_by_text = zip(
        query.split(query_lengths), key.split(key_lengths), value.split(key_lengths), strict=True
    )
    outputs = []
    for text_tensors in tensors_by_text:
        heads_first = [tensor.transpose(0, 1) for tensor in text_tensors]
        outputs.append(F.scaled_dot_product_attention(*heads_first, dropout_p=dropout))
    return (torch.cat(outputs, dim=1).transpose(0, 1),)


@contextmanager
def emulated_fast_path(kernel: Callable[..., Any] = slow_kernel) -> Iterator[None]:
    """Let the fast path run on a CPU within this context, with `kernel` for FlashAttention.

    `Stepper`, which takes the training steps, runs each directly (`_step`) instead of replaying a
    CUDA graph (`_replay`). `has_flash`, fairsure's test of whether a device can run FlashAttention,
    always says yes. `graph_pool_handle`, which would give the graphs a shared pool of GPU memory,
    does nothing.
    """
    with (
        mock.patch.object(torch.ops.aten, "_flash_attention_forward", kernel),
        mock.patch("fairsure.models.network.has_flash", return_value=True),
        mock.patch.object(torch.cuda, "graph_pool_handle"),
        mock.patch.object(Stepper, "_replay", Stepper._step),
    ):
        yield
