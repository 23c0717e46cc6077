"""Lets the core call Python, without losing what Python raises.

ctypes prints an exception that leaves a callback, and hands C an arbitrary result. A `try` in the
callback is not enough: a signal that arrived while C was running, such as Ctrl-C, raises as the
function is entered. Only a generator can be entered in the middle of a `try`, so the work is done
in one, and is reached through builtins alone.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any


def _serve(work: Callable[..., None], raised: list[BaseException]) -> Generator[bool, Any, None]:
    try:
        while True:
            work(*(yield True).args)
    except GeneratorExit:
        return
    except BaseException as error:
        raised.append(error)
    while True:
        yield False


@contextlib.contextmanager
def guarded(work: Callable[..., None]) -> Iterator[Callable[..., object]]:
    """A callback with a `bool` result: whether `work` returned. Else leaving the block raises."""
    raised: list[BaseException] = []
    server = _serve(work, raised)
    next(server)

    class Call(Exception):
        """Keeps the arguments, and goes to the generator when ctypes converts it to `bool`."""

        __bool__ = property(partial(partial, server.send))

    try:
        yield Call
    finally:
        server.close()  # A class lives until the next collection, and must not keep tensors alive.
    if raised:
        raise raised.pop()
