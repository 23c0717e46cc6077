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
from models import MODELS, Workload
from torch import distributed
from torch.utils.checkpoint import checkpoint

import tierline

sys.path.append(str(Path(__file__).parents[2] / "tests" / "integrations" / "device" / "jobs"))
import rig


def link_speeds() -> dict[str, Any]:
    """Bytes per second between pinned memory and the device, at best."""
    host = torch.zeros((256 if rig.CUDA else 1) << 20, dtype=torch.uint8).pin_memory()
    device = host.to(rig.DEVICE)

    def speed(target: torch.Tensor, source: torch.Tensor) -> float:
        rig.BACKEND.synchronize()
        start = time.perf_counter()
        target.copy_(source, non_blocking=True)
        rig.BACKEND.synchronize()
        return host.nbytes / (time.perf_counter() - start)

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


def train(run: dict[str, Any], reduced: bool) -> dict[str, Any]:
    if run["vram"]:
        tierline.enable(vram=f"{run['vram']}B")
    rig.BACKEND.reset_peak_memory_stats()
    torch.manual_seed(0)
    with rig.DEVICE:
        workload = MODELS[run["model"]](reduced)
    saving: Any = contextlib.nullcontext()
    if run["mode"] == "save_on_cpu":
        saving = torch.autograd.graph.save_on_cpu(pin_memory=True, device_type=rig.DEVICE.type)
    elif run["mode"] == "checkpointing":
        for block in workload.blocks:
            block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)
    elif run["mode"] == "fsdp_offload":
        offload_with_fsdp(workload)
        # Its users would build the model on the host, which only takes longer.
        rig.settle()
        rig.BACKEND.reset_peak_memory_stats()

    model = workload.model.train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    losses, step_seconds = [], []
    for _ in range(run["steps"]):
        before, start = rig.figures(), time.perf_counter()
        batch = {
            name: tensor.to(rig.DEVICE, non_blocking=True)
            for name, tensor in workload.next_batch().items()
        }
        with saving, torch.autocast(rig.DEVICE.type, torch.bfloat16):
            loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        step_seconds.append(time.perf_counter() - start)
        # A hang's log then shows how far the run came.
        print(f"{run['model']}, {run['mode']}: {step_seconds[-1]:.3f} s", file=sys.stderr)
    return run | {
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "item": workload.item,
        "items_per_step": workload.items_per_step,
        "losses": losses,
        "step_seconds": step_seconds,
        "peak_allocated": rig.BACKEND.max_memory_allocated(),
        "peak_reserved": rig.BACKEND.max_memory_reserved(),
        "allocator_retries_so_far": rig.BACKEND.memory_stats()["num_alloc_retries"],
        # Round the last step.
        "tierline": {"before": before, "after": rig.figures()},
        "violations": rig.violations(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=json.loads)
    parser.add_argument("--reduced", action="store_true")
    args = parser.parse_args()
    rig.prepare()
    if args.runs[0]["mode"] == "stock":
        print(json.dumps({"link": link_speeds()}), flush=True)
    for run in args.runs:
        faulthandler.dump_traceback_later(rig.PATIENCE_SECONDS, exit=True)
        rig.settle()
        print(json.dumps(train(run, args.reduced)), flush=True)
    sys.stderr.flush()
    # To unpin tens of gigabytes in good order takes seconds that other runs can use.
    os._exit(0)


if __name__ == "__main__":
    main()
