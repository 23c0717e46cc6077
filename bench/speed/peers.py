"""The peers: which workloads each can take, and how it is started."""

import ctypes.util
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, field

from wide_set import PYTHON, Entry

_JEMALLOC = ctypes.util.find_library("jemalloc")
# As torch.backends.xeon.run_cpu sets it, with huge pages and without giving memory back.
_JEMALLOC_OPTIONS = (
    "oversize_threshold:1,background_thread:true,metadata_thp:auto,"
    "thp:always,dirty_decay_ms:-1,muzzy_decay_ms:-1"
)


def _glibc(**tunables: int) -> dict[str, str]:
    return {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{k}={v}" for k, v in tunables.items())}


# For those that save memory. What they free goes back at once, and comes again in huge pages.
_LEAN = _glibc(hugetlb=1, mmap_threshold=1 << 20)


def _trains_in_python(entry: Entry) -> bool:
    return entry.interface == PYTHON and entry.trains


def _infers_in_python(entry: Entry) -> bool:
    return entry.interface == PYTHON and not entry.trains


@dataclass(frozen=True)
class Peer:
    suits: Callable[[Entry], bool]
    # For peer_job.py. With none, the peer is the stock job in another environment.
    options: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=_LEAN.copy)
    package: str | None = None
    # Whether its first run compiles code, which must not count towards its memory.
    compiles: bool = False

    def obstacle(self) -> str | None:
        """What this machine lacks for it."""
        if self.package and not importlib.util.find_spec(self.package):
            return f"{self.package} is not installed; it is in the bench extra"
        if self.environment.get("LD_PRELOAD") == "":
            return "jemalloc is not installed; Debian has it as libjemalloc2"
        return None


_ZERO = "--offload=zero-infinity"
ACCELERATE = "accelerate"
PEERS = {
    "checkpointing": Peer(_trains_in_python, ("--checkpointing",)),
    "hooks": Peer(_trains_in_python, ("--offload=hooks",)),
    "zero-infinity": Peer(_trains_in_python, (_ZERO,), package="deepspeed", compiles=True),
    "zero-infinity+checkpointing": Peer(
        _trains_in_python, (_ZERO, "--checkpointing"), package="deepspeed", compiles=True
    ),
    ACCELERATE: Peer(_infers_in_python, ("--offload=accelerate",), package="accelerate"),
    "jemalloc": Peer(
        lambda _: True, (), {"LD_PRELOAD": _JEMALLOC or "", "MALLOC_CONF": _JEMALLOC_OPTIONS}
    ),
    # One heap of huge pages that never shrinks, so that no page is zeroed twice.
    "glibc": Peer(lambda _: True, (), _glibc(hugetlb=1, mmap_max=0, trim_threshold=1 << 40)),
}
