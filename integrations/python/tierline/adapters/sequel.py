"""Work that may follow a save only once that is durable, such as removing older checkpoints."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


class Sequel:
    """Runs `work` in the background after `saves`, unless one of them fails."""

    def __init__(self, saves: list[Future[Any]], work: Callable[[], None]) -> None:
        self._saves = saves
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, args=(work,), name="tierline-sequel")
        self._thread.daemon = False  # Python waits for it before it exits.
        self._thread.start()

    def done(self) -> bool:
        return not self._thread.is_alive()

    def wait(self) -> None:
        """Raises what has failed."""
        self._thread.join()
        for save in self._saves:
            save.result()
        if self._failure is not None:
            raise self._failure

    def _run(self, work: Callable[[], None]) -> None:
        # The base class's method, with which a failure does not count as given to the user.
        if all(Future.exception(save) is None for save in self._saves):
            try:
                work()
            except Exception as error:
                self._failure = error
