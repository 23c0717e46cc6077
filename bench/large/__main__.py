"""Generates from a model of four times the budget, beside Accelerate, and fine-tunes it in 3 GiB.

Prints Markdown tables as each part ends. Exits with 1 if a target of targets.json was missed, and
with 2 if a job failed. Needs 8 GiB of memory for the stock run, and 32 GiB of disk.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

from tierline.demo.jobs import JobError, prepare

sys.path.insert(0, str(Path(__file__).parents[1]))
from report import TARGETS, disk_tiers
from run import describe_machine, save

from large.parts import Parts
from large.verdicts import JUDGES


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/large", description=__doc__)
    add = parser.add_argument
    add("--only", choices=JUDGES, help="the part to run (both)")
    add("--rounds", type=int, default=3, help="of generation by Tierline and Accelerate (3)")
    add("--tokens", type=int, default=8, help="to generate (8)")
    add("--steps", type=int, default=4, help="of training (4)")
    add("--batch", type=int, default=128, help="tokens in a training step (128)")
    add("--optimizer", choices=["tierline", "torch"], default="tierline", help="whose AdamW")
    add("--folder", metavar="DIR", help="for the model, which is removed (the spill folder)")
    add("--reduced", action="store_true", help="a small model, to try the benchmark itself")
    add("-o", "--output", type=Path, metavar="FILE", help="results as JSON, after every job")
    args = parser.parse_args()
    least = {"rounds": 1, "tokens": TARGETS["first_steady_step"], "steps": 1, "batch": 2}
    for name, count in least.items():
        if getattr(args, name) < count:
            parser.error(f"--{name} must be at least {count}")
    if args.output and (args.output.is_dir() or not args.output.parent.is_dir()):
        parser.error(f"-o must name a file in a folder that exists, and {args.output} is not one")
    return args


def run_parts(parts: Parts, args: argparse.Namespace) -> int:
    results: dict[str, Any] = {"machine": describe_machine(), "reduced": args.reduced, "parts": {}}
    status = 0
    for name in [args.only] if args.only else JUDGES:
        runs = results["parts"][name] = []
        for run in getattr(parts, name)():
            runs.append(run)
            if args.output:
                save(results, args.output)
            print(f"{name}: {run['name']} took {run['job_seconds']:.0f} s", file=sys.stderr)
        findings = JUDGES[name](runs)
        status = max(status, int(not all(check.met for check in findings.checks)))
        print(f"## {name}{', reduced' if args.reduced else ''}\n\n{findings.markdown()}\n")
    return status


def main() -> int:
    args = parse_arguments()
    try:
        folder = disk_tiers(prepare(args.folder))[0]["name"]
        with tempfile.TemporaryDirectory(prefix="tierline-bench-", dir=folder) as model:
            return run_parts(Parts(Path(model), args), args)
    except JobError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
