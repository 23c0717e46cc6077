"""The test device: an accelerator named "sim" that runs on the CPU and checks its user.

Importing this builds the library if need be and registers `torch.device("sim")` and `torch.sim`.
With AUTOLOAD on PYTHONPATH, `import torch` does the same. Streams, events and memory figures are
reached through `torch.accelerator`, `torch.Stream` and `torch.Event`.

Each stream is a thread. Every access to device memory or registered host memory is checked against
vector clocks when it is queued, so a missing wait is reported even if the threads happen to run in
a harmless order. Freed memory is filled with 0xFF (NaN) on the stream that owns it.

Device memory is a memfd that is unmapped after use. The resident set holds only the operands and
scratch results of running kernels, and about 4 MiB more. Random operators draw their seeds from the
CPU's generator. Importing this gives defaults to ACCELERATE_TORCH_DEVICE and USE_HUB_KERNELS.

Read from the environment when the library loads:

    SIM_SEED        seeds the random delays of the streams; without it there are none
    SIM_CAPACITY    bytes of device memory, 8 GiB by default
    SIM_EXPANDABLE  1 imitates CUDA's expandable_segments
    SIM_GRANULE     bytes in a small segment, 2 MiB by default; CUDA's other sizes scale with it
    SIM_CACHE       where the library is built, by default build/test-device in the checkout
"""

import json
from pathlib import Path
from typing import NamedTuple

from support.device import backend
from support.device.library import LIBRARY

AUTOLOAD = Path(__file__).with_name("autoload")

backend.register()


class Violations(NamedTuple):
    count: int
    messages: list[str]  # The first few.


class Counters(NamedTuple):
    """Totals since the process began. Times are on the virtual clock."""

    # When all that has been queued will have ended. A step takes the difference of two of these.
    seconds: float
    # Moves only when a thread that launches operators synchronises: a background thread that
    # waits for an event holds up nobody.
    host_seconds: float
    to_device_bytes: int
    to_host_bytes: int
    # Of the whole device, including those of the allocator when it releases segments.
    device_synchronizations: int


class Operand(NamedTuple):
    serial: int  # Of its allocation or registered host range. Never reused; 0 if it has none.
    size: int  # Of that whole allocation.
    written: bool


class Entry(NamedTuple):
    """A line of the log. An "allocate" or "free" has one operand, and takes no time."""

    kind: str  # "operator", "to_device", "to_host", "allocate" or "free".
    name: str
    stream: int
    start: float
    seconds: float
    operands: list[Operand]


def violations(*, clear=False):
    """Races, accesses outside live memory, and kernels that failed on their stream."""
    return Violations(*json.loads(LIBRARY.sim_violations(clear)))


def reseed(seed):
    """Seeds the streams' random delays. None turns them off."""
    LIBRARY.sim_reseed(-1 if seed is None else seed)


def set_capacity(size):
    """Sets the bytes of device memory. What is reserved already stays."""
    LIBRARY.sim_set_capacity(size)


def set_speeds(*, flops=400e12, memory=2.5e12, link=50e9, least_seconds=2e-6, page_seconds=0):
    """Sets the virtual clock's rates, per second. What is left out returns to an H100's.

    An operator takes the longest of its arithmetic (matrix products and convolutions only), its
    bytes at `memory`, and `least_seconds`. Each direction of the link carries one copy at a time.
    Nothing starts before the earlier accesses that it conflicts with have ended. The host takes
    `page_seconds` to map or unmap one of the allocator's pages.
    """
    LIBRARY.sim_set_speeds(flops, memory, link, least_seconds, page_seconds)


def counters():
    """Reads the virtual clock and the totals, without synchronising."""
    return Counters(*json.loads(LIBRARY.sim_counters()))


def start_log():
    """Begins to log operators, copies, allocations and frees, in the order they are queued."""
    LIBRARY.sim_start_log()


def take_log():
    """Ends the log and returns its entries."""
    rows = map(json.loads, LIBRARY.sim_take_log().splitlines())
    return [Entry(*row[:-1], [Operand(*each) for each in row[-1]]) for row in rows]


def take_waits():
    """The kinds of event wait on or by Tierline's streams since the last call."""
    return LIBRARY.sim_take_waits().decode().splitlines()


def leave_out(kind):
    """From now on, waits of this kind do not wait. An empty one ends that."""
    LIBRARY.sim_leave_out(kind.encode())


def launch_scale_add(dst_address, src_address, count, factor):
    """Queues float32 `dst = dst * factor + src` on the current stream, past the dispatcher."""
    LIBRARY.sim_launch_scale_add(dst_address, src_address, count, factor)


def stall(seconds):
    """Holds up the current stream for this much real time, and no virtual time."""
    LIBRARY.sim_stall(seconds)
