"""`--host-optimizer`: has torch's classes make our optimizers, however they were imported."""

from __future__ import annotations

import functools
from typing import Any

import torch

from tierline import _runtime
from tierline.optim import SGD, Adam, AdamW

_OURS: dict[type, Any] = {torch.optim.Adam: Adam, torch.optim.AdamW: AdamW, torch.optim.SGD: SGD}


def _new(cls: type, *_: object, fused: bool | None = None, **__: object) -> object:
    """A subclass has code of its own, which may rely on torch's, and so stays as it is."""
    if cls not in _OURS or not _runtime.library().tierline_host_optimizer_requested():
        return object.__new__(cls)
    made = object.__new__(_OURS[cls])
    # The script may expect GradScaler.step to unscale `.grad`, as it does for this optimizer.
    made._step_supports_amp_scaling = bool(fused)
    return made


@functools.cache
def install() -> None:
    for stock in _OURS:
        # Frameworks read the options that a class takes from its signature.
        new = functools.wraps(stock.__init__, assigned=())(functools.partial(_new))  # type: ignore[misc]
        stock.__new__ = staticmethod(new)  # type: ignore[assignment, method-assign]
