"""`--host-optimizer`: has torch's classes make our optimizers, however they were imported."""

from __future__ import annotations

import functools
from typing import Any

import torch

from tierline import _runtime
from tierline.optim import SGD, Adam, AdamW

_OURS: dict[type, Any] = {torch.optim.Adam: Adam, torch.optim.AdamW: AdamW, torch.optim.SGD: SGD}


def _new(stock: Any, cls: type, /, *_: object, **__: object) -> object:
    """A subclass has code of its own, which may rely on torch's, and so stays as it is."""
    if cls is stock and _runtime.library().tierline_host_optimizer_requested():
        cls = _OURS[stock]
    return super(stock, cls).__new__(cls)


@functools.cache
def install() -> None:
    for stock in _OURS:
        # Frameworks read the options that a class takes from its signature.
        new = functools.wraps(stock.__init__, assigned=())(functools.partial(_new, stock))  # type: ignore[misc]
        stock.__new__ = staticmethod(new)  # type: ignore[assignment, method-assign]
