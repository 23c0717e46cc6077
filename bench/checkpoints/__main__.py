"""Times Tierline's checkpoints beside torch.save, safetensors and dcp.async_save.

Prints Markdown tables as each part ends. Exits with 1 if a target of targets.json was missed, and
with 2 if a job failed. The parts after that job still run.
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tierline.demo.jobs import JobError, prepare

sys.path.insert(0, str(Path(__file__).parents[1]))
from report import disk_tiers
from run import describe_machine, save

from checkpoints.parts import Parts
from checkpoints.verdicts import JUDGES


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/checkpoints", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", action="extend", choices=JUDGES, help="parts to run (all)")
    add("--rounds", type=int, help="processes for each saver in call and load (3), and large (1)")
    add("--saves", type=int, default=2, help="after the first, in call, large and lora (2)")
    add("--steps", type=int, default=4, help="for each saver and for none, in steps and fifth (4)")
    add("--folder", metavar="DIR", help="for the files, which are removed (the spill folder)")
    add("--reduced", action="store_true", help="a small model, to try the benchmark itself")
    add("--json", action="store_true", help="print the results as JSON, and the tables to stderr")
    add("-o", "--output", type=Path, metavar="FILE", help="results as JSON, after every job")
    args = parser.parse_args()
    for name in ("rounds", "saves", "steps"):
        if (count := getattr(args, name)) is not None and count < 1:
            parser.error(f"--{name} must be at least 1")
    if args.output and (args.output.is_dir() or not args.output.parent.is_dir()):
        parser.error(f"-o must name a file in a folder that exists, and {args.output} is not one")
    return args


def run_parts(args: argparse.Namespace, results: dict[str, Any]) -> int:
    def keep() -> None:
        if args.output:
            save(results, args.output)

    folder = Path(disk_tiers(prepare(args.folder))[0]["name"])
    parts, status = Parts(folder, args.reduced, args.rounds, args.saves, args.steps), 0
    for name in [name for name in JUDGES if name in (args.only or JUDGES)]:
        part = results["parts"][name] = {"runs": []}
        try:
            for run in getattr(parts, name)():
                part["runs"].append(run)
                keep()
                job = run.get("name", "a job")
                print(f"{name}: {job} took {run['job_seconds']:.0f} s", file=sys.stderr)
        except JobError as error:
            print(f"{name}: {error}", file=sys.stderr)
            part["failure"], status = str(error), 2
        else:
            findings = JUDGES[name](part["runs"])
            part["checks"] = [asdict(check) for check in findings.checks]
            status = max(status, int(not all(check.met for check in findings.checks)))
            text = f"## {name}{', reduced' if args.reduced else ''}\n\n{findings.markdown()}\n"
            print(text, file=sys.stderr if args.json else sys.stdout, flush=True)
        keep()
    return status


def main() -> int:
    args = parse_arguments()
    results: dict[str, Any] = {"machine": describe_machine(), "reduced": args.reduced, "parts": {}}
    try:
        status = run_parts(args, results)
    except JobError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    if args.json:
        print(json.dumps(results, indent=1))
    return status


if __name__ == "__main__":
    sys.exit(main())
