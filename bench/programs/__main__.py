"""Runs programs that are not PyTorch at a third of their peak, and with room to spare.

Prints Markdown tables as each part ends. Exits with 1 if a target of targets.json was missed, and
with 2 if a job failed. Needs the `bench` extra, xz, and for the suites Python's own tests
(Debian's libpython3-testsuite).
"""

import argparse
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from report import TARGETS, Run
from run import Part, at_least, command_parser, existing_folder, exit_with, run_parts

from programs.parts import PROGRAMS, Parts
from programs.verdicts import JUDGES


def parse_arguments() -> argparse.Namespace:
    names = [name for each in PROGRAMS.values() for name in each]
    parser = command_parser("programs", __doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=[*PROGRAMS, *names], help="parts or programs to run (all)")
    add("--rounds", type=at_least(1), default=3, help="pairs of runs for each speed (3)")
    add("--steps", type=at_least(TARGETS["first_steady_step"]), default=5, help="in each run (5)")
    add(
        "--rate",
        type=at_least(1),
        metavar="MIB",
        help="limits the scans' link, per second (no limit)",
    )
    add(
        "--options",
        type=shlex.split,
        default=[],
        help="more for `tierline run`, as in --options='--pmem DIR'. With a far tier, the programs "
        "that jump have to finish at a third",
    )
    add(
        "--folder",
        type=existing_folder,
        default="/var/tmp",
        metavar="DIR",
        help="for inputs and spill (/var/tmp)",
    )
    add("--scale", type=float, default=1, help="of each program's data (1)")
    args = parser.parse_args()
    if args.scale <= 0:
        parser.error("--scale must be positive")
    return args


def _runs(parts: Parts, part: str, names: list[str]) -> Iterator[Run]:
    for name in names:
        for run in getattr(parts, part)(name):
            yield {"name": name} | run


def _chosen(parts: Parts, only: list[str] | None) -> Iterator[Part]:
    for part, programs in PROGRAMS.items():
        if names := [name for name in programs if not only or {part, name} & set(only)]:
            yield part, _runs(parts, part, names), JUDGES[part]


def main() -> int:
    args = parse_arguments()
    with tempfile.TemporaryDirectory(prefix="tierline-bench-", dir=args.folder) as folder:
        parts = Parts(Path(folder).resolve(), args)
        return run_parts(_chosen(parts, args.only), args, options=args.options)


if __name__ == "__main__":
    exit_with(main)
