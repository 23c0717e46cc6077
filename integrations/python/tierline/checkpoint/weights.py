"""Finds a model's weights in a training checkpoint."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from tierline._runtime import TierlineError

Weights = dict[str, torch.Tensor]

_USUAL_KEYS = {"model", "model_state", "model_state_dict", "module", "state_dict"}
_LISTED = 8


def part_of(state: object, key: str) -> Any:
    """The value at a path of keys and indices joined by dots. Keys may hold dots themselves."""
    for path, value in _parts(state):
        if path == key:
            return value
    raise TierlineError(f"--key: the checkpoint has no {key!r}; {_choices(state)}")


def weights_of(state: object, key: str | None) -> Weights:
    if key is not None:
        if not _is_weights(part := part_of(state, key)):
            raise TierlineError(f"--key: {key!r} is not a dict of tensors; {_choices(state)}")
        return _unwrapped(part)
    if _is_weights(state):
        return _unwrapped(state)
    usual = [part for path, part in _candidates(state) if set(path.split(".")) <= _USUAL_KEYS]
    if len(usual) != 1:
        raise TierlineError(f"cannot tell which part holds the weights; {_choices(state)}")
    return _unwrapped(usual[0])


def _parts(state: object) -> Iterator[tuple[str, Any]]:
    """Every value with its path, the shallowest first."""
    queue: list[tuple[str, object]] = [("", state)]
    for prefix, container in queue:
        if isinstance(container, dict | list | tuple):
            for key, value in (
                container.items() if isinstance(container, dict) else enumerate(container)
            ):
                if isinstance(key, str) or (isinstance(key, int) and key.bit_length() < 64):
                    yield f"{prefix}{key}", value
                    queue.append((f"{prefix}{key}.", value))


def _is_weights(value: object) -> bool:
    return (
        isinstance(value, dict)
        and len(value) > 0
        and all(isinstance(key, str) and torch.is_tensor(item) for key, item in value.items())
    )


def _candidates(state: object) -> list[tuple[str, Any]]:
    """Without an optimizer's state, which has a dict of tensors for each parameter."""
    found, optimizers = [], []
    for path, part in _parts(state):
        if isinstance(part, dict) and "param_groups" in part:
            optimizers.append(f"{path}.")
        elif _is_weights(part) and not path.startswith(tuple(optimizers)):
            found.append((path, part))
    return found


def _choices(state: object) -> str:
    if _is_weights(state):
        return "it is a dict of tensors itself, so leave --key out"
    paths = [repr(path) for path, _ in _candidates(state)]
    if not paths:
        return "it holds no dict of tensors, so export it to a .pt file"
    more = f" and {len(paths) - _LISTED} more" if len(paths) > _LISTED else ""
    return f"pass --key with one of {', '.join(paths[:_LISTED])}{more}"


def _unwrapped(weights: Any) -> Weights:
    """Without what DistributedDataParallel and torch.compile add to the names."""
    names = [f".{name}".replace("._orig_mod.", ".")[1:] for name in weights]
    if all(name.startswith("module.") for name in names):
        names = [name.removeprefix("module.") for name in names]
    return dict(
        zip(names if len(set(names)) == len(names) else weights, weights.values(), strict=True)
    )
