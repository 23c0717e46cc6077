"""Checks what users pass beside the state."""

from __future__ import annotations

import operator
import os
import re
from typing import Any

from tierline._runtime import TierlineError

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]
_LARGEST = (1 << 63) - 1


def absolute_path(path: object, usage: str) -> bytes:
    """Where `path` leads now, whatever the working folder becomes. `usage` shows a right call."""
    if not isinstance(path, str | bytes | os.PathLike):
        if hasattr(path, "write") or hasattr(path, "read"):
            raise TierlineError(f"a checkpoint is a folder, not an open file; call {usage}")
        raise TierlineError(f"expected a path, not {type(path).__name__}; call {usage}")
    try:
        name = os.fsencode(path)
    except UnicodeError:
        raise TierlineError(f"the path {path!r} cannot be encoded; choose another") from None
    if not name:
        raise TierlineError(f"the path is empty; name a folder in {usage}")
    if b"\0" in name:
        raise TierlineError(f"the path {path!r} holds a null character; remove it")
    if re.match(rb"[a-z][a-z0-9+]+://", name):
        raise TierlineError(f"{os.fsdecode(name)} is a URL; name a folder on a mounted file system")
    name = os.path.expanduser(name)
    try:
        # Not abspath, which would resolve ".." wrongly after a symbolic link.
        return name if os.path.isabs(name) else os.path.join(os.getcwdb(), name)
    except FileNotFoundError:
        raise TierlineError(
            f"the working folder has been deleted; give {os.fsdecode(name)} as an absolute path"
        ) from None


def is_path(path: object) -> bool:
    try:
        return bool(absolute_path(path, ""))
    except TierlineError:
        return False


def integer(value: Any, least: int, rule: str) -> int:
    """`value` as an int64 of at least `least`. `rule` says so in the caller's words."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TierlineError(f"{rule}, not {type(value).__name__}") from None
    if isinstance(value, bool) or -_LARGEST <= number < least:
        raise TierlineError(f"{rule}, not {value}")
    if abs(number) > _LARGEST:
        raise TierlineError(f"{rule}, and fit in 64 bits")
    return number
