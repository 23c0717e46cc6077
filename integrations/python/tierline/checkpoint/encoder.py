"""Describes a state to the core: the value tree, and a view of the memory of each tensor.

Training waits for this, so the common types take the shortest way, and no tensor's bytes are read.
Types must match exactly: a subclass would come back as something else.
"""

from __future__ import annotations

import json
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, strided
from torch.nn import Parameter
from torch.torch_version import TorchVersion

from tierline.checkpoint import refusals, tree
from tierline.checkpoint.refusals import Refusal
from tierline.checkpoint.tree import MAX_DEPTH, MAX_TEXT, MAX_VALUES

_INT64 = 1 << 63
_SHORT_TEXT = 64
_LONGEST_LABEL = 512
_DTYPE_NAMES = {dtype: name for name, dtype in tree.DTYPES.items()}
_DENSE = {dtype: (name, dtype.itemsize) for name, dtype in tree.DENSE_DTYPES.items()}
_TYPE_NAMES = {kind: name for name, kind in (tree.COLLECTIONS | tree.MAPPINGS).items()}
_to_json = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode


class Encoder:
    """Serves one save. It keeps the memory of the views alive, copies included."""

    def __init__(self) -> None:
        self.device_storages: dict[int, torch.UntypedStorage] = {}
        self._views: list[tuple[object, ...]] = []
        self._nodes: dict[int, object] = {}  # By the id of each object that has a view.
        self._kept: list[object] = []
        self._values = 1
        self._text = 0

    def contents(self, state: object) -> bytes:
        try:
            # A mode, such as that of torch.set_default_device, would see every attribute read.
            with torch._C.DisableTorchFunction():
                root = _HANDLERS.get(type(state), Encoder._other)(self, state, "", 0)
        except Refusal as refusal:
            raise refusal.error() from None
        return _to_json({"state": root, "views": self._views}).encode()

    # Each handler takes a value, its name followed by a dot, and the number of containers above it.

    def _list(self, items: Any, name: str, depth: int) -> object:
        self._enter(len(items), depth)
        nodes: list[object] = []
        try:
            for item in items:
                kind = type(item)
                if kind is not int or not -_INT64 <= item < _INT64:
                    handler = _HANDLERS.get(kind, Encoder._other)
                    item = handler(self, item, f"{name}{len(nodes)}.", depth + 1)
                nodes.append(item)
        except Refusal as refusal:
            refusal.under(
                " (a member)" if isinstance(items, set | frozenset) else f"[{len(nodes)}]"
            )
            raise
        return nodes

    def _collection(self, items: Any, name: str, depth: int) -> object:
        return {"type": _TYPE_NAMES[type(items)], "items": self._list(items, name, depth)}

    def _mapping(self, mapping: Any, name: str, depth: int) -> dict[str, object]:
        self._enter(2 * len(mapping), depth)
        depth += 1
        keys: list[object] = []
        values: list[object] = []
        for key, value in mapping.items():
            if type(key) is str and len(key) <= _SHORT_TEXT and key.isascii():
                label = key
                keys.append(key)
            else:
                label = _label(key, len(keys))
                keys.append(self._member(key, f"{name}{label}.key.", depth, " (a key)"))
            kind = type(value)
            if kind is not int or not -_INT64 <= value < _INT64:
                handler = _HANDLERS.get(kind, Encoder._other)
                try:
                    value = handler(self, value, f"{name}{label}.", depth)
                except Refusal as refusal:
                    refusal.under_key(key)
                    raise
            values.append(value)
        return {"type": _TYPE_NAMES[type(mapping)], "keys": keys, "values": values}

    def _ordered_dict(self, mapping: Any, name: str, depth: int) -> object:
        node = self._mapping(mapping, name, depth)
        if (metadata := getattr(mapping, "_metadata", None)) is not None:
            node["metadata"] = self._member(metadata, f"{name}_metadata.", depth + 1, "._metadata")
        return node

    def _member(self, value: object, name: str, depth: int, step: str) -> object:
        try:
            return _HANDLERS.get(type(value), Encoder._other)(self, value, name, depth)
        except Refusal as refusal:
            refusal.under(step)
            raise

    def _enter(self, size: int, depth: int) -> None:
        self._values += size
        if depth >= MAX_DEPTH:
            raise Refusal(
                f"containers nest more than {MAX_DEPTH} deep",
                "flatten them, and see that none holds itself",
            )
        if self._values > MAX_VALUES:
            raise Refusal(
                f"the state has more than {MAX_VALUES:,} values",
                "put long lists into tensors or arrays",
            )

    def _tensor(self, given: Tensor, name: str, depth: int) -> object:
        if (known := self._nodes.get(id(given))) is not None:
            return known
        tensor, dtype = given, _DENSE.get(given.dtype)
        if dtype is None or tensor.layout is not strided or tensor.is_nested:
            raise refusals.of_tensor(tensor)
        if tensor.is_conj() or tensor.is_neg():
            tensor = tensor.detach().resolve_conj().resolve_neg()
            self._kept.append(tensor)
        dtype_name, item_size = dtype
        shape, strides, offset = tensor.shape, tensor.stride(), tensor.storage_offset()
        try:
            storage = tensor.untyped_storage()
            if tensor.is_cpu:
                handle, address, device = 0, tensor.data_ptr(), "cpu"
            else:
                # Asking for a device pointer would fetch the storage and count as a write to it.
                handle, address, device = (
                    storage._cdata,
                    int(offset) * item_size,
                    str(tensor.device),
                )
                self.device_storages[handle] = storage
        except RuntimeError:
            raise refusals.of_tensor(tensor) from None
        # Sharding libraries shrink storages under their tensors.
        if reach := tensor.numel():
            if not tensor.is_contiguous():
                reach = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
            if (offset + reach) * item_size > storage.nbytes() or not (handle or address):
                raise refusals.of_tensor(tensor)
        if device == "meta":
            raise refusals.of_tensor(tensor)

        node: dict[str, object] = {"type": "tensor", "view": len(self._views)}
        if given.requires_grad:
            node["requires_grad"] = True
        if type(given) is Parameter:
            node["parameter"] = True
        name = name[:-1] or "tensor"
        self._views.append((name, handle, address, dtype_name, item_size, shape, strides, device))
        self._nodes[id(given)] = node
        self._kept.append(given)
        return node

    def _array(self, given: np.ndarray[Any, Any], name: str, depth: int) -> object:
        if (known := self._nodes.get(id(given))) is not None:
            return known
        array, size = given, given.itemsize
        node: dict[str, object] = {"type": "ndarray", "dtype": _numpy_dtype(array.dtype)}
        if array.dtype.str not in tree.SHARED_DTYPES:
            node["shape"] = array.shape
            flat = np.ascontiguousarray(array).reshape(-1)
            array = flat.view(np.uint8) if flat.nbytes else np.empty(0, np.uint8)
        elif array.ctypes.data % size or any(step < 0 or step % size for step in array.strides):
            array = array.copy()
        return self._with_view(node, given, array, name)

    def _bytes(self, given: bytes | bytearray, name: str, depth: int) -> object:
        if (known := self._nodes.get(id(given))) is not None:
            return known
        node: dict[str, object] = {"type": type(given).__name__}
        return self._with_view(node, given, np.frombuffer(given, np.uint8), name)

    def _with_view(
        self, node: dict[str, object], given: object, array: np.ndarray[Any, Any], name: str
    ) -> object:
        dtype, size = tree.SHARED_DTYPES[array.dtype.str], array.itemsize
        strides = [step // size for step in array.strides]
        name = name[:-1] or "tensor"
        node["view"] = len(self._views)
        self._views.append((name, 0, array.ctypes.data, dtype, size, array.shape, strides, "cpu"))
        self._nodes[id(given)] = node
        self._kept += given, array
        return node

    def _str(self, value: str, name: str, depth: int) -> object:
        self._count_text(len(value))
        try:
            value.encode()
        except UnicodeEncodeError:
            return {"type": "str", "hex": value.encode(errors="surrogatepass").hex()}
        return value

    def _int(self, value: int, name: str, depth: int) -> object:
        if -_INT64 <= value < _INT64:
            return value
        self._count_text(value.bit_length() // 4)
        return {"type": "int", "value": hex(value)}

    def _other(self, value: object, name: str, depth: int) -> object:
        if not isinstance(value, np.generic) or type(value) is not value.dtype.type:
            raise refusals.of_type(value)
        dtype, size = _numpy_dtype(value.dtype), value.dtype.itemsize
        self._count_text(2 * size)
        return {"type": "numpy_scalar", "dtype": dtype, "hex": value.tobytes()[:size].hex()}

    def _count_text(self, size: int) -> None:
        """The core has the same limit, but one long string met often could fill memory first."""
        self._text += size
        if self._text > MAX_TEXT:
            raise Refusal(
                f"the state has more than {MAX_TEXT >> 20} MiB of text", "save long text as bytes"
            )


def _label(key: object, position: int) -> str:
    """A key's part in the names of views."""
    if type(key) is int and -_INT64 <= key < _INT64:
        return str(key)
    if isinstance(key, str):
        return key[:_LONGEST_LABEL].encode(errors="backslashreplace").decode()
    return str(position)


def _numpy_dtype(dtype: np.dtype[Any]) -> str:
    if dtype.hasobject or np.dtype(dtype.str) != dtype:
        raise Refusal(
            f"a checkpoint cannot hold its NumPy dtype, {dtype}",
            "save its .tolist(), or an array for each field",
        )
    return dtype.str


_HANDLERS: dict[type, Callable[[Encoder, Any, str, int], object]] = {
    type(None): lambda _, value, *__: value,
    bool: lambda _, value, *__: value,
    int: Encoder._int,
    float: lambda _, value, *__: {"type": "float", "value": repr(value)},
    complex: lambda _, z, *__: {"type": "complex", "real": repr(z.real), "imag": repr(z.imag)},
    str: Encoder._str,
    # The one subclass that is taken: it equals its text, and is in many checkpoints.
    TorchVersion: lambda _, value, *__: str(value),
    bytes: Encoder._bytes,
    bytearray: Encoder._bytes,
    list: Encoder._list,
    **dict.fromkeys(tree.COLLECTIONS.values(), Encoder._collection),
    **dict.fromkeys(tree.MAPPINGS.values(), Encoder._mapping),
    OrderedDict: Encoder._ordered_dict,
    Tensor: Encoder._tensor,
    Parameter: Encoder._tensor,
    np.ndarray: Encoder._array,
    torch.dtype: lambda _, value, *__: {"type": "dtype", "name": _DTYPE_NAMES[value]},
    torch.device: lambda _, value, *__: {"type": "device", "name": str(value)},
}
