"""The Future of one save."""

from __future__ import annotations

import ctypes
import json
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from tierline._runtime import TierlineError
from tierline.checkpoint import core


class SaveFuture(Future[dict[str, Any]]):
    """Done when the checkpoint is durable. It owns the core's handle, and cannot be cancelled."""

    def __init__(self, begin: Callable[[ctypes.c_void_p], None]) -> None:
        """`begin` starts the save and fills in its handle, or raises."""
        super().__init__()
        self._handle = ctypes.c_void_p()
        self._process = os.getpid()
        self.set_running_or_notify_cancel()
        self._beginning = threading.Lock()
        with self._beginning:
            # First, because starting a thread waits for a processor, and the save takes them all.
            attended = self._start_thread()
            begin(self._handle)
        if not attended:
            self._complete()

    def result(self, timeout: float | None = None) -> dict[str, Any]:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        inherited = os.getpid() != self._process
        if inherited and not self.done():
            raise TierlineError("this save began before a fork; wait for it in the parent process")
        failure = super().exception(timeout)
        if failure is not None and not inherited:
            core.library().tierline_save_acknowledge(self._handle)
        return failure

    def _start_thread(self) -> bool:
        try:
            # Not a daemon, even if the caller is one, so that Python waits for it before it exits.
            threading.Thread(target=self._complete, name="tierline-save", daemon=False).start()
        except RuntimeError:  # From Python 3.12, an atexit hook cannot start threads.
            return False
        return True

    def _complete(self) -> None:
        with self._beginning:
            if not self._handle:
                return
        library, report = core.library(), ctypes.c_char_p()
        message = library.tierline_save_wait(self._handle, ctypes.byref(report))
        if message is None:
            figures = json.loads(report.value or b"")
            library.tierline_save_release(self._handle)
            self.set_result(figures)
        else:
            # The handle is needed for as long as the user may still look.
            weakref.finalize(self, library.tierline_save_release, self._handle).atexit = False
            self.set_exception(TierlineError(os.fsdecode(message)))
