"""Tells the plugin of the ways to device memory that only Python can see.

A kernel that bypasses the dispatcher may read through a const pointer, which nothing reports. So
the tensors that such kernels are given are brought in first. Pointers that leave torch are pinned.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable, Iterator
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, TypeVar

import torch
import torch.utils.dlpack
from torch._C._dynamo import eval_frame

_Function = TypeVar("_Function", bound=Callable[..., Any])
_plugin: ctypes.CDLL | None = None


class _Reference(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("is_storage", ctypes.c_bool))


def _uncompiled(function: _Function) -> _Function:
    """torch.compile leaves this frame alone, and still compiles what it calls."""
    skip = eval_frame._FrameExecStrategy(
        eval_frame._FrameAction.SKIP, eval_frame._FrameAction.DEFAULT
    )
    eval_frame.set_code_exec_strategy(function.__code__, skip)
    return function


@_uncompiled
def _references(value: object) -> Iterator[_Reference]:
    if isinstance(value, torch.Tensor | torch.UntypedStorage):
        yield _Reference(value._cdata, isinstance(value, torch.UntypedStorage))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _references(item)


@_uncompiled
def _request(name: str, values: object, who: str) -> None:
    with torch._C.DisableTorchFunction():
        references = list(_references(values))
    array = (_Reference * len(references))(*references)
    if message := getattr(_plugin, name)(array, len(references), who.encode()):
        raise torch.OutOfMemoryError(message.decode(errors="replace"))


def pin(value: object) -> None:
    if _plugin is not None:
        _request("tierline_torch_pin", value, "tierline.pin")


class _Identity(int):
    """What `data_ptr()` of a storage that may move returns: an address that it alone has.

    Libraries tell tied weights by that value, and compare it with a tensor's own `data_ptr()`.
    """

    storage: Any  # Weak, since the value may outlive it.

    def _now(self) -> int:
        assert _plugin is not None
        return _plugin.tierline_torch_address(self.storage.cdata) or int(self)

    def __eq__(self, other: object) -> bool:
        return int(self) == other or (type(other) is int and other == self._now())

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __rsub__(self, other: int) -> int:
        return other - (self._now() if type(other) is int else int(self))

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)

    __hash__ = int.__hash__


def _give_storages_identities(plugin: ctypes.CDLL) -> None:
    from torch.multiprocessing.reductions import StorageWeakRef

    stock = torch.UntypedStorage.data_ptr

    @_uncompiled
    def data_ptr(self: torch.UntypedStorage) -> int:
        if not (address := plugin.tierline_torch_identity(self._cdata)):
            return stock(self)
        identity = _Identity(address)
        identity.storage = StorageWeakRef(self)  # type: ignore[no-untyped-call]
        return identity

    torch.UntypedStorage.data_ptr = data_ptr  # type: ignore[assignment, method-assign]


def _holding(
    function: Callable[..., Any], who: Callable[..., str | None], results: bool = False
) -> Any:
    """`function`, with its arguments resident for the call unless `who` gives None."""
    assert _plugin is not None
    plugin, managing = _plugin, ctypes.c_bool.in_dll(_plugin, "tierline_torch_managing")

    @functools.wraps(function)
    @_uncompiled
    def holding(*arguments: Any, **keywords: Any) -> Any:
        if not managing.value or (name := who(*arguments, **keywords)) is None:
            return function(*arguments, **keywords)
        depth = plugin.tierline_torch_depth()
        try:
            plugin.tierline_torch_enter()
            _request("tierline_torch_hold", (arguments, tuple(keywords.values())), name)
            result = function(*arguments, **keywords)
            if results:  # They become known, and so can move once the call is over.
                _request("tierline_torch_hold", result, name)
            return result
        finally:
            plugin.tierline_torch_leave(depth)

    return holding


def _pinning(function: Callable[..., Any]) -> Any:
    @functools.wraps(function)
    @_uncompiled
    def pinning(exported: Any, *arguments: Any, **keywords: Any) -> Any:
        _request("tierline_torch_pin", exported, "a tensor that is shared outside torch")
        return function(exported, *arguments, **keywords)

    return pinning


@_uncompiled
def _class_name(first: object, *_: object, **__: object) -> str:
    return (first if isinstance(first, type) else type(first)).__name__


@_uncompiled
def _unless_emptied(_: object, size: int = 0) -> str | None:
    return "resizing a storage" if size else None


def _watch_functions(plugin: ctypes.CDLL) -> None:
    function: Any = torch.autograd.Function
    node: Any = torch.autograd.function.BackwardCFunction
    stock_apply = vars(function)["apply"]

    @_uncompiled
    def apply(cls: type, *arguments: Any, **keywords: Any) -> Any:
        return stock_apply.__get__(None, cls)(*arguments, **keywords)

    function.apply = classmethod(_holding(apply, _class_name))
    for name in {"apply", "apply_boxed"} & vars(node).keys():
        setattr(node, name, _holding(getattr(node, name), _class_name))

    stock, managing = node.saved_tensors, ctypes.c_bool.in_dll(plugin, "tierline_torch_managing")

    @_uncompiled
    def saved_tensors(context: object) -> object:
        tensors = stock.__get__(context)
        if managing.value:
            _request("tierline_torch_hold", tensors, _class_name(context))
        return tensors

    node.saved_tensors = property(saved_tensors)


def _watch_pointers(plugin: ctypes.CDLL) -> None:
    """A storage reports no const access, and not a second mutable one in a row."""
    tensor: Any = torch.Tensor
    managing = ctypes.c_bool.in_dll(plugin, "tierline_torch_managing")

    def preceded(stock: Callable[[Any], int], prepare: Callable[[Any], None]) -> Any:
        @functools.wraps(stock)
        @_uncompiled
        def pointer(self: Any) -> int:
            if managing.value:
                prepare(self)
            return stock(self)

        return pointer

    @_uncompiled
    def listen(_: object) -> None:
        plugin.tierline_torch_listen()

    @_uncompiled
    def hold(value: object) -> None:
        _request("tierline_torch_hold", value, "const_data_ptr")

    tensor.data_ptr = preceded(tensor.data_ptr, listen)
    if hasattr(tensor, "const_data_ptr"):
        tensor.const_data_ptr = preceded(tensor.const_data_ptr, hold)


def _watch_exports() -> None:
    tensor: Any = torch.Tensor
    storage: Any = torch.UntypedStorage
    tensor.__dlpack__ = _pinning(tensor.__dlpack__)
    read_only: Any = vars(torch.utils.dlpack).get("ReadOnlyTensorWrapper")
    if hasattr(read_only, "_DLPACK_ALLOWED"):
        read_only._DLPACK_ALLOWED |= {tensor.__dlpack__}
    tensor.__cuda_array_interface__ = property(_pinning(tensor.__cuda_array_interface__.fget))
    storage._share_cuda_ = _pinning(storage._share_cuda_)
    storage.resize_ = _holding(storage.resize_, _unless_emptied)
    for name in ("_write_file", "_set_from_file"):  # Pickles, and torch.save's old format.
        setattr(storage, name, _holding(getattr(storage, name), _class_name))
    exporting = _pinning(vars(torch)["to_dlpack"])
    for module in (torch, torch.utils.dlpack):
        vars(module)["to_dlpack"] = exporting


def _watch_inductor(module: ModuleType) -> None:
    graph = module.CompiledFxGraph
    graph.__call__ = _holding(graph.__call__, _class_name, results=True)


def _watch_safetensors(module: ModuleType) -> None:
    """It takes every weight's pointer only to compare it, which must not keep them all in place."""
    if check := vars(module).get("_is_complete"):
        vars(module)["_is_complete"] = _holding(check, _class_name)


_WATCHERS = {
    "torch._inductor.output_code": _watch_inductor,
    "safetensors.torch": _watch_safetensors,
}


class _Finder(MetaPathFinder):
    """Meets those modules when the job imports them: Inductor alone would take seconds."""

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _WATCHERS else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                _WATCHERS[name](module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def watch(plugin: ctypes.CDLL) -> None:
    """Call when the plugin has taken on a device. A second call does nothing."""
    global _plugin
    if _plugin is not None:
        return
    for request in (plugin.tierline_torch_hold, plugin.tierline_torch_pin):
        request.argtypes = (ctypes.POINTER(_Reference), ctypes.c_size_t, ctypes.c_char_p)
        request.restype = ctypes.c_char_p
    for query in (plugin.tierline_torch_identity, plugin.tierline_torch_address):
        query.argtypes, query.restype = (ctypes.c_void_p,), ctypes.c_void_p
    _plugin = plugin

    _give_storages_identities(plugin)
    _watch_functions(plugin)
    _watch_pointers(plugin)
    _watch_exports()
    for name in _WATCHERS.keys() & sys.modules.keys():
        _WATCHERS[name](sys.modules[name])
    sys.meta_path.insert(0, _Finder())
