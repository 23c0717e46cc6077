"""Runs the wide set as stock, under Tierline at several budgets, and with each peer, in turn.

Prints Markdown tables. Exits with 1 if a target of targets.json was missed, and with 2 if a job
other than a peer's failed. With the file of -o in place already, only what it lacks is run.
"""

import argparse
import importlib.util
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tierline.demo.jobs import prepare

sys.path.insert(0, str(Path(__file__).parents[1]))
from report import TARGETS, Run, disk_tiers, mib, steady_seconds
from run import at_least, command_parser, describe_machine, exit_with, output_file, save
from wide_set import LARGE, SIZES, SMALL, WIDE_SET

from speed import growth, summary
from speed.contenders import SHARES
from speed.launch import Launcher
from speed.peers import PEERS
from speed.plot import plot
from speed.results import (
    WIDE,
    Case,
    Results,
    ResultsError,
    cases,
    load,
    merge,
    require_alike,
    without_failures,
)
from speed.wide import Round

_BUDGETS = {mode.removeprefix("a "): mode for mode in SHARES}
_DISK = "disk"


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("speed", __doc__)
    add, link = parser.add_argument, TARGETS["speed"]["limited_link"]
    add(
        "names", nargs="*", metavar="NAME", help=f"of {', '.join([*WIDE_SET, *growth.PARTS])} (all)"
    )
    add("--sizes", nargs="+", choices=SIZES, default=[SMALL, LARGE], help="(small and large)")
    add("--budgets", nargs="*", choices=_BUDGETS, default=list(_BUDGETS), help="(all)")
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="(all; none if left empty)")
    add(
        "--links",
        nargs="+",
        default=[_DISK, link],
        metavar="RATE",
        help=f"{_DISK} for the disk as it is, or as --spill-rate takes it ({_DISK} and {link})",
    )
    add("--rounds", type=at_least(1), default=3, help="with those that the file has already (3)")
    add("--steps", type=at_least(TARGETS["first_steady_step"]), help="in a run (5; dispatch 50)")
    add(
        "--minutes", type=float, default=float("inf"), help="start no further round after this long"
    )
    add("--timeout", type=at_least(1), default=1800, metavar="SECONDS", help="for one job (1800)")
    add("--retry", action="store_true", help="repeat the runs that failed")
    add("--spill", metavar="DIR", help="as for tierline run, and for the peers' files")
    add("--show", nargs="+", type=Path, metavar="FILE", help="run nothing; merge and print these")
    add("--plot", type=output_file, metavar="FILE", help="speed against memory, as .svg or .png")
    return parser


def _parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    args, known = parser.parse_args(), [*WIDE_SET, *growth.PARTS]
    args.names = list(dict.fromkeys(args.names or known))
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"there is no workload {unknown[0]!r}; choose from {', '.join(known)}")
    if args.plot and args.plot.suffix not in (".svg", ".png"):
        parser.error("--plot must name a .svg or a .png file")
    if args.plot and not importlib.util.find_spec("matplotlib"):
        parser.error("--plot needs matplotlib, which is in the bench extra")
    args.budgets = [_BUDGETS[word] for word in dict.fromkeys(args.budgets)]
    args.links = [None if w == _DISK else w.removesuffix("/s") for w in dict.fromkeys(args.links)]
    args.peers = list(dict.fromkeys(args.peers))
    return args


def _earlier_results(args: argparse.Namespace) -> Results:
    kept = [args.output] if args.output and args.output.exists() else []
    if args.show:
        results, *others = map(load, [*kept, *args.show])
        for other in others:
            merge(results, other)
        return results
    results = {"machine": describe_machine(), "steps": args.steps, "runs": []}
    for earlier in map(load, kept):
        require_alike(results, earlier)
        results["runs"] = earlier["runs"]
    if args.retry:
        results["runs"] = without_failures(results["runs"], args.names)
    return results


def _growth_round(part: str, number: int, launcher: Launcher) -> Iterator[Run]:
    """Yields nothing until it is whole, since a part of a round cannot be judged."""
    yield from [run | {"part": part, "round": number} for run in growth.PARTS[part](launcher)]


def _rounds(
    args: argparse.Namespace, runs: list[Run], launcher: Launcher, traces: Path
) -> Iterator[Iterator[Run]]:
    for number in range(args.rounds):
        for size in args.sizes:
            for name in (name for name in args.names if name in WIDE_SET):
                own = [run for run in runs if (run["name"], run.get("size")) == (name, size)]
                yield Round(Case(name, size, own), number, args, launcher, traces).runs()
        for part in (name for name in args.names if name in growth.PARTS):
            if not any((run["part"], run["round"]) == (part, number) for run in runs):
                yield _growth_round(part, number, launcher)


def _progress(run: Run) -> str:
    if "failure" in run:
        outcome = f"failed: {run['failure']}"
    elif "step_seconds" in run:
        outcome = f"{steady_seconds(run):.3g} s a step, {mib(run['peak_bytes'])}"
    else:
        outcome = f"{run['job_seconds']:.2f} s"
    return f"round {run['round'] + 1}, {summary.describe(run)}: {outcome}"


def _measure(args: argparse.Namespace, results: Results) -> None:
    disk = disk_tiers(prepare(args.spill))[0]["name"]
    deadline, before = time.monotonic() + 60 * args.minutes, len(results["runs"])
    with tempfile.TemporaryDirectory(prefix="tierline-bench-", dir=disk) as scratch:
        launcher = Launcher(Path(scratch).resolve(), args.timeout)
        # Kept beside the results, so that a later call can simulate further budgets.
        traces = Path(f"{args.output}.traces").resolve() if args.output else launcher.folder
        traces.mkdir(exist_ok=True)
        for each in _rounds(args, results["runs"], launcher, traces):
            if time.monotonic() > deadline and len(results["runs"]) > before:
                print("The time is up. The same command goes on from here.", file=sys.stderr)
                break
            for run in each:
                results["runs"].append(run)
                if run["part"] == WIDE:
                    save(results, args.output)
                print(_progress(run), file=sys.stderr)
            save(results, args.output)


def main() -> int:
    parser = _parser()
    args = _parse(parser)
    try:
        results = _earlier_results(args)
    except ResultsError as error:
        parser.error(str(error))
    if args.show:
        save(results, args.output)
    else:
        _measure(args, results)
    status = summary.conclude(results)
    if args.plot:
        shown = [
            case
            for case in cases(results["runs"])
            if case.entry.spills and case.name in args.names and case.size in args.sizes
        ]
        if not shown:
            parser.error("the results hold none of these workloads and --sizes to plot")
        plot(shown, args.plot)
    return status


if __name__ == "__main__":
    exit_with(main)
