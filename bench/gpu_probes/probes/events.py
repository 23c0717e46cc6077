"""What do events cost the host and the device?"""

import statistics

import torch
from support import Result, native, occupy, probe

KERNELS = 300


def _host_us(*, timing: bool) -> dict[str, float]:
    rounds = [native("events").microseconds(timing) for _ in range(9)]
    return {name: statistics.median(costs[name] for costs in rounds) for name in rounds[0]}


def _device_us(*, timing: bool | None) -> float:
    """Device time per tiny kernel, each followed by an event unless timing is None."""
    x = torch.ones(8, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    events = [torch.cuda.Event(enable_timing=bool(timing)) for _ in range(KERNELS)]
    rounds = []
    for _ in range(7):
        occupy(30)  # Everything is queued before the device starts on it.
        start.record()
        for event in events:
            x.add_(1)
            if timing is not None:
                event.record()
        end.record()
        end.synchronize()
        rounds.append(start.elapsed_time(end) * 1e3 / KERNELS)
    return statistics.median(rounds)


@probe(timed=True)
def cost() -> Result:
    return {
        "device_us_per_kernel": {
            "no_event": _device_us(timing=None),
            "plain_event": _device_us(timing=False),
            "timing_event": _device_us(timing=True),
        },
        "host_us": {"plain": _host_us(timing=False), "timing": _host_us(timing=True)},
    }
