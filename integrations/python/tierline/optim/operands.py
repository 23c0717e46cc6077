"""The plugin's operators, and tensors in the form that those take."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from tierline import _runtime, plugin


@functools.cache
def operators() -> Any:
    """They need the plugin to be loaded, but not Tierline to be enabled."""
    if _runtime.attached_plugin is None:
        _runtime.library()
        _runtime.load_plugin(plugin.ensure_built(plugin.supported_torch()))
    return torch.ops.tierline


def on_host(tensor: Tensor) -> Tensor:
    """The tensor itself if it is on the CPU and its elements leave no gap, and else such a copy."""
    if tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_cpu and (tensor.is_contiguous() or _is_dense(tensor)):
        return tensor
    return torch.empty_like(tensor, device="cpu").copy_(tensor)


def _is_dense(tensor: Tensor) -> bool:
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor.permute(order).is_contiguous()


def laid_out_as(weight: Tensor, tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """On the host, with the strides of `weight`, which is there. A copy only if need be."""
    if tensor.shape != weight.shape:
        raise _runtime.TierlineError(
            f"the optimizer's state has the shape {tuple(tensor.shape)}, and its parameter "
            f"{tuple(weight.shape)}; load a state that was saved for these parameters"
        )
    tensor = on_host(tensor)
    if tensor.dtype is dtype and tensor.stride() == weight.stride():
        return tensor
    return torch.empty_like(weight, dtype=dtype).copy_(tensor)
