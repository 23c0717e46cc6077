"""Measures what a trace costs a reference workload's step.

That is far less than the noise between two runs. So one job times a record and a module call, with
and without a trace in turn, and their costs are multiplied by the numbers that a real step has.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tierline.demo.jobs import TIERLINE, as_size, prepare, run_stock, under_tierline

TARGETS = json.loads(Path(__file__).with_name("targets.json").read_text())
CALLS = 20_000


def figures_of(trace: Path) -> dict[str, float]:
    return dict(json.loads(subprocess.check_output([TIERLINE, "report", "--json", trace])))


def unit_costs(folder: Path, rounds: int) -> tuple[float, float]:
    """Seconds for each record, and for each call of a module."""
    import torch

    import tierline

    trace = folder / "calls.trace"
    tierline.enable(trace=trace, quiet=True)  # Operators are announced from here on.
    row = torch.ones(1 << 16)[:8]
    model = torch.nn.Sequential(*(torch.nn.Identity() for _ in range(9)))

    def operate() -> None:
        torch.neg(row, out=torch.empty(1 << 16)[:8])

    def added(work: Callable[[], object]) -> float:
        def timed(path: Path | None) -> float:
            tierline.enable(trace=path, quiet=True)
            start = time.perf_counter()
            for _ in range(CALLS):
                work()
            return (time.perf_counter() - start) / CALLS

        return statistics.median(timed(trace) - timed(None) for _ in range(rounds))

    per_module = added(lambda: model(row)) / (len(model) + 1)
    return added(operate) * CALLS / figures_of(trace)["records"], per_module


def count_module_calls(name: str) -> int:
    import torch
    from workloads import build

    calls: list[None] = []
    _, next_loss = build(name)
    hook = torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: calls.append(None))
    with hook, torch.no_grad():
        next_loss()
    return len(calls)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="bert", choices=TARGETS["reference"])
    parser.add_argument("--ram", type=int, default=1400, help="in MiB")
    parser.add_argument("--rounds", type=int, default=11)
    args = parser.parse_args()

    prepare()
    with tempfile.TemporaryDirectory() as scratch:
        trace, steps = Path(scratch, "job.trace"), 3
        workload = Path(__file__).with_name("workloads.py")
        command = [sys.executable, str(workload), args.name, f"--steps={steps}"]
        job = run_stock(under_tierline(command, ram=as_size(args.ram << 20), trace=trace))
        step = min(json.loads(job.stdout)["step_seconds"])
        records = figures_of(trace)["records"] / steps
        per_record, per_module = unit_costs(Path(scratch), args.rounds)
    calls = count_module_calls(args.name)
    share = (records * per_record + calls * per_module) / step
    print(f"{records:,.0f} records a step at {per_record * 1e9:.0f} ns")
    print(f"{calls:,} module calls a step at {per_module * 1e9:.0f} ns")
    print(f"{share:.3%} of a step of {step:.1f} s; the target is {TARGETS['cost_of_tracing']:.0%}")
    return 0 if share < TARGETS["cost_of_tracing"] else 1


if __name__ == "__main__":
    sys.exit(main())
