"""Gives a trace the names of the model's modules and parameters.

Hooks would change how a module is called and what torch.compile sees. So the plugin goes into the
C slot through which Python reaches a class's `__call__`, where it adds no frame, and leaves no
attribute on a module that could be copied or pickled.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import sys
import weakref
from collections.abc import Iterator
from ctypes import c_char_p, c_void_p, py_object
from typing import Any

import torch
from torch.nn import Module

_CALL_SLOT = 50  # Py_tp_call, of the stable ABI.
_CALL_OFFSET = 16 * ctypes.sizeof(c_void_p)  # Its place in a type object, which is checked.


class _Interpreter(ctypes.Structure):
    _fields_ = (
        ("call_module", c_void_p),
        ("call", c_void_p),
        ("base_slot", c_void_p),
        ("name_model", py_object),
        ("take_slots", py_object),
    )


def _slot(kind: type) -> c_void_p:
    return c_void_p.from_address(id(kind) + _CALL_OFFSET)


def _address(function: Any) -> int | None:
    return ctypes.cast(function, c_void_p).value


def _members(module: Module, path: str, seen: set[int]) -> Iterator[tuple[str, Module]]:
    """As `named_modules`, which a model may override."""
    seen.add(id(module))
    yield path, module
    for key, child in list(vars(module).get("_modules", {}).items()):
        if isinstance(child, Module) and id(child) not in seen:
            yield from _members(child, _join(path, key), seen)


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _encode(name: str) -> bytes:
    return name.encode(errors="backslashreplace")


class _Namer:
    def __init__(self, plugin: str) -> None:
        self._plugin = ctypes.PyDLL(plugin)  # Calls keep Python's lock.
        self._plugin.tierline_torch_check_slots.argtypes = (py_object, py_object)
        self._plugin.tierline_torch_forget_module.argtypes = (c_void_p, py_object)
        for each in ("module", "tensor"):
            getattr(self._plugin, f"tierline_torch_name_{each}").argtypes = (c_void_p, c_char_p)
        self._original = _slot(Module).value
        self._ours = _address(self._plugin.tierline_torch_call_module)
        # By address: each module that has a name, and whether it is part of another.
        self._known: dict[int, tuple[weakref.ref[Module], bool]] = {}
        self._owners: dict[str, str] = {}  # The first model's class to have a child of some name.
        self._python = _Interpreter(
            self._original,
            _address(ctypes.pythonapi.PyObject_CallFunctionObjArgs),
            ctypes.addressof(_slot(Module)),
            self._name_model,
            self._take_slots,
        )
        self._plugin.tierline_torch_know_python(ctypes.byref(self._python))

        def on_subclass(kind: type[Module], /, **keywords: Any) -> None:
            super(Module, kind).__init_subclass__(**keywords)
            self._take_slots(kind)

        frames = torch._C._dynamo.eval_frame
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        for function in (on_subclass, _Namer._name_model, _Namer._take_slots):
            frames.set_code_exec_strategy(function.__code__, skip)
        self._on_subclass: Any = classmethod(on_subclass)

    def start(self) -> None:
        Module.__init_subclass__ = self._on_subclass  # type: ignore[method-assign]
        gc.callbacks.append(self._plugin.tierline_torch_check_slots)
        self._take_slots()

    def stop(self) -> None:
        del Module.__init_subclass__
        gc.callbacks.remove(self._plugin.tierline_torch_check_slots)
        self._swap_slots(Module, self._ours, self._original)

    def _take_slots(self, kind: type = Module) -> None:
        self._swap_slots(kind, self._original, self._ours)

    def _swap_slots(self, kind: type, old: int | None, new: int | None) -> None:
        if (slot := _slot(kind)).value == old:
            slot.value = new
        subclasses: list[type] = type.__subclasses__(kind)
        for each in subclasses:
            self._swap_slots(each, old, new)

    def _name_model(self, model: Module) -> None:
        # A module may be built in any way, and a job must not fail for want of names.
        with contextlib.suppress(Exception):
            self._name_members(model)

    def _name_members(self, model: Module) -> None:
        reference, inner = self._known.get(id(model), (None, False))
        if inner and reference is not None and reference() is model:
            return
        # A second model's paths start with its class if they would pass for the first's.
        kind = type(model).__name__
        children = [key for key, _ in vars(model).get("_modules", {}).items()]
        apart = all(self._owners.setdefault(key, kind) == kind for key in children)
        for path, module in _members(model, "" if apart else kind, set()):
            forget = functools.partial(self._plugin.tierline_torch_forget_module, id(module))
            self._known[id(module)] = weakref.ref(module, forget), module is not model
            self._plugin.tierline_torch_name_module(id(module), _encode(path or kind))
            with torch._C.DisableTorchFunction():
                for key, weight in list(vars(module).get("_parameters", {}).items()):
                    if isinstance(weight, torch.Tensor):
                        name = _encode(_join(path or kind, key))
                        self._plugin.tierline_torch_name_tensor(weight._cdata, name)


_namer: _Namer | None = None
_started = False


def watch(plugin: str, wanted: bool) -> None:
    """Starts or stops. On an interpreter that is built otherwise, a trace has no names."""
    global _namer, _started
    get_slot = ctypes.PYFUNCTYPE(c_void_p, py_object, ctypes.c_int)(
        ("PyType_GetSlot", ctypes.pythonapi)
    )
    if wanted == _started or "t" in sys.abiflags:
        return
    if get_slot(Module, _CALL_SLOT) != _slot(Module).value:
        return
    _namer = _namer or _Namer(plugin)
    if wanted:
        _namer.start()
    else:
        _namer.stop()
    _started = wanted
