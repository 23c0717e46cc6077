"""Compares the time stalled on torch's AdamW and on ours, in a reference workload at a fifth.

Our updates run inside the next forward pass. So for both, every stall outside the backward pass is
charged to the update, although the forward pass has some of its own.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

from disk import disk_speed
from report import TARGETS, disk_tiers

from tierline.demo.jobs import a_fifth, prepare, run_tiered

OPTIMIZERS = ("torch", "torch fused", "Tierline")


def train(name: str, optimizer_name: str, steps: int) -> None:
    import torch
    from workloads import build

    import tierline

    torch.manual_seed(0)
    model, next_loss = build(name)
    make = tierline.optim.AdamW if optimizer_name == "Tierline" else torch.optim.AdamW
    optimizer = make(model.train().parameters(), lr=1e-4, fused=optimizer_name == "torch fused")

    def now() -> tuple[float, float]:
        return time.perf_counter(), tierline.stats()["stall_seconds"]

    rows = []
    for _ in range(steps):
        start, loss = now(), next_loss()
        forward = now()
        loss.backward()
        backward = now()
        optimizer.step()
        optimizer.zero_grad()
        end = now()
        stalled = end[1] - start[1]
        rows.append([stalled - (backward[1] - forward[1]), stalled, end[0] - start[0]])
    print(json.dumps(rows))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="bert", choices=TARGETS["reference"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=7)
    parser.add_argument("--train", choices=OPTIMIZERS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.train:
        train(args.name, args.train, args.steps)
        return 0

    def run(optimizer: str, steps: int, budget: int | None) -> tuple[list[list[float]], dict]:
        command = [sys.executable, __file__, args.name, f"--train={optimizer}", f"--steps={steps}"]
        outcome, stats = run_tiered(command, budget, None)
        return json.loads(outcome.stdout), stats

    prepare(None)
    unlimited = run("torch", 2, None)[1]
    disk = disk_speed(Path(disk_tiers(unlimited)[0]["name"]), 1 << 30)
    print(f"Budget: {a_fifth(unlimited) >> 20:,} MiB. Disk: {disk}.\n")
    steady: dict[str, list[list[float]]] = {name: [] for name in OPTIMIZERS}
    for number in range(args.rounds):
        for name in reversed(OPTIMIZERS) if number % 2 else OPTIMIZERS:
            # Ours first runs its updates in the second step, and so is foreseen one step later.
            steady[name] += run(name, args.steps, a_fifth(unlimited))[0][3:]
    print("| AdamW | stalled on the update | stalled in all | step |\n|---|---|---|---|")
    medians = {name: [*map(statistics.median, zip(*steady[name], strict=True))] for name in steady}
    for name, seconds in medians.items():
        print(f"| {name} | " + " | ".join(f"{each:.2f} s" for each in seconds) + " |")
    share, most = medians["Tierline"][0] / medians["torch"][0], TARGETS["update_stall_over_torchs"]
    print(f"\nOurs stalls {share:.2f} times as long as torch's, to be {most} at most.")
    return int(share > most)


if __name__ == "__main__":
    sys.exit(main())
