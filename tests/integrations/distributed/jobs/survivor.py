"""Two ranks that call `enable` themselves. The second is killed in the middle of a collective."""

import json
import os
import signal
import sys
import time

import torch
from torch import distributed

import tierline

MIB = 1 << 20
RANK = int(os.environ["RANK"])


def report(name, **facts):
    """In one write, since the ranks share a pipe, and an unbuffered `print` makes two."""
    os.write(1, json.dumps({"scenario": f"{name} {RANK}", "result": facts}).encode() + b"\n")


def in_dram():
    return tierline.stats()["tiers"][0]["bytes"]


tierline.enable(ram=sys.argv[1], spill=".", stats="stats.json")
distributed.init_process_group(
    "gloo", init_method=f"file://{os.getcwd()}/store", rank=RANK, world_size=2
)
held = torch.ones(96 * MIB)
distributed.all_reduce(held)
report("together", extremes=[*map(int, held.aminmax())], in_dram=in_dram(), **tierline.stats())
distributed.barrier()

work = distributed.all_reduce(held, async_op=True)
if RANK == 1:
    time.sleep(0.02)
    os.kill(os.getpid(), signal.SIGKILL)
try:
    work.wait()
finally:
    report("alone", total=held.fill_(1).count_nonzero().item(), in_dram=in_dram())
