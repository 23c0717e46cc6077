"""Times BERT-base under DDP on two gloo ranks, each with 8 x 128 tokens: stock, and at a fifth.

A fifth is the job's memory before its model exists, plus 20% of both ranks' peaks of tensors.
"""

import argparse
import json
import os
import statistics
import sys
import time
from typing import Any

from ratios import Ratio

import tierline
from tierline.demo.jobs import as_size, prepare, run_stock, under_tierline

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
# DDP rebuilds its buckets in the second step, so the third is the first that repeats.
FIRST_STEADY_STEP = 3


def train(steps: int) -> None:
    import torch
    from torch import distributed
    from transformers import BertConfig, BertForSequenceClassification
    from workloads import weights_hash

    def stats() -> dict[str, Any] | None:
        return tierline.stats() if "TIERLINE_JOB" in os.environ else None

    distributed.init_process_group("gloo")
    distributed.barrier()
    at_rest = stats()
    distributed.barrier()
    torch.manual_seed(distributed.get_rank())
    model = torch.nn.parallel.DistributedDataParallel(BertForSequenceClassification(BertConfig()))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    seconds = []
    for _ in range(steps):
        start = time.perf_counter()
        tokens = torch.randint(BertConfig().vocab_size, (8, 128))
        model(input_ids=tokens, labels=torch.randint(2, (8,))).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    result = {"seconds": seconds, "weights": weights_hash(model), "at_rest": at_rest}
    if distributed.get_rank() == 0:
        print(json.dumps(result | {"stats": stats()}))
    distributed.destroy_process_group()


def run(steps: int, **options: object) -> dict[str, Any]:
    command = [*TORCHRUN, __file__, "--train", f"--steps={steps}"]
    outcome = run_stock(under_tierline(command, **options) if options else command)
    return {"peak_bytes": outcome.peak_bytes, **json.loads(outcome.stdout)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="pairs of runs (3)")
    parser.add_argument("--steps", type=int, default=6, help="per run (6)")
    parser.add_argument("--ram", help="a budget instead of a fifth")
    parser.add_argument("--train", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.train:
        train(args.steps)
        return 0
    if args.steps <= FIRST_STEADY_STEP:
        parser.error(f"--steps must be above {FIRST_STEADY_STEP}")

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    if args.ram is None:
        prepare()
        free = run(2, ram=None)
        tensors = 2 * free["stats"]["peak_tensor_bytes"]
        args.ram = as_size(free["at_rest"]["resident_bytes"] + tensors // 5)
        print(f"{tensors >> 20:,} MiB of tensors, so a fifth is --ram {args.ram}", flush=True)
    ratios = []
    for _ in range(args.rounds):
        stock, tiered = run(args.steps), run(args.steps, ram=args.ram)
        if tiered["weights"] != stock["weights"]:
            print("the weights differ from stock's", file=sys.stderr)
            return 1
        steps = [statistics.median(each["seconds"][FIRST_STEADY_STEP:]) for each in (stock, tiered)]
        ratios.append(steps[1] / steps[0])
        figures = tiered["stats"]
        print(
            f"stock: {steps[0]:.2f} s a step, {stock['peak_bytes'] >> 20:,} MiB. "
            f"Tierline: {steps[1]:.2f} s, {tiered['peak_bytes'] >> 20:,} MiB; rank 0 stalled "
            f"{figures['stall_seconds']:.1f} s, read {figures['read_bytes'] >> 20:,} MiB and wrote "
            f"{figures['written_bytes'] >> 20:,} MiB in all",
            flush=True,
        )
    if ratios:
        print(f"step time against stock: {Ratio.of(ratios)}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
