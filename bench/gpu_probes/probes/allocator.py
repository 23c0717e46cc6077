"""Can the caching allocator be wrapped, and what does the wrapper see?"""

from collections.abc import Callable

import torch
from arena import holds
from support import GIB, MIB, Result, attempt, native, occupy, probe, seconds, waits_for_device

SIZE = 64 * MIB


def _block() -> torch.Tensor:
    return torch.empty(SIZE, dtype=torch.uint8, device="cuda")


def _configure(variant: str) -> None:
    torch._C._accelerator_setAllocatorSettings(f"expandable_segments:{'expandable' in variant}")


def _is_expandable() -> bool:
    return any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())


def _counts_and_releases(reserved: Callable[[], int], empty_cache: Callable[[], None]) -> bool:
    empty_cache()
    before = reserved()
    torch.empty(GIB, dtype=torch.uint8, device="cuda")
    grew = reserved() > before
    empty_cache()
    return grew and reserved() == before


def _graph_replays() -> bool:
    x = torch.ones(8, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x * 2
    x.fill_(3)
    graph.replay()
    return holds(y, 6)


@probe(
    *(
        f"{hooks}_{moment}"
        for hooks in ("caching", "registered", "both")
        for moment in ("early", "late")
    ),
    "both_early_expandable",
    "both_late_expandable",
)
def wrap(variant: str) -> Result:
    """Early is before CUDA's initialisation, and late is after the first allocation."""
    _configure(variant)
    older = _block() if "late" in variant else None
    wrapper = native("allocator")
    initialised = torch.cuda.is_initialized()
    if not variant.startswith("registered"):
        wrapper.replace_caching()
    if not variant.startswith("caching"):
        wrapper.replace_registered()

    x = torch.ones(64, 64, device="cuda")
    product = torch.empty_like(x)
    routes: dict[str, Callable[[], object]] = {
        "empty": _block,
        "operator_output": lambda: x + 1,
        "to_device": lambda: torch.ones(8).cuda(),
        "storage": lambda: torch.UntypedStorage(SIZE, device="cuda"),
        "raw": lambda: torch.cuda.caching_allocator_delete(torch.cuda.caching_allocator_alloc(8)),
        "cublas_workspace": lambda: torch.mm(x, x, out=product),
        "resize_newer": lambda: x.untyped_storage().resize_(SIZE),
    }
    if older is not None:
        routes["resize_older"] = lambda: older.untyped_storage().resize_(2 * SIZE)
    seen = {}
    for name, route in routes.items():
        before = wrapper.allocations()
        route()
        seen[name] = wrapper.allocations() > before

    return {
        "initialised_first": initialised,
        "seen": sorted(name for name in seen if seen[name]),
        "missed": sorted(name for name in seen if not seen[name]),
        "cuda_stats_and_empty_cache": _counts_and_releases(
            lambda: torch.cuda.memory_stats()["reserved_bytes.all.current"], torch.cuda.empty_cache
        ),
        "accelerator_stats_and_empty_cache": _counts_and_releases(
            torch.accelerator.memory_reserved, torch.accelerator.empty_cache
        ),
        "expandable": _is_expandable(),
        "graph_replays": attempt(_graph_replays),
    }


@probe("fixed", "expandable", timed=True)
def retry_at_cap(segments: str) -> Result:
    """Caps reserved memory at 1 GiB, and frees a block whenever an allocation fails."""
    _configure(segments)
    wrapper = native("allocator")
    wrapper.replace_caching()
    wrapper.replace_registered()
    torch.cuda.set_per_process_memory_fraction(GIB / torch.cuda.mem_get_info()[1])

    def allocate(size: int = SIZE) -> None:
        wrapper.add_victim(torch.empty(size, dtype=torch.uint8, device="cuda"))

    for _ in range(32):
        allocate()
    return {
        "us_per_retry": seconds(lambda: [allocate() for _ in range(100)]) * 1e4,
        "same_size_waits_for_device": waits_for_device(allocate),
        "larger_size_waits_for_device": waits_for_device(lambda: allocate(4 * SIZE)),
        "peak_reserved_mib": torch.cuda.max_memory_reserved() // MIB,
        "expandable": _is_expandable(),
        "ooms_in_stats": torch.cuda.memory_stats()["num_ooms"],
    }


@probe()
def free_memory_callback() -> Result:
    callback = native("free_callback")
    _block()
    calls_on_miss = callback.calls()
    victim = _block()
    calls_on_hit = callback.calls() - calls_on_miss
    address = victim.data_ptr()
    callback.set_victim(victim)
    del victim
    reused = _block().data_ptr() == address
    callback.join()
    return {
        "calls_on_cache_miss": calls_on_miss,
        "calls_on_cache_hit": calls_on_hit,
        "other_thread_blocked": callback.other_thread_blocked(),
        "block_freed_inside_is_reused": reused,
    }


@probe("native", "foreign", "armed")
def record_stream(deleter: str) -> Result:
    """Frees a block that a busy side stream has yet to read, then allocates and writes."""
    wrapper = native("allocator")
    wrapper.replace_caching()
    source, copy = _block().fill_(1), _block()
    address = source.data_ptr()
    if deleter == "foreign":
        native("storage").wrap_deleter(source.untyped_storage())
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        occupy(1000)
        copy.copy_(source)
    if deleter == "armed":
        native("storage").Trigger(source.untyped_storage(), resident=True)
    source.record_stream(side)
    source.data_ptr()  # Disarms, so that the storage owns its block again.
    del source
    reused = _block().fill_(2).data_ptr() == address
    side.synchronize()
    return {
        "reused_too_early": reused,
        "side_stream_read_right_bytes": holds(copy, 1),
        "wrapper_saw_call": wrapper.recorded_streams() > 0,
    }
