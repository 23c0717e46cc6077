"""What would it cost to keep device addresses stable with the driver's virtual memory calls?"""

import statistics
from collections.abc import Callable
from typing import Any

import torch
from arena import FRAME
from cuda.bindings import driver
from support import MIB, Result, attempt, checked, probe, seconds, waits_for_device

TOTAL = 512 * MIB


class Range:
    """A reserved range of device addresses, and physical chunks to back it."""

    def __init__(self, chunk: int) -> None:
        properties = driver.CUmemAllocationProp()
        properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        self._access = driver.CUmemAccessDesc()
        self._access.location.type = properties.location.type
        self._access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        self._chunk = chunk
        self._base = int(checked(driver.cuMemAddressReserve(TOTAL, 0, 0, 0)))
        self._handles: dict[int, Any] = {
            address: checked(driver.cuMemCreate(chunk, properties, 0))
            for address in range(self._base, self._base + TOTAL, chunk)
        }

    def map(self, span: int = TOTAL) -> None:
        """Maps every chunk, and grants access with one call per span."""
        for address, handle in self._handles.items():
            checked(driver.cuMemMap(address, self._chunk, 0, handle, 0))
        for address in range(self._base, self._base + TOTAL, span):
            checked(driver.cuMemSetAccess(address, span, [self._access], 1))

    def unmap(self, span: int = TOTAL) -> None:
        for address in range(self._base, self._base + TOTAL, span):
            checked(driver.cuMemUnmap(address, span))


def _microseconds_per_frame(chunk: int, span: int) -> dict[str, float]:
    memory = Range(chunk)
    steps: dict[str, Callable[[], None]] = {
        "map": lambda: memory.map(span),
        "unmap": lambda: memory.unmap(span),
    }
    rounds = [{name: seconds(step) for name, step in steps.items()} for _ in range(5)]
    scale = 1e6 * FRAME / TOTAL
    return {name: statistics.median(times[name] for times in rounds) * scale for name in steps}


@probe(timed=True)
def cost() -> Result:
    torch.ones(1, device="cuda")
    memory = Range(TOTAL)
    return {
        "us_per_2_mib": {
            "2_mib_chunks": _microseconds_per_frame(FRAME, FRAME),
            "2_mib_chunks_batched": attempt(lambda: _microseconds_per_frame(FRAME, TOTAL)),
            "32_mib_chunks": _microseconds_per_frame(32 * MIB, 32 * MIB),
            "256_mib_chunks": _microseconds_per_frame(256 * MIB, 256 * MIB),
        },
        "map_waits_for_device": waits_for_device(memory.map),
        "unmap_waits_for_device": waits_for_device(memory.unmap),
    }
