"""Runs the workloads in turn as stock, under Tierline with no limit, and at a fifth.

Prints Markdown tables. Exits with 1 if a target of targets.json was missed, and with 2 if a run
failed. Results are written after every run, and report.py prints them again.
"""

import argparse
import json
import os
import platform
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from disk import disk_speed
from report import FIFTH, MODES, NO_LIMIT, STOCK, TARGETS, Run, conclude, disk_tiers, steady_seconds

from tierline.demo.jobs import JobError, a_fifth, prepare, run_stock, run_tiered

WORKLOADS = Path(__file__).with_name("workloads.py")


def describe_machine() -> dict[str, Any]:
    return {
        "cores": len(os.sched_getaffinity(0)),
        "Linux": platform.release(),
        "torch": version("torch"),
        "transformers": version("transformers"),
    }


def run_once(args: argparse.Namespace, name: str, mode: str, budget: int | None) -> Run:
    steps = args.steps or TARGETS["steps"][name]
    command = [sys.executable, str(WORKLOADS), name, f"--steps={steps}"]
    command += ["--size=tiny"] if args.reduced else []
    if mode == STOCK:
        outcome, stats = run_stock(command), None
    else:
        outcome, stats = run_tiered(command, budget, args.spill)
    return {
        "workload": name,
        "mode": mode,
        "budget_bytes": budget,
        "peak_bytes": outcome.peak_bytes,
        "page_cache_growth_bytes": outcome.page_cache_growth_bytes,
        **json.loads(outcome.stdout),
        "stats": stats,
    }


def all_runs(args: argparse.Namespace) -> Iterator[Run]:
    unlimited: dict[str, Any] = {}
    for number in range(args.rounds):
        for name in args.names:
            modes = MODES if name in TARGETS["reference"] else (STOCK, NO_LIMIT)
            # Every other round goes backwards, so that a drift in the machine favours no mode.
            for mode in reversed(modes) if number % 2 else modes:
                if mode == FIFTH:
                    folder = Path(disk_tiers(unlimited[name])[0]["name"])
                    disk = disk_speed(folder, (64 if args.reduced else 1024) << 20)
                    run = run_once(args, name, mode, a_fifth(unlimited[name])) | {"disk": disk}
                else:
                    run = run_once(args, name, mode, None)
                if mode == NO_LIMIT:
                    unlimited.setdefault(name, run["stats"])
                yield run | {"round": number}


def parse_arguments() -> argparse.Namespace:
    known = list(TARGETS["steps"])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)} (all)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each mode (3)")
    parser.add_argument("--steps", type=int, help="per run (as in targets.json)")
    parser.add_argument("--spill", metavar="DIR", help="as for tierline run")
    parser.add_argument("--reduced", action="store_true", help="smaller sizes, for a quick look")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="results as JSON")
    args = parser.parse_args()
    args.names = list(dict.fromkeys(args.names or known))
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"there is no workload {unknown[0]!r}; choose from {', '.join(known)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.steps is not None and args.steps < TARGETS["first_steady_step"]:
        parser.error(f"--steps must reach the first steady step, {TARGETS['first_steady_step']}")
    if args.output and not args.output.parent.is_dir():
        parser.error(f"the folder {args.output.parent} does not exist; create it first")
    return args


def save(results: dict[str, Any], path: Path) -> None:
    """Replaces the file whole, so that an interruption leaves the previous results."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps(results, indent=1) + "\n")
    partial.replace(path)


def main() -> int:
    args = parse_arguments()
    results: dict[str, Any] = {"machine": describe_machine(), "reduced": args.reduced, "runs": []}
    try:
        prepare(args.spill)
        for run in all_runs(args):
            results["runs"].append(run)
            if args.output:
                save(results, args.output)
            print(
                f"round {run['round'] + 1} of {args.rounds}, {run['workload']}, {run['mode']}: "
                f"{steady_seconds(run):.3g} s a step, {run['peak_bytes'] >> 20:,} MiB",
                file=sys.stderr,
            )
    except JobError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return conclude(results)


if __name__ == "__main__":
    sys.exit(main())
