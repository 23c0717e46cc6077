"""The value tree as torch.distributed.checkpoint sees a state: named leaves, each with a place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tierline._runtime import TierlineError

# Keys of dicts as text, and indices of lists.
Place = tuple[str | int, ...]

TENSORS = ("tensor", "sharded")
_MAPPINGS = ("dict", "ordered_dict", "counter")


def kind_of(node: Any) -> str | None:
    return node["type"] if type(node) is dict else None


def viewing(node: Any) -> Iterator[dict[str, Any]]:
    """The nodes at or below this one that have a view."""
    if type(node) is dict:
        if "view" in node:
            yield node
        node = list(node.values())
    if type(node) is list:
        for each in node:
            yield from viewing(each)


class _Branch(dict[str | int, Any]):
    """A container that is being put together, as opposed to a leaf's node."""


def tree_of(leaves: Sequence[tuple[str, Place, Any]]) -> dict[str, Any]:
    """The root for these names, places and nodes. It lists where the leaves are."""
    root = _Branch()
    for name, place, node in leaves:
        branch = root
        for key in place[:-1]:
            branch = branch.setdefault(key, _Branch()) if type(branch) is _Branch else branch
        if type(branch) is not _Branch or place[-1] in branch:
            raise TierlineError(
                f"cannot save {name!r}: another rank has a different kind of value there; give "
                "what only one rank has a key of its own"
            )
        branch[place[-1]] = node
    return dict(_node_of(root)) | {"leaves": [[name, *place] for name, place, _ in leaves]}


def _node_of(branch: Any) -> Any:
    if type(branch) is not _Branch:
        return branch
    if not branch or any(type(key) is str for key in branch):
        return {"type": "dict", "keys": list(branch), "values": [*map(_node_of, branch.values())]}
    # Flattening loses the empty dicts in a list.
    return [_node_of(branch.get(at, _Branch())) for at in range(max(map(int, branch)) + 1)]


def leaves_of(root: Any) -> dict[str, tuple[Place, Any]]:
    """Each leaf's place and node, by name."""
    if kind_of(root) not in _MAPPINGS:
        raise TypeError("the state is not a dict")
    if "leaves" not in root:
        return {".".join(map(str, place)): (place, node) for place, node in _flattened(root, ())}
    members: dict[int, dict[object, Any]] = {}  # By the id of a dict's node.

    def at(node: Any, place: Sequence[str | int]) -> Any:
        for key in place:
            if type(node) is dict and id(node) not in members:
                members[id(node)] = dict(zip(node["keys"], node["values"], strict=True))
            node = members.get(id(node), node)[key]
        return node

    return {name: (tuple(place), at(root, place)) for name, *place in root["leaves"]}


def _flattened(node: Any, place: Place) -> Iterator[tuple[Place, Any]]:
    """What tierline.save wrote, cut up by the rules of the default planners."""
    if kind_of(node) in _MAPPINGS:
        for key, value in zip(node["keys"], node["values"], strict=True):
            if type(key) not in (dict, list):
                yield from _flattened(value, (*place, str(key)))
    elif type(node) is list and _branches(node):
        for at, item in enumerate(node):
            yield from _flattened(item, (*place, at))
    else:
        yield place, node


def _branches(node: Any) -> bool:
    return any(map(_branches, node)) if type(node) is list else kind_of(node) in _MAPPINGS + TENSORS
