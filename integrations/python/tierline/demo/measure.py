"""Runs a command and measures it from outside."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tierline.demo.memory import Descendants, page_cache_bytes

_WAITER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("waiter.py"))]
_SAMPLE_SECONDS = 0.05
# The most of one core that sampling may take.
_SAMPLE_SHARE = 0.05


@dataclass(frozen=True)
class Measurement:
    """What a finished command did. `status` is minus the signal if one ended it."""

    status: int
    stdout: str
    stderr: str
    seconds: float
    # Exact for one process, from its first instruction. With children, the larger of the exact
    # peak of any one and the sampled peak of all.
    peak_bytes: int
    # At its highest, and over the whole machine.
    page_cache_growth_bytes: int
    timed_out: bool


def clean_environment() -> dict[str, str]:
    """This process's environment without the options that would change a measured job."""
    kept = ("TIERLINE_SPILL", "TIERLINE_CACHE", "TIERLINE_KEEP_CODE")
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("TIERLINE_") or name in kept
    }


class _Watcher(threading.Thread):
    """Samples the job that `leader` heads, and ends it when its time is up."""

    def __init__(self, leader: int, timeout: float) -> None:
        super().__init__()
        self.tree = Descendants(leader)
        self.page_cache_growth = 0
        self.timed_out = False
        self.finished = threading.Event()
        self._leader = leader
        self._deadline = time.monotonic() + timeout
        self._page_cache_at_start = page_cache_bytes()

    def run(self) -> None:
        pause = 0.0
        while not self.finished.wait(pause):
            start = time.thread_time()
            self.tree.sample()
            growth = page_cache_bytes() - self._page_cache_at_start
            self.page_cache_growth = max(self.page_cache_growth, growth)
            pause = max(_SAMPLE_SECONDS, (time.thread_time() - start) / _SAMPLE_SHARE)
            if time.monotonic() > self._deadline:
                self.timed_out = True
                _end_group(self._leader)


def _end_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


@contextlib.contextmanager
def _watching(leader: int, timeout: float) -> Iterator[_Watcher]:
    watcher = _Watcher(leader, timeout)
    watcher.start()
    try:
        yield watcher
    except BaseException:
        # The job has a session of its own, so the terminal's Ctrl-C did not reach it.
        _end_group(leader)
        raise
    finally:
        watcher.finished.set()
        watcher.join()


def measure(
    command: Sequence[str],
    *,
    on_line: Callable[[str], None] | None = None,
    timeout: float = float("inf"),
    **popen_options: Any,
) -> Measurement:
    """Runs `command` to its end, and hands each line of its output to `on_line` as it comes."""
    popen_options.setdefault("env", clean_environment())
    lines = []
    start = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as errors, tempfile.TemporaryFile() as end:
        with (
            subprocess.Popen(
                [*_WAITER, str(end.fileno()), *command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                errors="replace",
                pass_fds=[end.fileno()],
                start_new_session=True,
                **popen_options,
            ) as waiter,
            _watching(waiter.pid, timeout) as watcher,
        ):
            for line in waiter.stdout or ():
                lines.append(line)
                if on_line:
                    on_line(line)
            waiter.wait()
        errors.seek(0)
        end.seek(0)
        # The waiter reports nothing if it was killed, or could not start the command.
        status, high_water_kib = map(int, end.read().split() or (waiter.returncode, 0))
        return Measurement(
            status=status,
            stdout="".join(lines),
            stderr=errors.read(),
            seconds=time.monotonic() - start,
            peak_bytes=max(high_water_kib << 10, watcher.tree.peak_bytes),
            page_cache_growth_bytes=watcher.page_cache_growth,
            timed_out=watcher.timed_out,
        )
