"""Scores the learned policy on unseen families and in real runs, and the simulator against runs.

Prints Markdown tables as each part ends. Exits with 1 if a target of targets.json was missed, and
with 2 if a job failed. Needs 10 GiB of memory for the runs with no limit.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

from tierline.demo.jobs import JobError, prepare

sys.path.insert(0, str(Path(__file__).parents[1]))
from run import describe_machine, save

from policy.parts import Parts
from policy.verdicts import JUDGES

_CORPUS = Path(__file__).parents[2] / "build" / "corpus"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/policy", description=__doc__)
    add = parser.add_argument
    add("--only", choices=JUDGES, help="the part to run (all)")
    add("--rounds", type=int, default=3, help="of real runs (3)")
    add("--spill-rate", metavar="SIZE", help="as for tierline run (2G, and 500M for simulator)")
    add("--corpus", type=Path, default=_CORPUS, metavar="DIR", help="its traces (build/corpus)")
    add("--folder", type=Path, metavar="DIR", help="keeps every run's figures and trace")
    add("--reuse", action="store_true", help="simulate again, but repeat no run that --folder has")
    add("-o", "--output", type=Path, metavar="FILE", help="results as JSON, after every job")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.reuse and not args.folder:
        parser.error("--reuse needs the --folder of an earlier run")
    if args.output and (args.output.is_dir() or not args.output.parent.is_dir()):
        parser.error(f"-o must name a file in a folder that exists, and {args.output} is not one")
    return args


def run_parts(parts: Parts, args: argparse.Namespace) -> int:
    results: dict[str, Any] = {"machine": describe_machine(), "parts": {}}
    status = 0
    for name in [args.only] if args.only else JUDGES:
        runs = results["parts"][name] = []
        for run in getattr(parts, name)():
            runs.append(run)
            if args.output:
                save(results, args.output)
            print(f"{name}: {run['name']} is done", file=sys.stderr)
        findings = JUDGES[name](runs)
        status = max(status, int(not all(check.met for check in findings.checks)))
        print(f"## {name}\n\n{findings.markdown()}\n", flush=True)
    return status


def main() -> int:
    args = parse_arguments()
    try:
        with tempfile.TemporaryDirectory(prefix="tierline-bench-") as scratch:
            folder = (args.folder or Path(scratch)).resolve()
            folder.mkdir(parents=True, exist_ok=True)
            prepare()
            return run_parts(Parts(folder, args), args)
    except (JobError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
