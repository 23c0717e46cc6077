"""Scores the learned policy on unseen families and in real runs, and the simulator against runs.

Prints Markdown tables as each part ends. Exits with 1 if a target of targets.json was missed, and
with 2 if a job failed. Needs 10 GiB of memory for the runs with no limit.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tierline.demo.jobs import prepare

sys.path.insert(0, str(Path(__file__).parents[1]))
from run import at_least, chosen, command_parser, exit_with, run_parts

from policy.parts import Parts
from policy.verdicts import JUDGES

_CORPUS = Path(__file__).parents[2] / "build" / "corpus"


def parse_arguments() -> argparse.Namespace:
    parser = command_parser("policy", __doc__)
    add = parser.add_argument
    add("--only", choices=JUDGES, help="the part to run (all)")
    add("--rounds", type=at_least(1), default=3, help="of real runs (3)")
    add("--spill-rate", metavar="SIZE", help="as for tierline run (2G, and 500M for simulator)")
    add("--corpus", type=Path, default=_CORPUS, metavar="DIR", help="its traces (build/corpus)")
    add("--folder", type=Path, metavar="DIR", help="keeps every run's figures and trace")
    add("--reuse", action="store_true", help="simulate again, but repeat no run that --folder has")
    args = parser.parse_args()
    if args.reuse and not args.folder:
        parser.error("--reuse needs the --folder of an earlier run")
    return args


def main() -> int:
    args = parse_arguments()
    with tempfile.TemporaryDirectory(prefix="tierline-bench-") as scratch:
        folder = (args.folder or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        prepare()
        return run_parts(chosen(Parts(folder, args), JUDGES, args.only and [args.only]), args)


if __name__ == "__main__":
    exit_with(main)
