"""Runs scenarios on the device that SCENARIOS_DEVICE names: "sim" or "cuda".

As in support.scenarios, what a scenario returns must equal stock, and what may differ goes to
`note`. The job ends at the first failure, and lab.py starts another for the remaining scenarios.
"""

import ctypes
import faulthandler
import functools
import gc
import json
import os
import resource
import sys
import time

import torch
from support import scenarios
from support.scenarios import TIERED

import tierline
from tierline.demo.memory import proc_sizes

DEVICE = torch.device(os.environ["SCENARIOS_DEVICE"], 0)
BACKEND = torch.get_device_module(DEVICE)
CUDA = DEVICE.type == "cuda"
# The job's --vram. Tensors are sized in shares of it.
VRAM = int(os.environ["SCENARIOS_VRAM"])
SEEDS = int(os.environ["SCENARIOS_SEEDS"])
PATIENCE_SECONDS = int(os.environ["SCENARIOS_PATIENCE"])

if CUDA:
    torch.use_deterministic_algorithms(True)
    # Otherwise torch.empty writes to all that it returns.
    torch.utils.deterministic.fill_uninitialized_memory = False
else:
    from support import device as sim

_scenarios = {}
_notes = {}
_vram = VRAM


def scenario(function=None, *, seeds=1, at_a_fifth=False):
    """Under Tierline the test device runs the scenario once for each of `seeds` of delays."""

    def add(function):
        _scenarios[function.__name__] = function, seeds if TIERED and not CUDA else 1, at_a_fifth
        return function

    return add(function) if function else add


def note(**facts):
    _notes.update(facts)


def set_vram(size):
    global _vram
    if TIERED and size != _vram:
        tierline.enable(vram=size)
    _vram = size


def figures():
    """Tierline's figures for the device, with each lower tier's under a name like `disk_read`."""
    try:
        devices = tierline.stats()["devices"] if TIERED else []
    except tierline.TierlineError:
        devices = []
    flat = {}
    for device in devices:
        flat = {name: value for name, value in device.items() if name != "tiers"}
        for tier in device["tiers"][1:]:
            for key in tier.keys() - {"name"}:
                flat[f"{tier['name']}_{key.removesuffix('_bytes')}"] = tier[key]
    return flat


def digest(tensors):
    return scenarios.digest(tensor.detach().cpu() for tensor in tensors)


def pattern(share, first=0):
    """Rising float32 values on the device, in that share of --vram."""
    return torch.arange(first, first + int(VRAM * share) // 4, dtype=torch.float32, device=DEVICE)


def push_out():
    """Takes so much of --vram that no tensor above a quarter of it can stay."""
    torch.ones(VRAM * 3 // 4, dtype=torch.uint8, device=DEVICE)


@functools.cache
def other_stream():
    """One for all seeds: each of the test device's is a thread, with memory of its own."""
    return torch.Stream(DEVICE)


def stall():
    """Holds up the current stream, so that the host and the other streams get ahead of it."""
    if CUDA:
        torch.cuda._sleep(200_000_000)
    else:
        sim.stall(0.1)


def end_step():
    """Lets go of the raw pointers that this thread has taken."""
    torch.optim.SGD([torch.zeros(1)]).step()


def violations():
    """What the test device's race checker has found since the last call."""
    return [] if CUDA else sim.violations(clear=True).messages


def settle():
    """Gives back what finished work still holds, on the device and on the host."""
    gc.collect()
    if CUDA:
        # Each stream that has multiplied keeps a workspace, which holds on to its segment.
        torch._C._cuda_clearCublasWorkspaces()
    BACKEND.synchronize()
    BACKEND.empty_cache()
    ctypes.CDLL(None).malloc_trim(0)


def _run(name):
    function, seeds, at_a_fifth = _scenarios[name]
    peaks = json.loads(os.environ.get("SCENARIOS_PEAKS", "{}"))
    set_vram(peaks[name] // 5 if at_a_fifth and peaks.get(name) else VRAM)
    BACKEND.reset_peak_memory_stats()
    _notes.clear()
    before, start, results = figures(), time.monotonic(), []
    for seed in range(seeds):
        if TIERED and not CUDA:
            sim.reseed(seed)
        torch.manual_seed(0)
        results.append(function())
        end_step()
    settle()
    after = figures()
    return {
        "result": results[0],
        "seeds": seeds,
        "differing_seeds": [seed for seed, result in enumerate(results) if result != results[0]],
        "violations": violations(),
        "notes": _notes,
        "vram": _vram,
        "peak_allocated": BACKEND.max_memory_allocated(),
        "peak_reserved": BACKEND.max_memory_reserved(),
        "settled": proc_sizes("self/status")["VmRSS"],
        "before": dict.fromkeys(after, 0) | before,
        "after": after,
        "seconds": time.monotonic() - start,
    }


def _print(name, **report):
    high_water = proc_sizes("self/status").get("VmHWM", 0)
    print("\n" + json.dumps({"scenario": name, "high_water": high_water, **report}), flush=True)


def prepare():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    if CUDA:
        torch.cuda.init()


def main():
    """Runs the scenarios named on the command line, or else all, in order."""
    prepare()
    # What the imports have made is otherwise walked again after every scenario.
    gc.collect()
    gc.freeze()
    skipped = os.environ.get("SCENARIOS_SKIP", "").split()
    for name in sys.argv[1:] or _scenarios:
        if name not in skipped:
            _print(name)
            faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True)
            _print(name, **_run(name))
