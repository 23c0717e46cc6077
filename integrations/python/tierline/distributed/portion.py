"""One rank's part of a save: shards that are being written, and what they offer the checkpoint."""

from __future__ import annotations

import ctypes
import json
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

from torch.distributed.checkpoint.planner import WriteItem

from tierline import _runtime
from tierline.checkpoint import core, saving
from tierline.distributed import nodes
from tierline.distributed.items import Items

# Smaller tensors share shards. Spread over the ranks, each would keep a whole shard alive.
_SMALLEST_ALONE = 256 << 10


class Destination(NamedTuple):
    """As in TierlineSaveRequest."""

    path: bytes
    step: int = -1
    keep: int = 0


class Offer(NamedTuple):
    """A value, or a piece of a tensor. Views are numbered within the portion."""

    name: str
    place: nodes.Place
    order: int
    offsets: tuple[int, ...] | None  # None unless it is only a piece.
    node: Any


class Delivery(NamedTuple):
    receipt: str
    offers: list[Offer]


class Portion:
    """Fixes the values that `items` have now. What is not committed goes with this object."""

    def __init__(self, items: Items, to: Destination) -> None:
        self.items, self.destination = [item for item, _ in items.values], to
        self._places = items.places
        state = {_label(item): value for item, value in items.values}
        self._handle = ctypes.c_void_p()
        begin = core.library().tierline_save_portion
        request, encoder = saving.describe(state, *to)
        try:
            saving.begin(begin, request, encoder, self._handle)
        finally:
            if self._handle:
                weakref.finalize(self, core.library().tierline_portion_release, self._handle)
        self._contents = request.contents

    def deliver(self, planned: Iterable[WriteItem]) -> Delivery:
        """Waits for the items that fall to this rank, and the small ones. The rest is dropped."""
        wanted = {item.index for item in planned}
        order = {name: at for at, name in enumerate(self._places)}
        offers = []
        for item, node in zip(
            self.items, json.loads(self._contents)["state"]["values"], strict=True
        ):
            if item.index in wanted or size_of(item) < _SMALLEST_ALONE:
                name = item.index.fqn
                place = self._places.get(name, (name,))
                offers.append(Offer(name, place, order.get(name, len(order)), _offsets(item), node))
        views = core.sizes([each["view"] for each in nodes.viewing([o.node for o in offers])])
        receipt = ctypes.c_char_p()
        wait = core.library().tierline_portion_wait
        _runtime.check(wait(self._handle, views, len(views), ctypes.byref(receipt)))
        return Delivery((receipt.value or b"").decode(), offers)


def size_of(item: WriteItem) -> int:
    data = item.tensor_data
    return 0 if data is None else data.chunk.sizes.numel() * data.properties.dtype.itemsize


def _offsets(item: WriteItem) -> tuple[int, ...] | None:
    data = item.tensor_data
    return None if data is None or data.chunk.sizes == data.size else tuple(data.chunk.offsets)


def _label(item: WriteItem) -> str:
    """The name in the shard. A plain one promises the whole tensor."""
    offsets = _offsets(item)
    return item.index.fqn + ("" if offsets is None else f"#at={','.join(map(str, offsets))}")
