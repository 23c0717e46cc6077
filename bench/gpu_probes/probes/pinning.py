"""What does registering our own memory cost, and how fast are copies from it?"""

import statistics

import torch
from arena import FRAME, Arena
from cuda.bindings import runtime
from support import (
    GIB,
    MIB,
    Result,
    attempt,
    checked,
    device_seconds,
    probe,
    proc_mib,
    seconds,
    waits_for_device,
)


def _registration_ms(*, huge: bool, touched: bool) -> dict[str, float]:
    arenas = [Arena(GIB, huge=huge) for _ in range(3)]
    if touched:
        for arena in arenas:
            arena.fill(1)
    result = {
        "register": statistics.median(seconds(arena.register) for arena in arenas) * 1e3,
        "huge_page_mib": proc_mib("smaps_rollup", "AnonHugePages")["AnonHugePages"],
        "unregister": statistics.median(seconds(arena.unregister) for arena in arenas) * 1e3,
    }
    for arena in arenas:
        arena.discard()
    return result


@probe(timed=True)
def cost() -> Result:
    torch.ones(1, device="cuda")
    _registration_ms(huge=True, touched=True)  # A virtual machine backs new pages slowly.
    frames = [Arena(FRAME).fill(1) for _ in range(GIB // FRAME)]
    by_frame = {
        "register": sum(seconds(frame.register) for frame in frames) * 1e3,
        "unregister": sum(seconds(frame.unregister) for frame in frames) * 1e3,
    }
    for frame in frames:
        frame.discard()
    held: list[torch.Tensor] = []

    def pin() -> None:
        held.append(torch.empty(GIB, dtype=torch.uint8, pin_memory=True))

    return {
        "ms_per_gib": {
            "huge_touched": _registration_ms(huge=True, touched=True),
            "huge_untouched": _registration_ms(huge=True, touched=False),
            "huge_touched_by_frame": by_frame,
            "small_touched": _registration_ms(huge=False, touched=True),
            "torch_pinned": statistics.median(seconds(pin) for _ in range(3)) * 1e3,
        },
        "register_waits_for_device": waits_for_device(frames[0].register),
        "unregister_waits_for_device": waits_for_device(frames[0].unregister),
    }


def _gib_per_second(host: torch.Tensor, piece: int) -> dict[str, float]:
    """Moves 1 GiB each way in pieces. Duplex is the sum of both directions."""
    device = torch.empty_like(host, device="cuda")
    pairs = list(zip(host.split(piece), device.split(piece), strict=True))
    half = len(pairs) // 2
    inbound, outbound = torch.cuda.Stream(), torch.cuda.Stream()
    fetches = [(inbound, on_device, on_host) for on_host, on_device in pairs[:half]]
    evictions = [(outbound, on_host, on_device) for on_host, on_device in pairs[half:]]
    both = [copy for pair in zip(fetches, evictions, strict=True) for copy in pair]

    def run(copies: list[tuple[torch.cuda.Stream, torch.Tensor, torch.Tensor]]) -> None:
        for stream, to, source in copies:
            torch.cuda.set_stream(stream)
            to.copy_(source, non_blocking=True)

    return {
        "h2d": 1 / device_seconds(lambda: run(fetches), 5),
        "d2h": 1 / device_seconds(lambda: run(evictions), 5),
        "duplex": 2 / device_seconds(lambda: run(both), 5),
    }


@probe(timed=True)
def bandwidth() -> Result:
    huge = Arena(2 * GIB).fill(1).register().tensor
    small = Arena(2 * GIB, huge=False).fill(1).register().tensor
    pinned = torch.ones(2 * GIB, dtype=torch.uint8, pin_memory=True)
    return {
        "arena": _gib_per_second(huge, GIB),
        "arena_2_mib_pieces": _gib_per_second(huge, FRAME),
        "arena_small_pages": _gib_per_second(small, GIB),
        "torch_pinned": _gib_per_second(pinned, GIB),
        "pageable": _gib_per_second(Arena(2 * GIB).fill(1).tensor, GIB),
    }


@probe()
def footprint() -> Result:
    def resident() -> dict[str, int]:
        return proc_mib("status", "VmRSS", "RssAnon", "RssFile", "RssShmem", "VmPin", "VmLck")

    def growth(before: dict[str, int]) -> dict[str, int]:
        return {field: size - before[field] for field, size in resident().items()}

    torch.empty(1, pin_memory=True).cuda()
    size = 514 * MIB
    before = resident()
    pinned = torch.empty(size, dtype=torch.uint8, pin_memory=True)
    result: Result = {"asked_mib": size // MIB, "torch_pinned_mib": growth(before)}
    del pinned
    result["torch_pinned_after_free_mib"] = growth(before)
    before = resident()
    arena = Arena(size).register()
    return result | {"arena_mib": growth(before), "arena_is_pinned": arena.tensor.is_pinned()}


@probe()
def copy_across_registrations() -> Result:
    device = torch.ones(2 * FRAME, dtype=torch.uint8, device="cuda")
    arena = Arena(2 * FRAME).fill(7)

    def copy() -> bool:
        return torch.equal(device.copy_(arena.tensor).cpu(), arena.tensor)

    result = {}
    for name, offset in (("half_registered", 0), ("two_registrations", FRAME)):
        checked(runtime.cudaHostRegister(arena.address + offset, FRAME, 0))
        result[name] = attempt(copy, limit=60)
    return result
