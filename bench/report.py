"""Checks the results of run.py against targets.json, and prints them as Markdown."""

import argparse
import json
import statistics
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ratios import Ratio

TARGETS = json.loads(Path(__file__).with_name("targets.json").read_text())
STOCK, NO_LIMIT, FIFTH = MODES = ("stock", "no limit", "a fifth")

Run = dict[str, Any]


@dataclass(frozen=True)
class Check:
    subject: str
    target: str
    measured: str
    met: bool
    within_noise: bool = False

    def verdict(self) -> str:
        return ("met" if self.met else "MISSED") + (", within noise" if self.within_noise else "")


def steady_seconds(run: Run) -> float:
    return statistics.fmean(run["step_seconds"][TARGETS["first_steady_step"] - 1 :])


def disk_tiers(stats: dict[str, Any]) -> list[dict[str, Any]]:
    """The tiers that are spill folders, which go by their paths."""
    return [tier for tier in stats["tiers"] if tier["name"].startswith("/")]


def _mib(count: float) -> str:
    return f"{count / 2**20:,.0f} MiB"


def _select(runs: Sequence[Run], name: str, mode: str) -> list[Run]:
    return [run for run in runs if (run["workload"], run["mode"]) == (name, mode)]


def _names(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(run["workload"] for run in runs))


def _speeds(runs: Sequence[Run], name: str, mode: str) -> dict[int, float]:
    """By round, the speed of `mode` over that of the same round's stock run."""
    stock = {run["round"]: steady_seconds(run) for run in _select(runs, name, STOCK)}
    paired = [run for run in _select(runs, name, mode) if run["round"] in stock]
    return {run["round"]: stock[run["round"]] / steady_seconds(run) for run in paired}


def _speed_check(subject: str, speeds: Sequence[float], target: float) -> Iterator[Check]:
    if speeds:
        ratio = Ratio.of(speeds)
        wanted = f"{target:.2f}x stock or better"
        yield Check(subject, wanted, str(ratio), ratio.mean >= target, ratio.could_be(target))


def _identity_check(runs: Sequence[Run], name: str) -> Iterator[Check]:
    own = [run for run in runs if run["workload"] == name]
    if len(own) > 1:
        results = {(tuple(run["losses"]), run["weights"]) for run in own}
        measured = f"{len(results)} distinct in {len(own)} runs"
        yield Check(f"{name}: losses and weights", "bit-identical", measured, len(results) == 1)


def _memory_checks(runs: Sequence[Run], name: str) -> Iterator[Check]:
    limited = _select(runs, name, FIFTH)
    if not limited:
        return
    worst = max(limited, key=lambda run: run["peak_bytes"] - run["budget_bytes"])
    peak, budget = worst["peak_bytes"], worst["budget_bytes"]
    yield Check(f"{name}: peak at a fifth", f"within {_mib(budget)}", _mib(peak), peak <= budget)

    growth = max(run["page_cache_growth_bytes"] for run in limited)
    spilled = min(sum(tier["peak_bytes"] for tier in disk_tiers(run["stats"])) for run in limited)
    share = TARGETS["page_cache_growth_per_spilled_byte"]
    target = f"under {share:.0%} of the {_mib(spilled)} spilled"
    yield Check(f"{name}: page cache growth", target, _mib(growth), growth < share * spilled)


def checks(runs: Sequence[Run]) -> Iterator[Check]:
    """Every target that `runs` has the data for."""
    for name in _names(runs):
        yield from _identity_check(runs, name)
        yield from _memory_checks(runs, name)
        for mode, target in (
            (FIFTH, TARGETS["speed_at_a_fifth"]),
            (NO_LIMIT, TARGETS["speed_with_no_limit"][name]),
        ):
            speeds = list(_speeds(runs, name, mode).values())
            yield from _speed_check(f"{name}: speed, {mode}", speeds, target)

    by_workload = [_speeds(runs, name, FIFTH) for name in TARGETS["reference"]]
    whole_rounds = set.intersection(*map(set, by_workload))
    means = [statistics.geometric_mean(speeds[n] for speeds in by_workload) for n in whole_rounds]
    target = TARGETS["geometric_mean_speed_at_a_fifth"]
    yield from _speed_check(f"geometric mean: speed, {FIFTH}", means, target)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _outside_row(runs: Sequence[Run], name: str, mode: str) -> list[str]:
    own = _select(runs, name, mode)
    speeds = list(_speeds(runs, name, mode).values())
    return [
        str(len(own)),
        _mib(own[0]["budget_bytes"]) if mode == FIFTH else "",
        _mib(max(run["peak_bytes"] for run in own)),
        f"{statistics.fmean(run['step_seconds'][0] for run in own):.3g} s",
        f"{statistics.fmean(map(steady_seconds, own)):.3g} s",
        str(Ratio.of(speeds)) if speeds and mode != STOCK else "",
    ]


def _inside_row(own: Sequence[Run]) -> list[str]:
    def mean(key: str) -> float:
        return statistics.fmean(run["stats"][key] for run in own)

    training = statistics.fmean(sum(run["step_seconds"]) for run in own)
    return [
        _mib(mean("peak_tensor_bytes")),
        f"{training:.1f} s",
        f"{mean('stall_seconds'):.2f} s",
        f"{mean('mover_cpu_seconds'):.2f} s",
        _mib(mean("read_bytes")),
        _mib(mean("written_bytes")),
    ]


def _disk_line(runs: Sequence[Run]) -> str:
    def span(direction: str) -> str:
        rates = [run["disk"][direction] for run in runs if run["mode"] == FIFTH]
        return f"{_mib(min(rates))}/s to {_mib(max(rates))}/s" if rates else "not measured"

    return f"Disk, just before each run at a fifth: write {span('write')}, read {span('read')}."


def markdown(results: dict[str, Any]) -> str:
    runs = results["runs"]
    groups = [(name, mode) for name in _names(runs) for mode in MODES if _select(runs, name, mode)]
    outside = _table(
        ["workload", "mode", "runs", "budget", "peak", "first step", "steady step", "speed (95%)"],
        [[*group, *_outside_row(runs, *group)] for group in groups],
    )
    inside = _table(
        ["workload", "mode", "tensors", "all steps", "stalled", "mover CPU", "read", "written"],
        [[*group, *_inside_row(_select(runs, *group))] for group in groups if group[1] != STOCK],
    )
    verdicts = _table(
        ["what", "target", "measured", "verdict"],
        [[check.subject, check.target, check.measured, check.verdict()] for check in checks(runs)],
    )
    machine = ", ".join(f"{name} {value}" for name, value in results["machine"].items())
    sections = [
        f"{machine}. {'Reduced sizes. ' if results['reduced'] else ''}{_disk_line(runs)}",
        f"Measured from outside. Steady steps count from step {TARGETS['first_steady_step']}.",
        outside,
        "The runtime's own account, as the mean of a whole run:",
        inside,
        verdicts,
    ]
    return "\n\n".join(sections)


def conclude(results: dict[str, Any]) -> int:
    """Prints the tables, and returns the exit status: 1 if a target was missed."""
    print(markdown(results))
    return 0 if all(check.met for check in checks(results["runs"])) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a file that run.py wrote, whole or cut short")
    sys.exit(conclude(json.loads(parser.parse_args().results.read_text())))
