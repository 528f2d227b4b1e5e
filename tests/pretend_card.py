"""A stand-in for a GPU: tensors that have values, but refuse to mix with the CPU's."""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

CARD, CPU = torch.device("meta"), torch.device("cpu")
aten = torch.ops.aten


class OnCard(torch.Tensor):
    """It names the meta device as its own, and keeps its values on the side."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=CARD
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *given):
        raise AssertionError("used outside pretend_card")

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)


class _Strict(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        on_card = {id(t.held): t for t in tensors if isinstance(t, OnCard)}
        # As CUDA does, it takes a CPU tensor as a number, or as the source or target of a copy.
        strays = [t for t in tensors if not isinstance(t, OnCard) and t.dim()]
        if on_card and strays and op is not aten.copy_.default:
            raise RuntimeError(f"{op} was given tensors on two devices")
        goes_to = kwargs.get("device") or (CARD if on_card else CPU)
        if "device" in kwargs:
            kwargs["device"] = CPU
        held_args, held_kwargs = tree_map_only(OnCard, lambda t: t.held, (args, kwargs))
        result = op(*held_args, **held_kwargs)
        if op is aten.copy_.default:
            return args[0]
        if goes_to != CARD:
            return result
        return tree_map_only(
            torch.Tensor, lambda t: on_card[id(t)] if id(t) in on_card else OnCard(t), result
        )


class _KeepValues(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") == CARD:
            return function(*args, **kwargs | {"device": CPU}).to(CARD)  # else it drops them
        return function(*args, **kwargs)


@contextmanager
def pretend_card():
    with _KeepValues(), _Strict():
        yield CARD
