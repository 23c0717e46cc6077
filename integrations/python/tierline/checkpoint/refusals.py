"""Says which value of a state cannot be saved, and what to save in its place."""

from __future__ import annotations

import argparse
import dataclasses
import enum
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from tierline._runtime import TierlineError

_SHOWN_STEPS = 12
_SHOWN_KEY = 200


class Refusal(Exception):
    """Raised at the value. Containers add their steps as it passes, so success pays for no path."""

    def __init__(self, problem: str, fix: str) -> None:
        self._reason = f"{problem}; {fix}"
        self._steps: list[str] = []

    def under_key(self, key: object) -> None:
        try:
            shown = repr(key)
        except ValueError:  # An integer with more digits than Python prints.
            shown = "..."
        self._steps.append(f"[{shown[:_SHOWN_KEY]}]")

    def under(self, step: str) -> None:
        self._steps.append(step)

    def error(self) -> TierlineError:
        steps = self._steps[::-1]
        if len(steps) > 2 * _SHOWN_STEPS:
            steps[_SHOWN_STEPS:-_SHOWN_STEPS] = ["..."]
        return TierlineError(f"cannot save state{''.join(steps)}: {self._reason}")


def of_type(value: object) -> Refusal:
    kind = type(value)
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    return Refusal(f"a checkpoint cannot hold its type, {name}", _fix_for(value))


def _fix_for(value: object) -> str:
    if hasattr(type(value), "__create_write_items__") or hasattr(type(value), "local_shards"):
        return (
            "for sharded tensors, call torch.distributed.checkpoint.save(state, "
            "storage_writer=tierline.distributed.Writer(path)) on every rank"
        )
    if hasattr(type(value), "state_dict"):
        return "save its .state_dict()"
    if dataclasses.is_dataclass(type(value)):
        return "save dataclasses.asdict() of it"
    if hasattr(type(value), "_asdict"):
        return "save its ._asdict(), or tuple() of it"
    # Not at import, since the first mention of numpy.random would hold up the first save.
    fixes: tuple[tuple[Any, str], ...] = (
        (enum.Enum, "save its .value"),
        (torch.Tensor, "save a plain tensor, such as its .dequantize()"),
        (np.ndarray, "save numpy.asarray() of it"),
        (torch.Generator, "save its .get_state()"),
        (np.random.RandomState, "save its .get_state()"),
        (np.random.Generator, "save its .bit_generator.state"),
        (argparse.Namespace, "save vars() of it"),
        (Mapping, "save dict() of it"),
        (tuple, "save tuple() of it"),
        (str | os.PathLike, "save str() of it"),
        (int, "save int() of it"),
        (float, "save float() of it"),
    )
    general = "convert it to tensors, arrays, numbers, strings, bytes, lists or dicts"
    return next((fix for kind, fix in fixes if isinstance(value, kind)), general)


def of_tensor(tensor: torch.Tensor) -> Refusal:
    if tensor.is_nested:
        return Refusal("it is a nested tensor", "save its .unbind()")
    if tensor.layout is not torch.strided:
        return Refusal(f"it is a tensor of layout {tensor.layout}", "save its .to_dense()")
    if tensor.is_meta:
        return Refusal("it is a meta tensor, which has no values", "load its values first")
    if tensor.is_quantized:
        return Refusal(
            f"it is a quantized tensor ({tensor.dtype})",
            "save its .dequantize(), or its .int_repr() and scales",
        )
    return Refusal(
        "it is a tensor whose storage does not hold its values",
        "save it before its storage is freed, and outside torch.func's transforms",
    )
