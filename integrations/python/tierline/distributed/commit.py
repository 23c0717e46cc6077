"""The coordinator's work: one state from what the ranks offer, and its commit."""

from __future__ import annotations

import json
from typing import Any

from torch.distributed.checkpoint.metadata import Metadata, TensorStorageMetadata

from tierline import _runtime
from tierline._runtime import TierlineError
from tierline.checkpoint import core, pieces
from tierline.distributed import nodes
from tierline.distributed.portion import Delivery, Destination, Offer


def commit(metadata: Metadata, deliveries: dict[int, Delivery], to: Destination) -> None:
    """`deliveries` are by rank. Of what several offer, the lowest rank's is taken."""
    taken: dict[str, dict[tuple[int, ...] | None, Offer]] = {}
    portions, count = [], 0
    for rank, delivery in deliveries.items():
        views: dict[int, int] = {}  # From the number in the portion to that in the checkpoint.
        for offer in delivery.offers:
            if taken.setdefault(offer.name, {}).setdefault(offer.offsets, offer) is offer:
                for node in nodes.viewing(offer.node):
                    node["view"] = views.setdefault(node["view"], count + len(views))
        count += len(views)
        portions.append({"rank": rank, "receipt": delivery.receipt, "views": list(views)})

    leaves = []
    for name, described in metadata.state_dict_metadata.items():
        if name not in taken:
            raise TierlineError(f"cannot save {name!r}: the plan gives it to no rank")
        offers = taken[name]
        first = next(iter(offers.values()))
        node = offers[None].node if None in offers else _sharded(name, described, offers)
        leaves.append((first.order, name, first.place, node))
    leaves.sort(key=lambda leaf: leaf[0])
    contents = {
        "version": 2 if any(None not in offers for offers in taken.values()) else 1,
        "state": nodes.tree_of([leaf[1:] for leaf in leaves]),
        "portions": portions,
    }
    request = core.SaveRequest(*to, json.dumps(contents).encode())
    _runtime.check(core.library().tierline_commit_portions(request))


def _sharded(name: str, described: Any, offers: dict[Any, Offer]) -> dict[str, Any]:
    assert isinstance(described, TensorStorageMetadata)
    boxes = sorted((tuple(chunk.offsets), tuple(chunk.sizes)) for chunk in described.chunks)
    try:
        pieces.check_fill(described.size, boxes)
    except ValueError as error:
        raise TierlineError(
            f"cannot save {name!r}: {error}; save with a process group of all its ranks"
        ) from None
    return {
        "type": "sharded",
        "shape": list(described.size),
        "pieces": [{"view": offers[at].node["view"], "offsets": at} for at, _ in boxes],
    }
