"""The results so far: a line each on standard output, and all of them in a JSON file."""

import threading
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from run import save

PASSED, SKIPPED, FAILED, MISSED, LATE = "passed", "skipped", "FAILED", "MISSED", "OUT OF TIME"
_TAIL = 6000


class Results:
    """Any thread may add. What was expected and never added counts as out of time."""

    def __init__(self, path: Path, start: float, **header: Any) -> None:
        self._path, self._start = path, start
        self._results: dict[str, dict[str, Any]] = {}
        self._document = header | {"complete": False, "results": self._results}
        self._expected: list[str] = []
        self._lock = threading.RLock()
        save(self._document, path)

    def expect(self, names: Iterable[str]) -> None:
        with self._lock:
            self._expected += names

    def add(self, name: str, status: str, summary: str = "", log: str = "", **figures: Any) -> None:
        with self._lock:
            if self._document["complete"]:
                return
            seconds = round(time.monotonic() - self._start, 1)
            result = {"status": status, "summary": summary, "at_seconds": seconds, **figures}
            self._results[name] = result | ({"log": log[-_TAIL:]} if log else {})
            save(self._document, self._path)
            line = f"{seconds:4.0f} s  {status:<7} {name}"
            print(f"{line}: {summary[:240]}" if summary else line, flush=True)

    def close(self) -> bool:
        """Returns whether all went well."""
        with self._lock:
            for name in self._expected:
                if name not in self._results:
                    self.add(name, LATE)
            counts = Counter(result["status"] for result in self._results.values())
            self._document |= {"complete": True, "counts": counts}
            save(self._document, self._path)
            print(", ".join(f"{count} {status}" for status, count in counts.items()), flush=True)
            return counts.keys() <= {PASSED, SKIPPED}


def cause(log: str) -> str:
    """The line of a failed job's output that says most."""
    lines = [line.strip() for line in log.splitlines() if line.strip()] or ["no output"]
    telling = [line for line in lines if "Error" in line.partition(":")[0] or "Timeout (" in line]
    fatal = [line for line in lines if line.startswith("Fatal Python error")]
    return (fatal or telling or lines)[-1]
