"""Does the runs that benchmarks.py lists, in bf16 autocast, and prints a line of JSON for each."""

import argparse
import contextlib
import faulthandler
import functools
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
from models import CUTS, MODELS, Workload
from torch import distributed
from torch.utils.checkpoint import checkpoint

import tierline
from tierline.demo.memory import proc_sizes

sys.path.append(str(Path(__file__).parents[1]))
sys.path.append(str(Path(__file__).parents[2] / "tests" / "integrations" / "device" / "jobs"))
import rig
from saving import Saving

# Of an H100 on PCIe 5, per second: operations in bf16, bytes of its memory, and bytes each way.
FLOPS, MEMORY_SPEED, LINK_SPEED = 400e12, 2.5e12, 50e9
# For the driver to map or unmap one page of an expandable segment.
PAGE_SECONDS = float(os.environ.get("SIM_PAGE_SECONDS", "0"))
EMULATED_LINK_SPEED = LINK_SPEED / CUTS["eighth"] ** 2


def clock() -> float:
    return time.perf_counter() if rig.CUDA else float(rig.sim.counters().host_seconds)


def bounds(budgets: dict[str, int]) -> dict[str, float]:
    """For the step in the test device's log."""
    from bound import Step, bound_seconds

    step = Step.from_log(rig.sim.take_log(), EMULATED_LINK_SPEED)
    return {name: bound_seconds(step, size, EMULATED_LINK_SPEED) for name, size in budgets.items()}


def link_speeds() -> dict[str, Any]:
    """Bytes per second between pinned memory and the device, at best."""
    host = torch.zeros((256 if rig.CUDA else 1) << 20, dtype=torch.uint8).pin_memory()
    device = host.to(rig.DEVICE)

    def speed(target: torch.Tensor, source: torch.Tensor) -> float:
        rig.BACKEND.synchronize()
        start = clock()
        target.copy_(source, non_blocking=True)
        rig.BACKEND.synchronize()
        return host.nbytes / (clock() - start)

    return {
        "device": torch.cuda.get_device_name() if rig.CUDA else "the test device",
        "to_device": max(speed(device, host) for _ in range(5)),
        "to_host": max(speed(host, device) for _ in range(5)),
    }


def offload_with_fsdp(workload: Workload) -> None:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import CPUOffloadPolicy, fully_shard

    if not distributed.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if rig.CUDA else "cpu:gloo,sim:gloo"
        distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)
    mesh = init_device_mesh(rig.DEVICE.type, (1,))
    for module in (*workload.blocks, workload.model):
        fully_shard(module, mesh=mesh, offload_policy=CPUOffloadPolicy())


def train(run: dict[str, Any], size: str, folder: Path) -> dict[str, Any]:
    if run["vram"]:
        tierline.enable(vram=f"{run['vram']}B")
    rig.BACKEND.reset_peak_memory_stats()
    torch.manual_seed(0)
    with rig.DEVICE:
        workload = MODELS[run["model"]](size)
    offloading: Any = contextlib.nullcontext()
    if run["mode"] in ("save_on_cpu", "checkpointing_on_cpu"):
        offloading = torch.autograd.graph.save_on_cpu(pin_memory=True, device_type=rig.DEVICE.type)
    if run["mode"] in ("checkpointing", "checkpointing_on_cpu"):
        for block in workload.blocks:
            block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)
    elif run["mode"] == "fsdp_offload":
        offload_with_fsdp(workload)
        # Its users would build the model on the host, which only takes longer.
        rig.settle()
        rig.BACKEND.reset_peak_memory_stats()

    model = workload.model.train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    if run["mode"] == "host_optimizer":
        optimizer = tierline.optim.AdamW(model.parameters(), lr=1e-4, max_grad_norm=1)
    saves = Saving(run["mode"] if run["saves"] else None, folder / "checkpoint", clock)
    losses, step_seconds = [], []
    for step in range(1, run["steps"] + 1):
        if run["bound_for"] and step == run["steps"]:
            rig.sim.start_log()
        faulthandler.dump_traceback_later(rig.PATIENCE_SECONDS * 2, exit=True)
        before, start = rig.figures(), clock()
        saves.start(model, optimizer)
        batch = {
            name: tensor.to(rig.DEVICE, non_blocking=True)
            for name, tensor in workload.next_batch().items()
        }
        with offloading, torch.autocast(rig.DEVICE.type, torch.bfloat16):
            loss = model(**batch).loss
        loss.backward()
        saves.before_update()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        step_seconds.append(clock() - start)
        saves.finish()
        # A hang's log then shows how far the run came.
        print(f"{run['model']}, {run['mode']}: {step_seconds[-1]:.3f} s", file=sys.stderr)
    peak = rig.BACKEND.max_memory_allocated()
    budgets = {name: peak // share for name, share in run["bound_for"].items()}
    return run | {
        "bound_seconds": bounds(budgets) if budgets else {},
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "item": workload.item,
        "items_per_step": workload.items_per_step,
        "losses": losses,
        "step_seconds": step_seconds,
        **saves.figures,
        "emulated": not rig.CUDA,
        "peak_allocated": peak,
        "peak_reserved": rig.BACKEND.max_memory_reserved(),
        "peak_resident_so_far": proc_sizes("self/status")["VmHWM"],
        "allocator_retries_so_far": rig.BACKEND.memory_stats()["num_alloc_retries"],
        # Round the last step.
        "tierline": {"before": before, "after": rig.figures()},
        "violations": rig.violations(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=json.loads)
    parser.add_argument("size", choices=CUTS)
    parser.add_argument("folder", type=Path, help="for checkpoints")
    args = parser.parse_args()
    rig.prepare()
    if not rig.CUDA:
        cut = CUTS["eighth"]
        speeds = {"flops": FLOPS / cut**3, "memory": MEMORY_SPEED / cut**2}
        rig.sim.set_speeds(**speeds, link=EMULATED_LINK_SPEED, page_seconds=PAGE_SECONDS)
    if args.runs[0]["mode"] == "stock":
        print(json.dumps({"link": link_speeds()}), flush=True)
    for run in args.runs:
        faulthandler.dump_traceback_later(rig.PATIENCE_SECONDS, exit=True)
        rig.settle()
        print(json.dumps(train(run, args.size, args.folder)), flush=True)
    sys.stderr.flush()
    # To unpin tens of gigabytes in good order takes seconds that other runs can use.
    os._exit(0)


if __name__ == "__main__":
    main()
