"""Trains a small GPT with and without Tierline, and prints memory, speed and losses."""

import argparse
import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tierline.demo.jobs import JobError, a_fifth, prepare, run_stock, run_tiered
from tierline.demo.measure import Measurement

# Optimizer state is made at the end of the first step, so the second has the job's peak.
_SIZING_STEPS = 2
# Before this step, Tierline is still learning what a step looks like.
_FIRST_STEADY_STEP = 3
_FULL_BATCH = 48
# What the full batch needs without Tierline, with a margin.
_FULL_BATCH_BYTES = 6 << 30
# Tierline's own headroom, and the least room for tensors that it can work in.
_LEAST_ROOM = 128 << 20


def _at_least(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return number


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tierline demo", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument("--spill", metavar="DIR", help="as for tierline run")
    parser.add_argument(
        "--steps", type=_at_least(_FIRST_STEADY_STEP), default=5, help="training steps (5)"
    )
    parser.add_argument("--layers", type=_at_least(1), default=16, help="depth of the model (16)")
    parser.add_argument(
        "--batch", type=_at_least(1), help=f"passages a step ({_FULL_BATCH}, if memory allows)"
    )
    return parser.parse_args()


def _mib(count: int) -> str:
    return f"{count / 2**20:,.0f} MiB"


def _progress(title: str, steps: int) -> Callable[[str], None]:
    """Announces a run, and returns what shows each of its steps."""
    print(title, file=sys.stderr)
    numbers = iter(range(1, steps + 1))

    def show(line: str) -> None:
        step = json.loads(line)
        figures = f"loss {step['loss']:.4f}, {step['seconds']:.1f} s"
        print(f"      step {next(numbers)} of {steps}: {figures}", file=sys.stderr)

    return show


def _figures(outcome: Measurement) -> dict[str, Any]:
    steps = [json.loads(line) for line in outcome.stdout.splitlines()]
    seconds = [step["seconds"] for step in steps]
    return {
        "peak_bytes": outcome.peak_bytes,
        "losses": [step["loss"] for step in steps],
        "step_seconds": seconds,
        "steady_step_seconds": statistics.fmean(seconds[_FIRST_STEADY_STEP - 1 :]),
    }


def _compare(args: argparse.Namespace) -> dict[str, Any]:
    spare = prepare(args.spill)["budget_bytes"]
    batch = args.batch or max(1, min(_FULL_BATCH, _FULL_BATCH * spare // _FULL_BATCH_BYTES))

    def job(steps: int) -> list[str]:
        # As a file, not a module, so that the stock run loads nothing of Tierline.
        script = str(Path(__file__).with_name("gpt.py"))
        shape = [f"--steps={steps}", f"--layers={args.layers}", f"--batch={batch}"]
        return [sys.executable, script, *shape]

    show = _progress("[1/3] Training a small GPT on Python's manual, in plain PyTorch", args.steps)
    stock = _figures(run_stock(job(args.steps), show))
    show = _progress("[2/3] Finding how much of that memory is tensors", _SIZING_STEPS)
    _, sizes = run_tiered(job(_SIZING_STEPS), None, args.spill, show)
    budget = max(a_fifth(sizes), sizes["peak_other_bytes"] + _LEAST_ROOM) >> 20 << 20
    show = _progress(f"[3/3] The same script under tierline run --ram {budget >> 20}M", args.steps)
    outcome, stats = run_tiered(job(args.steps), budget, args.spill, show)
    tiered = _figures(outcome)
    return {
        "tensor_bytes": sizes["peak_tensor_bytes"],
        "other_bytes": sizes["peak_other_bytes"],
        "budget_bytes": budget,
        "stock": stock,
        "tierline": tiered | {"stats": stats},
        "speed": stock["steady_step_seconds"] / tiered["steady_step_seconds"],
        "identical": stock["losses"] == tiered["losses"],
        "within_budget": outcome.peak_bytes <= budget,
    }


def _side_by_side(result: dict[str, Any]) -> str:
    runs = result["stock"], result["tierline"]
    rows = [
        ("", "stock", "Tierline"),
        ("budget", "none", _mib(result["budget_bytes"])),
        ("peak memory", *(_mib(run["peak_bytes"]) for run in runs)),
        ("steady step", *(f"{run['steady_step_seconds']:.2f} s" for run in runs)),
    ]
    pairs = zip(*(run["losses"] for run in runs), strict=True)
    rows += [(f"loss, step {n}", *map(repr, pair)) for n, pair in enumerate(pairs, 1)]
    room = result["budget_bytes"] - result["other_bytes"]
    table = "\n".join(f"{name:<14}{left:>22}{right:>22}" for name, left, right in rows)
    return (
        f"\n{table}\n\n"
        f"The job has {_mib(result['tensor_bytes'])} of tensors. The budget left {_mib(room)} "
        "for them, beside Python and torch.\n"
        f"Tierline used {runs[1]['peak_bytes'] / runs[0]['peak_bytes']:.0%} of the memory, "
        f"{'within' if result['within_budget'] else 'OVER'} the budget, at "
        f"{result['speed']:.2f}x the speed. "
        f"The losses {'are bit-identical' if result['identical'] else 'DIFFER'}.\n\n"
        "Now your own job:  tierline run --ram 2G -- python train.py"
    )


def main() -> int:
    args = _parse_arguments()
    try:
        result = _compare(args)
    except JobError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(json.dumps(result) if args.json else _side_by_side(result))
    return 0 if result["identical"] and result["within_budget"] else 1


if __name__ == "__main__":
    sys.exit(main())
