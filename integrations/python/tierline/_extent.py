"""The memory behind a tensor or an array, found without importing torch or NumPy."""

from __future__ import annotations

from typing import Any


def extent_of(value: Any) -> tuple[int, int]:
    """The address and size of the whole storage that `value` is a view of."""
    if hasattr(value, "untyped_storage"):
        storage = value.untyped_storage()
        return storage.data_ptr(), storage.nbytes()
    if not hasattr(value, "__array_interface__"):
        raise TypeError(f"expected a torch tensor or a NumPy array, not {type(value).__name__}")

    array = owner = value
    while (owner := getattr(owner, "base", None)) is not None:
        if hasattr(owner, "untyped_storage"):
            return extent_of(owner)
        if hasattr(owner, "strides") and hasattr(owner, "__array_interface__"):
            array = owner
    if array.size == 0:
        return 0, 0
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    first = array.__array_interface__["data"][0] + sum(min(reach, 0) for reach in reaches)
    return first, sum(map(abs, reaches)) + array.itemsize
