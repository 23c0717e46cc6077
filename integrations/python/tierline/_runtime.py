"""The functions of offload/api.h that Python calls, with their refusals as exceptions."""

from __future__ import annotations

import ctypes
import functools
import os

from tierline._layout import LIBRARIES

attached_plugin: ctypes.CDLL | None = None


class TierlineError(RuntimeError):
    """A refusal. Its message names the cause and the fix."""

    __module__ = "tierline"


class _Setting(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("value", ctypes.c_char_p))


@functools.cache
def library() -> ctypes.CDLL:
    try:
        runtime = ctypes.CDLL(os.path.join(LIBRARIES, "libtierline.so"))
    except OSError as error:
        raise TierlineError(
            f"cannot load the runtime ({error}); reinstall Tierline with pip on this machine"
        ) from None
    runtime.tierline_start.argtypes = (ctypes.POINTER(_Setting), ctypes.c_size_t)
    runtime.tierline_start.restype = ctypes.c_char_p
    runtime.tierline_check_budget.restype = ctypes.c_char_p
    runtime.tierline_host_optimizer_requested.restype = ctypes.c_bool
    runtime.tierline_tracing.restype = ctypes.c_bool
    runtime.tierline_stats.restype = ctypes.c_char_p
    runtime.tierline_owns.argtypes = (ctypes.c_void_p,)
    runtime.tierline_owns.restype = ctypes.c_bool
    runtime.tierline_pin.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
    runtime.tierline_pin.restype = ctypes.c_char_p
    return runtime


def start(settings: list[tuple[str, bytes]]) -> None:
    for name, value in settings:
        if b"\0" in value:
            raise TierlineError(f"{name}: the value holds a null character; remove it")
    array = (_Setting * len(settings))(
        *(_Setting(name.encode(), value) for name, value in settings)
    )
    check(library().tierline_start(array, len(settings)))


def check_budget() -> None:
    check(library().tierline_check_budget())


def load_plugin(plugin: str) -> ctypes.CDLL:
    """The libraries that it names, ours and torch's, are loaded already."""
    try:
        return ctypes.CDLL(plugin)
    except OSError as error:
        raise TierlineError(
            f"cannot load the torch plugin ({error}); delete {os.path.dirname(plugin)} to have it "
            "built again, with CXX naming a compiler that suits this Python's libstdc++"
        ) from None


def attach(plugin: str) -> ctypes.CDLL:
    global attached_plugin
    loaded = load_plugin(plugin)
    loaded.tierline_torch_attach.restype = ctypes.c_char_p
    loaded.tierline_torch_has_device.restype = ctypes.c_bool
    check(loaded.tierline_torch_attach())
    attached_plugin = loaded
    return loaded


def pin(address: int, size: int) -> None:
    if size > 0 and library().tierline_owns(address):
        check(library().tierline_pin(address, size))


def check(message: bytes | None) -> None:
    if message is not None:
        raise TierlineError(os.fsdecode(message))
