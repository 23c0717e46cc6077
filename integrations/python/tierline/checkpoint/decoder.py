"""Builds a state from a value tree and the buffers that the core has filled.

The core has checked that each view lies within its buffer, but knows neither the tree nor what a
dtype means. Names from the file are only ever looked up in tables.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch

from tierline.checkpoint import pieces, tree
from tierline.checkpoint.storages import as_bytes

_Kind = TypeVar("_Kind")
Node = dict[str, Any]

# What a tree that breaks the format makes `Decoder.value` raise.
MALFORMED = (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError)

_NUMPY_DTYPE = re.compile(r"[<>|][biufcmMSUV][0-9]+(\[[0-9a-zA-Z]+\])?")


class Decoder:
    """`devices` says where the tensors that were saved from each device go."""

    def __init__(
        self,
        views: list[Node],
        buffers: list[torch.UntypedStorage] | dict[int, torch.UntypedStorage],
        devices: dict[str, torch.device],
    ) -> None:
        self._views = views
        self._buffers = buffers
        self._devices = devices
        self._moved: dict[tuple[int, torch.device], torch.UntypedStorage] = {}
        self._made: dict[tuple[str, object], object] = {}

    def value(self, node: Any, depth: int = 0) -> Any:
        if node is None or type(node) in (bool, int, str):
            return node
        if type(node) is list:
            return self._items(node, depth)
        if type(node) is not dict:
            raise TypeError(f"a bare {type(node).__name__}")
        kind = _member(node, "type", str)
        if kind in tree.MAPPINGS:
            return self._mapping(node, depth)
        if kind in tree.COLLECTIONS:
            items = self._items(_member(node, "items", list), depth)
            return tree.COLLECTIONS[kind](_integers(items) if kind == "size" else items)
        if kind == "sharded":
            return self._joined(node)
        if kind not in _VIEWED:
            return _look_up(_SCALARS, kind, "type")(node)
        number = _member(node, "view", int)
        if not 0 <= number < len(self._views):
            raise ValueError(f"there is no view {number}")
        if (kind, number) not in self._made:
            self._made[kind, number] = _VIEWED[kind](self, node, self._views[number])
        return self._made[kind, number]

    def _items(self, nodes: list[Any], depth: int) -> list[Any]:
        if depth >= tree.MAX_DEPTH:
            raise ValueError(f"containers nest more than {tree.MAX_DEPTH} deep")
        return [self.value(node, depth + 1) for node in nodes]

    def _mapping(self, node: Node, depth: int) -> object:
        keys = self._items(_member(node, "keys", list), depth)
        values = self._items(_member(node, "values", list), depth)
        pairs = dict(zip(keys, values, strict=False))
        if not len(pairs) == len(keys) == len(values):
            raise ValueError("a dict's keys repeat, or do not match its values")
        mapping: Any = tree.MAPPINGS[node["type"]](pairs)
        if node["type"] == "ordered_dict" and "metadata" in node:
            mapping._metadata = self.value(node["metadata"], depth + 1)
        return mapping

    def _tensor(self, node: Node, view: Node, device: torch.device | None = None) -> torch.Tensor:
        dtype, device = dtype_of(view), device or self._devices[view["device"]]
        tensor = torch.empty(0, dtype=dtype, device=device)
        if _flag(node, "parameter"):
            tensor = torch.nn.Parameter(tensor, requires_grad=False)
        storage = self._storage(view["buffer"], device)
        tensor.set_(storage, view["offset"] // dtype.itemsize, view["shape"], view["strides"])
        return tensor.requires_grad_() if _flag(node, "requires_grad") else tensor

    def _joined(self, node: Node) -> object:
        """Zeros, so that pieces that leave a gap cannot show other memory."""
        shape, found = pieces.of(node, self._views)
        views = [(offsets, self._views[number]) for offsets, number in found]
        key = "sharded", repr([each for each in views if 0 not in each[1]["shape"]])  # Ties stay.
        if key not in self._made:
            first, host = views[0][1], torch.device("cpu")
            whole = torch.zeros(shape, dtype=dtype_of(first), device=self._devices[first["device"]])
            for offsets, view in views:
                pieces.box(whole, offsets, view["shape"]).copy_(self._tensor({}, view, host))
            self._made[key] = whole
        return self._made[key]

    def _storage(self, buffer: int, device: torch.device) -> torch.UntypedStorage:
        if device.type == "cpu":
            return self._buffers[buffer]
        if (buffer, device) not in self._moved:
            moved = as_bytes(self._buffers[buffer]).to(device)
            self._moved[buffer, device] = moved.untyped_storage()
        return self._moved[buffer, device]

    def _array(self, node: Node, view: Node) -> np.ndarray[Any, Any]:
        dtype = _numpy_dtype(node)
        if "shape" not in node:
            if tree.SHARED_DTYPES.get(dtype.str) != view["dtype"]:
                raise ValueError(f"an array of {dtype.str} has a view of {view['dtype']}")
            return self._host_array(view, dtype)
        data, shape = self._raw(view), _integers(_member(node, "shape", list))
        if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != data.size:
            raise ValueError(f"an array of {dtype.str} and shape {shape} has {data.size} bytes")
        return np.ndarray(shape, dtype, data)

    def _raw(self, view: Node) -> np.ndarray[Any, Any]:
        if view["dtype"] == "uint8":
            data = self._host_array(view, np.dtype(np.uint8))
            if data.flags.c_contiguous:
                return data
        raise ValueError("bytes have a view that is not one run of uint8")

    def _host_array(self, view: Node, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        item_size = dtype_of(view).itemsize
        if 0 in view["shape"]:
            return np.empty(view["shape"], dtype)
        memory = as_bytes(self._buffers[view["buffer"]]).numpy()
        strides = [stride * item_size for stride in view["strides"]]
        return np.ndarray(view["shape"], dtype, memory, view["offset"], strides)


def _member(node: Node, name: str, kind: type[_Kind]) -> _Kind:
    value = node.get(name)
    if type(value) is not kind:
        raise TypeError(f'"{name}" is missing or is not of type {kind.__name__}')
    return value


def _flag(node: Node, name: str) -> bool:
    return name in node and _member(node, name, bool)


def _integers(items: list[Any]) -> list[int]:
    if any(type(item) is not int for item in items):
        raise TypeError("a shape holds something other than integers")
    return items


def _look_up(table: dict[str, _Kind], name: str, what: str) -> _Kind:
    if name not in table:
        raise ValueError(f"the {what} {name[:80]!r} is unknown with torch {torch.__version__}")
    return table[name]


def dtype_of(view: Node) -> torch.dtype:
    dtype = _look_up(tree.DENSE_DTYPES, view["dtype"], "dtype")
    if dtype.itemsize != view["item_size"]:
        raise ValueError(f"a view of {view['dtype']} has an item size of {view['item_size']}")
    return dtype


def _numpy_dtype(node: Node) -> np.dtype[Any]:
    name = _member(node, "dtype", str)
    if not _NUMPY_DTYPE.fullmatch(name):
        raise ValueError(f"{name[:80]!r} is not a NumPy dtype of plain data")
    return np.dtype(name)


def _hex(node: Node) -> bytes:
    return bytes.fromhex(_member(node, "hex", str))


def _float(node: Node, name: str = "value") -> float:
    return float(_member(node, name, str))


def _numpy_scalar(node: Node) -> object:
    dtype, data = _numpy_dtype(node), _hex(node)
    if len(data) != dtype.itemsize:
        raise ValueError(f"a scalar of {dtype.str} has {len(data)} bytes")
    # By way of an array, text would lose its trailing nulls.
    if dtype.kind == "U":
        return np.str_(data.decode("utf-32-le", "surrogatepass"))
    return dtype.type(data) if dtype.kind in "SV" else np.frombuffer(data, dtype)[0]


_SCALARS: dict[str, Callable[[Node], object]] = {
    "float": _float,
    "int": lambda node: int(_member(node, "value", str), 16),
    "complex": lambda node: complex(_float(node, "real"), _float(node, "imag")),
    "str": lambda node: _hex(node).decode(errors="surrogatepass"),
    "numpy_scalar": _numpy_scalar,
    "dtype": lambda node: _look_up(tree.DTYPES, _member(node, "name", str), "dtype"),
    "device": lambda node: torch.device(_member(node, "name", str)),
}
_VIEWED: dict[str, Callable[[Decoder, Node, Node], object]] = {
    "tensor": Decoder._tensor,
    "ndarray": Decoder._array,
    "bytes": lambda decoder, _, view: decoder._raw(view).tobytes(),
    "bytearray": lambda decoder, _, view: bytearray(decoder._raw(view).data),
}
