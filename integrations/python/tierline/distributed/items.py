"""The items that a rank can write, each with its value: a plain tensor, or any other leaf."""

from __future__ import annotations

import io
import pickle
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint.default_planner import (
    DefaultSavePlanner,
    create_default_local_save_plan,
)
from torch.distributed.checkpoint.metadata import MetadataIndex
from torch.distributed.checkpoint.planner import SavePlanner, WriteItem, WriteItemType
from torch.distributed.tensor import DTensor

from tierline._runtime import TierlineError
from tierline.distributed.nodes import Place


class Items(NamedTuple):
    values: list[tuple[WriteItem, object]]
    places: dict[str, Place]  # By name, in the order of the state. A planner need not have any.


@torch.no_grad()
def planned(items: list[WriteItem], planner: SavePlanner) -> Items:
    values = [(item, _value(item, planner)) for item in items]
    return Items(values, getattr(planner, "mappings", {}))


@torch.no_grad()
def all_of(state: dict[str, Any]) -> Items:
    """As the default planner has them. Training waits, so that is asked once for each layout."""
    planner = DefaultSavePlanner(flatten_sharded_tensors=False)
    planner.set_up_planner(state)
    if any(hasattr(type(leaf), "local_shards") for leaf in planner.state_dict.values()):
        (planner := DefaultSavePlanner()).set_up_planner(state)
    known: dict[object, list[WriteItem]] = {}
    values = []
    for name, leaf in planner.state_dict.items():
        layout, local = _layout(leaf)
        if layout is None or layout not in known:
            known[layout] = create_default_local_save_plan({name: leaf}, False).items
        for like in known[layout]:
            if layout is None:
                values.append((like, planner.lookup_object(like.index)))
            else:
                index = MetadataIndex(name, like.index.offset)
                values.append((WriteItem(index, like.type, tensor_data=like.tensor_data), local))
    return Items(values, planner.mappings)


def _layout(leaf: Any) -> tuple[object, object]:
    """All that a usual tensor's item depends on, and this rank's part of it. Or else None."""
    if type(leaf) is torch.Tensor and not vars(leaf):
        return (leaf.dtype, leaf.shape), leaf
    if type(leaf) is DTensor and type(local := leaf.to_local()) is torch.Tensor:
        return (local.dtype, leaf.shape, leaf.device_mesh, leaf.placements), local
    return None, None


def _value(item: WriteItem, planner: SavePlanner) -> object:
    if type(planner) is DefaultSavePlanner:
        return planner.lookup_object(item.index)
    data = planner.resolve_data(item)
    if item.type is not WriteItemType.BYTE_IO or not isinstance(data, io.BytesIO):
        return data
    # This process has just pickled it. A checkpoint gets the value, and never the pickle.
    try:
        return torch.load(io.BytesIO(data.getvalue()), weights_only=False)
    except (pickle.UnpicklingError, EOFError, LookupError, RuntimeError):
        raise TierlineError(
            f"cannot save {item.index.fqn!r}: {type(planner).__name__} does not encode it with "
            "torch.save; let DefaultSavePlanner encode values"
        ) from None
