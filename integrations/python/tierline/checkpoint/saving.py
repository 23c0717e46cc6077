"""Starts a save."""

from __future__ import annotations

import ctypes
from functools import partial
from typing import Any

import torch

from tierline import _runtime
from tierline.checkpoint import core
from tierline.checkpoint.callback import guarded
from tierline.checkpoint.encoder import Encoder
from tierline.checkpoint.future import SaveFuture
from tierline.checkpoint.storages import as_bytes


def save(state: object, path: bytes, step: int = -1, keep: int = 0) -> SaveFuture:
    """The arguments after `state` are those of TierlineSaveRequest."""
    described = describe(state, path, step, keep)
    return SaveFuture(partial(begin, core.library().tierline_save, *described))


def describe(state: object, path: bytes, step: int, keep: int) -> tuple[core.SaveRequest, Encoder]:
    encoder = Encoder()
    request = core.SaveRequest(path, step, keep, encoder.contents(state))
    plugin = _runtime.attached_plugin
    if encoder.device_storages and plugin is not None and plugin.tierline_torch_has_device():
        request.source.freeze = ctypes.cast(plugin.tierline_torch_freeze, ctypes.c_void_p)
    return request, encoder


def begin(
    function: Any, request: core.SaveRequest, encoder: Encoder, handle: ctypes.c_void_p
) -> None:
    """`function` is tierline_save or tierline_save_portion."""
    with guarded(partial(_read, encoder.device_storages)) as read:
        request.source.read = core.Read(read)
        message = function(request, ctypes.byref(handle))
    _runtime.check(message)


def _read(
    storages: dict[int, torch.UntypedStorage], _: object, spans: Any, count: int, to: int
) -> None:
    for span in spans[:count]:
        if span.size:
            memory = (ctypes.c_char * span.size).from_address(to)
            source = as_bytes(storages[span.storage]).narrow(0, span.offset, span.size)
            torch.frombuffer(memory, dtype=torch.uint8).copy_(source)
            to += span.size
