"""Runs jobs on far tiers, and prints a Markdown table.

  jumps     xz, sort and an HNSW search at a third of their peak (needs faiss-cpu)
  identity  the reference workloads at a fifth, against stock
  optane    the same workloads in the simulator, at Optane's published speeds

Exits with 1 if a target of targets.json was missed, and with 2 if a job failed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from run import existing_folder, exit_with

from far import jumps, training
from far.table import markdown
from tierline.demo.jobs import prepare

PARTS = {
    "jumps": (jumps.rows, jumps.NAMES),
    "identity": (training.identity_rows, training.NAMES),
    "optane": (training.optane_rows, training.NAMES),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/far", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("part", choices=PARTS)
    add("names", nargs="*", metavar="NAME", help="of the part's jobs (all)")
    add("--pmem", type=Path, metavar="DIR", help="a tier to run on (an ordinary folder)")
    add("--far-node", metavar="N", help="one more tier to run on")
    add(
        "--inputs",
        type=existing_folder,
        metavar="DIR",
        help="keeps inputs and traces for later runs",
    )
    args = parser.parse_args()
    known = PARTS[args.part][1]
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"{args.part} has no job {unknown[0]!r}; choose from {', '.join(known)}")
    return args


def main() -> int:
    args = parse_arguments()
    rows_of, known = PARTS[args.part]
    rows = []
    if args.part != "jumps":
        prepare()
    with tempfile.TemporaryDirectory(prefix="tierline-bench-", dir="/var/tmp") as folder:
        scratch = Path(folder)
        tiers = [{"pmem": str((args.pmem or scratch).resolve())}]
        tiers += [{"far-node": args.far_node}] if args.far_node else []
        for name in args.names or known:
            rows += rows_of(name, tiers, scratch, args.inputs or scratch)
            print(f"{name} is done", file=sys.stderr)
    print(markdown(rows))
    return int(not all(row["met"] for row in rows))


if __name__ == "__main__":
    exit_with(main)
