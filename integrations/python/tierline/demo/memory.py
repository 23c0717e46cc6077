"""Samples the resident memory of a process tree from /proc, counting each page once.

Nothing here trusts the processes that it looks at, or needs privileges. A sample can miss a
short spike but does not invent one, so the peak is a lower bound.
"""

import os
from pathlib import Path

_GONE = (FileNotFoundError, ProcessLookupError)


def proc_sizes(name: str) -> dict[str, int]:
    """The `Name: 12 kB` lines of a file in /proc, in bytes."""
    rows = map(str.split, Path("/proc", name).read_text(errors="replace").splitlines())
    return {row[0].rstrip(":"): int(row[1]) << 10 for row in rows if row[2:] == ["kB"]}


def page_cache_bytes() -> int:
    """The size of the whole machine's page cache, tmpfs included."""
    return proc_sizes("meminfo")["Cached"]


def _parent(pid: int) -> int:
    # The name, in parentheses, may hold anything. The state and the parent follow it.
    return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])


class Descendants:
    """The processes below `root`. One that has been seen stays a member if its parent exits."""

    def __init__(self, root: int) -> None:
        self.peak_bytes = 0
        self._root = root
        self._members: dict[int, int] = {}  # Each with its parent.
        self._seen: set[int] = set()

    def sample(self) -> None:
        """Raises `peak_bytes` to the present total, if there is more than one process.

        For a lone process the kernel's high-water mark is exact, and free.
        """
        processes = self._address_spaces()
        if len(processes) < 2:
            return
        # Walking page tables is the costly part, and only a new peak is worth it.
        if sum(status["VmRSS"] for status in processes.values()) <= self.peak_bytes:
            return
        first = self._total()
        if first > self.peak_bytes:
            # Shares are read one process at a time, so a page that one of them drops meanwhile
            # is counted more than once. That does not happen twice to the same page.
            self.peak_bytes = max(self.peak_bytes, min(first, self._total()))

    def _refresh(self) -> None:
        alive = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        parents = {}
        for pid in alive - self._seen:
            try:
                parents[pid] = _parent(pid)
            except (*_GONE, PermissionError):
                continue
        self._seen = alive
        self._members = {pid: parent for pid, parent in self._members.items() if pid in alive}
        while born := [p for p, q in parents.items() if q == self._root or q in self._members]:
            self._members |= {pid: parents.pop(pid) for pid in born}

    def _address_spaces(self) -> dict[int, dict[str, int]]:
        """The status of each member that has memory of its own."""
        self._refresh()
        processes: dict[int, dict[str, int]] = {}
        for pid, parent in self._members.items():
            try:
                status = proc_sizes(f"{pid}/status")
            except _GONE:
                continue
            # Between vfork and exec a child is its parent's address space under another number.
            if "VmRSS" in status and status != processes.get(parent):
                processes[pid] = status
        return processes

    def _total(self) -> int:
        """Zero if a process came or went meanwhile, which changes everyone's share."""
        processes = self._address_spaces()
        try:
            shares = [proc_sizes(f"{pid}/smaps_rollup") for pid in processes]
        except (*_GONE, PermissionError):
            return 0
        if not processes or self._address_spaces().keys() != processes.keys():
            return 0
        private = sum(share["Pss_Anon"] + share["Pss_Shmem"] for share in shares)
        # Strangers that map the same libraries shrink our share of them, but not our use.
        files = max(
            sum(share["Pss_File"] for share in shares),
            *(status["RssFile"] for status in processes.values()),
        )
        return private + files
