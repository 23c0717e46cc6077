"""Does training stay bit-identical while storages are moved out and back on side streams?"""

import random
import weakref
from dataclasses import dataclass
from typing import Any

import torch
from arena import Arena
from models import MODELS, train
from support import GIB, MIB, Result, native, occupy, probe
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

SMALLEST = 64 << 10
SEEDS = 3
WAITS = ("evict_after_writer", "free_after_evict", "fetch_after_free", "use_after_fetch")


@dataclass
class Placement:
    last_use: int = 0
    host: torch.Tensor | None = None
    evicted: torch.cuda.Event | None = None


def _bytes(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cuda").set_(storage)


def _storages(values: object) -> list[torch.UntypedStorage]:
    tensors = (x for x in tree_leaves(values) if isinstance(x, torch.Tensor) and x.is_cuda)
    return [s for s in (t.untyped_storage() for t in tensors) if s.nbytes() >= SMALLEST]


class Mover(TorchDispatchMode):
    """Fetches each operator's operands, then evicts the least recently used down to a budget."""

    def __init__(
        self, arena: Arena, budget: int, seed: int, *, omit: str = "", record_stream: bool = False
    ) -> None:
        super().__init__()
        self.evictions = 0
        self._unused = arena.fill(0xFF).tensor  # NaN, so that an early read cannot go unnoticed.
        self._budget = budget
        self._omit = omit
        self._record_stream = record_stream
        self._random = random.Random(seed)
        self._compute = torch.cuda.current_stream()
        self._outbound = torch.cuda.Stream()
        self._inbound = torch.cuda.Stream()
        self._placements: weakref.WeakKeyDictionary[torch.UntypedStorage, Placement]
        self._placements = weakref.WeakKeyDictionary()
        self._clock = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._clock += 1
        self._use((args, kwargs))
        self._delay()
        output = func(*args, **(kwargs or {}))
        self._use(output)
        self._trim()
        return output

    def _delay(self) -> None:
        if self._random.random() < 0.1:
            occupy(self._random.uniform(0, 4))

    def _wait(self, name: str, waiter: torch.cuda.Stream, other: torch.cuda.Stream) -> None:
        if name != self._omit:
            waiter.wait_stream(other)

    def _use(self, values: object) -> None:
        for storage in _storages(values):
            placement = self._placements.setdefault(storage, Placement())
            placement.last_use = self._clock
            if placement.evicted is not None:
                self._fetch(storage, placement)

    def _trim(self) -> None:
        resident = [(s, p) for s, p in self._placements.items() if p.evicted is None]
        excess = sum(storage.nbytes() for storage, _ in resident) - self._budget
        for storage, placement in sorted(resident, key=lambda pair: pair[1].last_use):
            if excess <= 0:
                return
            excess -= storage.nbytes()
            self._evict(storage, placement)

    def _evict(self, storage: torch.UntypedStorage, placement: Placement) -> None:
        if placement.host is None:
            size = storage.nbytes()
            placement.host, self._unused = self._unused[:size], self._unused[size:]
        block = _bytes(storage)
        self._wait("evict_after_writer", self._outbound, self._compute)
        with torch.cuda.stream(self._outbound):
            self._delay()
            placement.host.copy_(block, non_blocking=True)
        placement.evicted = self._outbound.record_event()
        if self._record_stream:
            block.record_stream(self._outbound)
        else:
            self._wait("free_after_evict", self._compute, self._outbound)
        native("storage").point_at(storage, placement.host.data_ptr())
        self.evictions += 1

    def _fetch(self, storage: torch.UntypedStorage, placement: Placement) -> None:
        block = torch.UntypedStorage(storage.nbytes(), device="cuda")
        self._wait("fetch_after_free", self._inbound, self._compute)
        self._inbound.wait_event(placement.evicted)
        with torch.cuda.stream(self._inbound):
            self._delay()
            _bytes(block).copy_(placement.host, non_blocking=True)
        self._wait("use_after_fetch", self._compute, self._inbound)
        native("storage").swap(storage, block)
        placement.evicted = None


def _take_peaks() -> dict[str, int]:
    torch.cuda.synchronize()
    peaks = {
        "allocated_mib": torch.cuda.max_memory_allocated() // MIB,
        "reserved_mib": torch.cuda.max_memory_reserved() // MIB,
    }
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return peaks


@probe(*MODELS, timed=True)
def training(model: str) -> Result:
    expected = train(model)
    stock = _take_peaks()
    result: Result = {"stock": stock, "stock_repeats": torch.equal(train(model), expected)}
    budget = stock["allocated_mib"] * MIB // 5
    arena = Arena(4 * GIB).register()

    with Mover(arena, budget=1 << 60, seed=0):
        unmoved = train(model)
    result["dispatch_mode_alone_matches_stock"] = torch.equal(unmoved, expected)

    def run(seed: int, **options: Any) -> Result:
        _take_peaks()
        with Mover(arena, budget, seed, **options) as mover:
            identical = torch.equal(train(model), unmoved)
        return {"identical": identical, "evictions": mover.evictions} | _take_peaks()

    result["free_after_wait"] = [run(seed) for seed in range(SEEDS)]
    result["free_after_record_stream"] = [run(seed, record_stream=True) for seed in range(SEEDS)]
    result["identical_without"] = {wait: run(0, omit=wait)["identical"] for wait in WAITS}
    return result
