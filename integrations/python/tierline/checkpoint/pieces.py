"""Tensors that several ranks saved, a piece each. What breaks the format raises ValueError."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

Numbers = Sequence[int]


def of(node: dict[str, Any], views: list[Any]) -> tuple[Numbers, list[tuple[Numbers, int]]]:
    """The shape of a "sharded" or "tensor" node, and the offsets and the view of each piece."""
    members = node["pieces"] if node["type"] == "sharded" else [node]
    numbers = [each["view"] for each in members]
    if any(type(number) is not int or not 0 <= number < len(views) for number in numbers):
        raise ValueError("a piece has no view")
    if len({views[number]["dtype"] for number in numbers}) != 1:
        raise ValueError("a tensor's pieces do not have one dtype")
    shapes = [views[number]["shape"] for number in numbers]
    if node["type"] != "sharded":
        return shapes[0], [([0] * len(shapes[0]), numbers[0])]
    offsets = [each["offsets"] for each in members]
    check_fill(node["shape"], list(zip(offsets, shapes, strict=True)))
    return node["shape"], list(zip(offsets, numbers, strict=True))


def check_fill(shape: Numbers, boxes: Sequence[tuple[Numbers, Numbers]]) -> None:
    """Each box is offsets and sizes."""
    inside = all(
        type(offset) is type(whole) is int and (size == 0 or 0 <= offset <= whole - size)
        for offsets, sizes in boxes
        for offset, size, whole in zip(offsets, sizes, shape, strict=True)
    )
    filled = [tuple(offsets) for offsets, sizes in boxes if 0 not in sizes]
    volume = sum(math.prod(sizes) for _, sizes in boxes)
    if not inside or len(set(filled)) < len(filled) or volume != math.prod(shape):
        raise ValueError(f"its pieces do not fill its shape, {list(shape)}")


def box(tensor: torch.Tensor, offsets: Numbers, sizes: Numbers) -> torch.Tensor:
    return tensor[tuple(slice(at, at + size) for at, size in zip(offsets, sizes, strict=True))]
