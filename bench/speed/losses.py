"""Accounts for the time that a budget costs, from the runtime's own counters."""

from collections.abc import Sequence
from statistics import fmean

from report import Findings, Run, mib, steady_seconds

from speed.contenders import SHARES, Contender
from speed.results import Case, ratio
from speed.verdicts import moved_bytes, over_the_oracle

_PHASES = ("forward", "backward", "update")


def _per_step(run: Run, key: str) -> float:
    if "phases" in run:
        return sum(phase[key] for phase in run["phases"].values())
    return float(run["stats"][key] / len(run["step_seconds"]))


def _row(case: Case, contender: Contender, speeds: dict[int, float]) -> list[str]:
    runs = [run for run in case.finished(contender) if run["round"] in speeds]
    step = fmean(map(steady_seconds, runs))

    def mean(key: str) -> float:
        return fmean(_per_step(run, key) for run in runs)

    def stalled_in(phase: str) -> str:
        if phase not in runs[0].get("phases", ()):
            return ""
        return f"{fmean(run['phases'][phase]['stall_seconds'] for run in runs) / step:.1%}"

    lost, stalled = 1 - ratio(speeds).mean, mean("stall_seconds") / step
    movers, policy = mean("mover_cpu_seconds") / step, mean("policy_seconds") / step
    oracle = over_the_oracle(case, contender)
    return [
        str(case),
        str(contender),
        f"{lost:.1%}",
        f"{stalled:.1%}",
        *map(stalled_in, _PHASES),
        f"{lost - stalled:.1%}",
        f"{movers:.1%}",
        f"{policy:.1%}",
        mib(mean("zeroed_bytes")),
        f"{mean('faults'):,.0f}",
        mib(moved_bytes({key: mean(key) for key in ("read_bytes", "written_bytes")})),
        f"{ratio(oracle).mean:.2f}x" if oracle else "",
    ]


def lost_time(cases: Sequence[Case]) -> Findings:
    times = ["lost", "stalled", *(f"in {phase}" for phase in _PHASES), "lost otherwise"]
    causes = ["mover CPU", "policy", "zeroed", "faults", "moved", "over the oracle"]
    return Findings(
        "In a steady step, with times as shares of it. What is lost against ideal is either a "
        "stall, or slower computing, for which the later columns give causes. The shim's figures "
        "and the last column are over whole runs.",
        ["workload", "run", *times, *causes],
        [
            _row(case, each, speeds)
            for case in cases
            for each in case.contenders()
            if each.mode in SHARES and (speeds := case.speed(each, case.ideal()))
        ],
        [],
    )
