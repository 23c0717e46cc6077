"""Parameters that are DTensors, as FSDP2's are. Each rank updates its own shard."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tierline._runtime import TierlineError

_PLAIN = (Tensor, torch.nn.Parameter, type(None))


def _is_distributed(tensor: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def local(tensor: Any) -> Any:
    """The tensor itself, or None, unless it is distributed."""
    if type(tensor) in _PLAIN:
        return tensor
    if _is_distributed(tensor):
        return local(tensor._local_tensor)
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise TierlineError(
            f"Tierline's optimizers take plain tensors and DTensors, and not "
            f"{type(tensor).__name__}; use torch's for such parameters"
        )
    return tensor


def gradient_of(parameter: Any) -> Any:
    """Tensor parallelism may leave each rank a term of the gradient, which has to be summed."""
    gradient = parameter.grad
    if type(gradient) in _PLAIN or not _is_distributed(gradient):
        return gradient
    gradient = gradient.redistribute(placements=parameter.placements)
    if hasattr(gradient._local_tensor, "wait"):
        gradient._local_tensor = gradient._local_tensor.wait()
    return gradient


def like(parameter: Tensor, shard: Tensor) -> Tensor:
    """State for the parameter. Checkpoints need it to be distributed in the same way."""
    if not _is_distributed(parameter):
        return shard
    state: Any = torch.empty_like(parameter, dtype=shard.dtype, device="meta")
    return type(state)(shard, state._spec, requires_grad=False)  # type: ignore[no-any-return]


def sum_over_ranks(gradients: list[Any], own_sum: Callable[[list[Tensor]], float]) -> float:
    """Each element counts once, however many ranks have it."""
    kinds: dict[Any, list[Tensor]] = defaultdict(list)
    for each in gradients:
        distributed = type(each) not in _PLAIN and _is_distributed(each)
        kind = (each.device_mesh, each.placements) if distributed else (None, ())
        kinds[kind].append(local(each))
    total = 0.0
    for (mesh, placements), shards in kinds.items():
        part = own_sum(shards)
        for dimension, placement in enumerate(placements):
            if not placement.is_replicate():
                summed = torch.tensor(part, dtype=torch.float64, device=mesh.device_type)
                torch.distributed.all_reduce(summed, group=mesh.get_group(dimension))
                part = summed.item()
        total += part
    return total
