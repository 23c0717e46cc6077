"""Generates from a model of four times the budget, beside Accelerate, and fine-tunes it in 3 GiB.

Prints Markdown tables as each part ends. Exits with 1 if a target of targets.json was missed, and
with 2 if a job failed. Needs 8 GiB of memory for the stock run, and 32 GiB of disk.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tierline.demo.jobs import prepare

sys.path.insert(0, str(Path(__file__).parents[1]))
from report import TARGETS, disk_tiers
from run import at_least, chosen, command_parser, exit_with, run_parts

from large.parts import Parts
from large.verdicts import JUDGES


def parse_arguments() -> argparse.Namespace:
    parser = command_parser("large", __doc__)
    add = parser.add_argument
    add("--only", choices=JUDGES, help="the part to run (both)")
    add(
        "--rounds", type=at_least(1), default=3, help="of generation by Tierline and Accelerate (3)"
    )
    add("--tokens", type=at_least(TARGETS["first_steady_step"]), default=8, help="to generate (8)")
    add("--steps", type=at_least(1), default=4, help="of training (4)")
    add("--batch", type=at_least(2), default=128, help="tokens in a training step (128)")
    add("--optimizer", choices=["tierline", "torch"], default="tierline", help="whose AdamW")
    add("--folder", metavar="DIR", help="for the model, which is removed (the spill folder)")
    add("--reduced", action="store_true", help="a small model, to try the benchmark itself")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    folder = disk_tiers(prepare(args.folder))[0]["name"]
    with tempfile.TemporaryDirectory(prefix="tierline-bench-", dir=folder) as model:
        parts = chosen(Parts(Path(model), args), JUDGES, args.only and [args.only])
        return run_parts(parts, args, reduced=args.reduced)


if __name__ == "__main__":
    exit_with(main)
