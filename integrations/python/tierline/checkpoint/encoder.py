"""Describes a state to the core: the value tree, and a view of the memory of each tensor.

Training waits for this, so no tensor's bytes are read, and the JSON is written as text: building it
from containers takes half as long again, and sets off the garbage collector. Types must match
exactly, because a subclass would come back as something else.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from json.encoder import encode_basestring_ascii as _quoted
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
_SHORT_TEXT = 128
_LONGEST_LABEL = 512
_DTYPE_NAMES = {dtype: name for name, dtype in tree.DTYPES.items()}
_TYPE_NAMES = {kind: name for name, kind in (tree.COLLECTIONS | tree.MAPPINGS).items()}


class Encoder:
    """Serves one save. It keeps the memory of the views alive, copies included."""

    def __init__(self) -> None:
        self.device_storages: dict[int, torch.UntypedStorage] = {}
        self._views: list[str] = []
        self._nodes: dict[int, str] = {}  # By the id of each object that has a view.
        self._layouts: dict[object, tuple[str, int, int]] = {}
        self._kept: list[object] = []
        self._values = 1
        self._text = 0

    def contents(self, state: object) -> bytes:
        try:
            # A mode, such as that of torch.set_default_device, would see every attribute read.
            with torch._C.DisableTorchFunction():
                root = self._member(state, "", 0, "")
        except Refusal as refusal:
            raise refusal.error() from None
        return f'{{"state":{root},"views":[{",".join(self._views)}]}}'.encode()

    def _member(self, value: object, name: str, depth: int, step: str) -> str:
        try:
            return _HANDLERS.get(type(value), Encoder._other)(self, value, name, depth)
        except Refusal as refusal:
            refusal.under(step)
            raise

    # Each handler takes a value, its name followed by a dot, and the number of containers above it.

    def _list(self, items: Any, name: str, depth: int) -> str:
        self._enter(len(items), depth)
        nodes: list[str] = []
        try:
            for item in items:
                if type(item) is int and -_INT64 <= item < _INT64:
                    nodes.append(str(item))
                else:
                    handler = _HANDLERS.get(type(item), Encoder._other)
                    nodes.append(handler(self, item, f"{name}{len(nodes)}.", depth + 1))
        except Refusal as refusal:
            refusal.under(" (a member)" if type(items) in (set, frozenset) else f"[{len(nodes)}]")
            raise
        return f"[{','.join(nodes)}]"

    def _collection(self, items: Any, name: str, depth: int) -> str:
        return f'{{"type":"{_TYPE_NAMES[type(items)]}","items":{self._list(items, name, depth)}}}'

    def _mapping(self, mapping: Any, name: str, depth: int, more: str = "") -> str:
        self._enter(2 * len(mapping), depth)
        depth += 1
        keys: list[str] = []
        values: list[str] = []
        for key, value in mapping.items():
            if type(key) is str and len(key) <= _SHORT_TEXT and key.isascii():
                label = key
                keys.append(_quoted(key))
            elif type(key) is int and -_INT64 <= key < _INT64:
                label = str(key)
                keys.append(label)
            else:
                label = _label(key) if isinstance(key, str) else str(len(keys))
                keys.append(self._member(key, f"{name}{label}.key.", depth, " (a key)"))
            handler = _HANDLERS.get(type(value), Encoder._other)
            try:
                values.append(handler(self, value, f"{name}{label}.", depth))
            except Refusal as refusal:
                refusal.under_key(key)
                raise
        kind = _TYPE_NAMES[type(mapping)]
        return f'{{"type":"{kind}","keys":[{",".join(keys)}],"values":[{",".join(values)}]{more}}}'

    def _ordered_dict(self, mapping: Any, name: str, depth: int) -> str:
        if (metadata := getattr(mapping, "_metadata", None)) is None:
            return self._mapping(mapping, name, depth)
        self._enter(1, depth)
        node = self._member(metadata, f"{name}_metadata.", depth + 1, "._metadata")
        return self._mapping(mapping, name, depth, f',"metadata":{node}')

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

    def _tensor(self, given: Tensor, name: str, depth: int) -> str:
        if known := self._nodes.get(id(given)):
            return known
        tensor = given
        if tensor.layout is not strided or tensor.is_nested:
            raise refusals.of_tensor(tensor)
        if tensor.is_conj() or tensor.is_neg():
            tensor = tensor.detach().resolve_conj().resolve_neg()
            self._kept.append(tensor)
        key = tensor.dtype, tensor.shape, tensor.stride()
        layout, item_size, reach = self._layouts.get(key) or self._new_layout(key, tensor)
        offset = tensor.storage_offset() * item_size
        try:
            storage = tensor.untyped_storage()
            if tensor.is_cpu:
                handle, address, device = 0, tensor.data_ptr(), "cpu"
            else:
                # Asking for a device pointer would fetch the storage and count as a write to it.
                handle, address, device = storage._cdata, int(offset), str(tensor.device)
                self.device_storages[handle] = storage
        except RuntimeError:
            raise refusals.of_tensor(tensor) from None
        # Sharding libraries shrink storages under their tensors.
        lost = reach and (offset + reach > storage.nbytes() or not (handle or address))
        if lost or device == "meta":
            raise refusals.of_tensor(tensor)
        members = ',"requires_grad":true' if given.requires_grad else ""
        if type(given) is Parameter:
            members += ',"parameter":true'
        view = f'{handle},{address},{layout},"{device}"'
        return self._with_view("tensor", members, given, name, view)

    def _new_layout(self, key: Any, tensor: Tensor) -> tuple[str, int, int]:
        """The text of a view's layout, its item size, and the bytes from its first to its last."""
        dtype, shape, strides = key
        name, size = _DTYPE_NAMES.get(dtype, ""), dtype.itemsize
        if name not in tree.DENSE_DTYPES:
            raise refusals.of_tensor(tensor)
        last = sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))
        reach = 0 if 0 in shape else (last + 1) * size
        self._layouts[key] = _layout(name, size, shape, strides), size, reach
        return self._layouts[key]

    def _array(self, given: np.ndarray[Any, Any], name: str, depth: int) -> str:
        if known := self._nodes.get(id(given)):
            return known
        array, size, members = given, given.itemsize, f',"dtype":"{_numpy_dtype(given.dtype)}"'
        if array.dtype.str not in tree.SHARED_DTYPES:
            members += f',"shape":{list(array.shape)}'
            flat = np.ascontiguousarray(array).reshape(-1)
            array = flat.view(np.uint8) if flat.nbytes else np.empty(0, np.uint8)
        elif array.ctypes.data % size or any(step < 0 or step % size for step in array.strides):
            array = array.copy()
        return self._with_view("ndarray", members, given, name, self._view_of(array))

    def _bytes(self, given: bytes | bytearray, name: str, depth: int) -> str:
        if known := self._nodes.get(id(given)):
            return known
        view = self._view_of(np.frombuffer(given, np.uint8))
        return self._with_view(type(given).__name__, "", given, name, view)

    def _view_of(self, array: np.ndarray[Any, Any]) -> str:
        self._kept.append(array)
        dtype, size = tree.SHARED_DTYPES[array.dtype.str], array.itemsize
        layout = _layout(dtype, size, array.shape, [step // size for step in array.strides])
        return f'0,{array.ctypes.data},{layout},"cpu"'

    def _with_view(self, kind: str, members: str, given: object, name: str, view: str) -> str:
        node = self._nodes[id(given)] = f'{{"type":"{kind}","view":{len(self._views)}{members}}}'
        self._views.append(f"[{_quoted(name[:-1] or 'tensor')},{view}]")
        self._kept.append(given)
        return node

    def _str(self, value: str, name: str, depth: int) -> str:
        self._count_text(len(value))
        try:
            value.encode()
        except UnicodeEncodeError:
            return _node("str", hex=value.encode(errors="surrogatepass").hex())
        return _quoted(value)

    def _int(self, value: int, name: str, depth: int) -> str:
        if -_INT64 <= value < _INT64:
            return str(value)
        self._count_text(value.bit_length() // 4)
        return _node("int", value=hex(value))

    def _other(self, value: object, name: str, depth: int) -> str:
        if not isinstance(value, np.generic) or type(value) is not value.dtype.type:
            raise refusals.of_type(value)
        dtype, size = _numpy_dtype(value.dtype), value.dtype.itemsize
        self._count_text(2 * size)
        return _node("numpy_scalar", dtype=dtype, hex=value.tobytes()[:size].hex())

    def _count_text(self, size: int) -> None:
        """The core has the same limit, but one long string met often could fill memory first."""
        self._text += size
        if self._text > MAX_TEXT:
            raise Refusal(
                f"the state has more than {MAX_TEXT >> 20} MiB of text", "save long text as bytes"
            )


def _node(kind: str, **texts: str) -> str:
    members = "".join(f',"{name}":{_quoted(text)}' for name, text in texts.items())
    return f'{{"type":"{kind}"{members}}}'


def _layout(dtype: str, item_size: int, shape: Sequence[int], strides: Sequence[int]) -> str:
    return f'"{dtype}",{item_size},{list(shape)},{list(strides)}'


def _label(key: str) -> str:
    """An unusual key's part in the names of views."""
    return key[:_LONGEST_LABEL].encode(errors="backslashreplace").decode()


def _numpy_dtype(dtype: np.dtype[Any]) -> str:
    if dtype.hasobject or np.dtype(dtype.str) != dtype:
        raise Refusal(
            f"a checkpoint cannot hold its NumPy dtype, {dtype}",
            "save its .tolist(), or an array for each field",
        )
    return dtype.str


_HANDLERS: dict[type, Callable[[Encoder, Any, str, int], str]] = {
    type(None): lambda *_: "null",
    bool: lambda _, value, *__: "true" if value else "false",
    int: Encoder._int,
    float: lambda _, value, *__: f'{{"type":"float","value":"{value!r}"}}',
    complex: lambda _, value, *__: _node("complex", real=repr(value.real), imag=repr(value.imag)),
    str: Encoder._str,
    # The one subclass that is taken: it equals its text, and is in many checkpoints.
    TorchVersion: Encoder._str,
    bytes: Encoder._bytes,
    bytearray: Encoder._bytes,
    list: Encoder._list,
    **dict.fromkeys(tree.COLLECTIONS.values(), Encoder._collection),
    **dict.fromkeys(tree.MAPPINGS.values(), Encoder._mapping),
    OrderedDict: Encoder._ordered_dict,
    Tensor: Encoder._tensor,
    Parameter: Encoder._tensor,
    np.ndarray: Encoder._array,
    torch.dtype: lambda _, value, *__: _node("dtype", name=_DTYPE_NAMES[value]),
    torch.device: lambda _, value, *__: _node("device", name=str(value)),
}
