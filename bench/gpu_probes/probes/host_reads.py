"""What does a kernel find when a CUDA storage points at host memory, or at nothing?"""

from collections.abc import Callable

import torch
from arena import PROT_NONE, Arena, holds, host_copy
from cuda.bindings import driver, runtime
from support import GIB, MIB, Result, attempt, checked, device_seconds, native, probe


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    copy = tensor.clone()
    native("storage").point_at(copy.untyped_storage(), host_copy(tensor).address)
    return copy


@probe()
def registered() -> Result:
    from triton_kernel import increment

    x = torch.randn(4, 64, 64, 64, device="cuda")
    weight = torch.randn(64, 64, 3, 3, device="cuda")
    host = _on_host(x)
    readers: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        "add": lambda t: t + 1,
        "sum": torch.sum,
        "clone": torch.clone,
        "cpu": lambda t: t.cpu(),
        "mm": lambda t: t.view(1024, -1) @ t.view(-1, 1024),
        "conv2d": lambda t: torch.conv2d(t, weight),
    }
    result = {
        name: attempt(lambda read=read: torch.equal(read(host), read(x)))
        for name, read in readers.items()
    }
    mapped = checked(runtime.cudaHostGetDevicePointer(host.data_ptr(), 0))
    result["same_address_on_device"] = mapped == host.data_ptr()
    result["triton_write"] = attempt(lambda: increment(host) or torch.equal(host, x + 1))
    return result


@probe(timed=True)
def speed() -> Result:
    x = torch.randn(GIB // 4, device="cuda")
    square = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
    host_x, host_square = _on_host(x), _on_host(square)
    return {
        "sum_device_gib_s": 1 / device_seconds(x.sum),
        "sum_host_gib_s": 1 / device_seconds(host_x.sum),
        "mm_device_ms": device_seconds(lambda: square @ square) * 1e3,
        "mm_host_ms": device_seconds(lambda: host_square @ square) * 1e3,
    }


@probe("host_kernel", "host_copy", "device_kernel", "device_copy")
def unmapped(variant: str) -> Result:
    """The address is a PROT_NONE host range, or a device range that is only reserved."""
    tensor = torch.ones(2 * MIB, dtype=torch.uint8, device="cuda")
    if variant.startswith("host"):
        arena = Arena(tensor.nbytes)
        arena.protect(PROT_NONE)
        address = arena.address
    else:
        address = int(checked(driver.cuMemAddressReserve(tensor.nbytes, 0, 0, 0)))
    native("storage").point_at(tensor.untyped_storage(), address)
    read = tensor.max if variant.endswith("kernel") else tensor.cpu
    return {
        "read": attempt(lambda: read().max().item(), limit=80),
        "context_usable": attempt(lambda: holds(torch.ones(8, device="cuda"), 1), limit=80),
    }
