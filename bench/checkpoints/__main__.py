"""Times Tierline's checkpoints beside torch.save, safetensors and dcp.async_save.

Prints Markdown tables as each part ends. Exits with 1 if a target of targets.json was missed, and
with 2 if a job failed. The parts after that job still run.
"""

import argparse
import sys
from pathlib import Path

from tierline.demo.jobs import prepare

sys.path.insert(0, str(Path(__file__).parents[1]))
from report import disk_tiers
from run import at_least, chosen, command_parser, exit_with, run_parts

from checkpoints.parts import Parts
from checkpoints.verdicts import JUDGES


def parse_arguments() -> argparse.Namespace:
    parser = command_parser("checkpoints", __doc__)
    add = parser.add_argument
    add("--only", nargs="+", action="extend", choices=JUDGES, help="parts to run (all)")
    add(
        "--rounds",
        type=at_least(1),
        help="processes for each saver in call and load (3), and large (1)",
    )
    add("--saves", type=at_least(1), default=2, help="after the first, in call, large and lora (2)")
    add(
        "--steps",
        type=at_least(1),
        default=4,
        help="for each saver and for none, in steps and fifth (4)",
    )
    add("--folder", metavar="DIR", help="for the files, which are removed (the spill folder)")
    add("--reduced", action="store_true", help="a small model, to try the benchmark itself")
    add("--json", action="store_true", help="print the results as JSON, and the tables to stderr")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    folder = Path(disk_tiers(prepare(args.folder))[0]["name"])
    parts = Parts(folder, args.reduced, args.rounds, args.saves, args.steps)
    return run_parts(chosen(parts, JUDGES, args.only), args, reduced=args.reduced)


if __name__ == "__main__":
    exit_with(main)
