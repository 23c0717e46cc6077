"""Turns the runs of each part into a table, and checks them against targets.json."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from statistics import fmean, median
from typing import Any

from ratios import Ratio
from report import (
    NO_LIMIT,
    STOCK,
    TARGETS,
    Check,
    Findings,
    Run,
    budget_check,
    identity_check,
    mib,
    steady_seconds,
)

WRONG = "wrong model"

_TARGETS = TARGETS["policy"]
_POLICIES = ("lru", "plan", "learned", "auto", "oracle")
# A run that never stalled still needs a logarithm.
_LEAST_STALL = 1e-3


def family(name: str) -> str:
    return name.partition("-")[0]


def _grouped(runs: Sequence[Run], key: Callable[[Run], Hashable]) -> dict[Any, list[Run]]:
    return {value: [run for run in runs if key(run) == value] for value in map(key, runs)}


def _at_most(subject: str, target: float, ratio: Ratio) -> Check:
    wanted = f"{target:.2f}x or less"
    return Check(subject, wanted, str(ratio), ratio.mean <= target, ratio.could_be(target))


def _stalled(traces: Sequence[Run], policy: str) -> float:
    return math.fsum(trace["policies"][policy]["stall_seconds"] for trace in traces)


def _gap_closed(traces: Sequence[Run]) -> float:
    """Not a number if the future-knowing policy is no better than recency."""
    lru, learned, oracle = (_stalled(traces, policy) for policy in ("lru", "learned", "oracle"))
    return (lru - learned) / (lru - oracle) if lru > oracle else math.nan


def _time_over(trace: Run, policy: str, *rivals: str) -> float:
    seconds = {name: float(each["seconds"]) for name, each in trace["policies"].items()}
    return seconds[policy] / min(seconds[rival] for rival in rivals)


def _over_the_best(trace: Run) -> float:
    return _time_over(trace, "auto", "lru", "plan", "learned")


def _on_every_trace(
    subject: str, most: float, traces: Sequence[Run], figure: Callable[[Run], float]
) -> Check:
    worst = max(traces, key=figure)
    found = f"{figure(worst):.3f}x on {worst['name']}"
    return Check(subject, f"{most}x or less on every trace", found, figure(worst) <= most)


def _family_row(name: str, traces: Sequence[Run]) -> list[str]:
    closed = _gap_closed(traces)
    return [
        name,
        *(f"{_stalled(traces, policy):.2f} s" for policy in _POLICIES),
        "no gap" if math.isnan(closed) else f"{closed:.0%}",
        f"{max(map(_over_the_best, traces)):.3f}x",
    ]


def families(traces: Sequence[Run]) -> Findings:
    groups = _grouped(traces, lambda trace: family(trace["name"])) | {"all": list(traces)}
    closed, least = _gap_closed(traces), _TARGETS["gap_closed"]
    return Findings(
        "Simulated stalls over whole traces at a fifth. The model has not seen the family.",
        ["family", *_POLICIES, "gap closed by learned", "auto's time over the best, at worst"],
        [_family_row(*group) for group in groups.items()],
        [
            Check("gap closed", f"{least:.0%} or more", f"{closed:.1%}", closed >= least),
            _on_every_trace(
                "auto's time over the best", _TARGETS["auto_over_the_best"], traces, _over_the_best
            ),
            _on_every_trace(
                "time with a wrong model over lru's",
                _TARGETS["wrong_model_over_lru"],
                traces,
                lambda trace: _time_over(trace, WRONG, "lru"),
            ),
        ],
    )


def _mode_row(own: Sequence[Run]) -> list[str]:
    first = own[0]
    row = [
        first["workload"],
        first["mode"],
        mib(max(run["peak_bytes"] for run in own)),
        f"{fmean(sum(run['step_seconds']) for run in own):.1f} s",
        f"{fmean(map(steady_seconds, own)):.2f} s",
    ]
    if first["mode"] == STOCK:
        return [*row, "", "", ""]
    figures = ("stall_seconds", "read_bytes", "written_bytes")
    stalled, *moved = (fmean(run["stats"][figure] for run in own) for figure in figures)
    return [*row, f"{stalled:.2f} s", *map(mib, moved)]


def _decision_check(name: str, runs: Sequence[Run]) -> Check:
    """All the policy's time, for each write, eviction or read that came of it."""
    cost = fmean(1e6 * run["stats"]["policy_seconds"] / run["stats"]["decisions"] for run in runs)
    most = _TARGETS["decision_microseconds"]
    return Check(f"{name}: a decision", f"under {most} µs", f"{cost:.1f} µs", cost < most)


def _dynamic_checks(name: str, runs: Sequence[Run]) -> Iterator[Check]:
    rounds = [
        {run["mode"]: run for run in own} for own in _grouped(runs, lambda r: r["round"]).values()
    ]

    def over_lru(mode: str, figure: Callable[[Run], float]) -> Ratio:
        return Ratio.of([figure(each[mode]) / figure(each["lru"]) for each in rounds])

    yield from identity_check(name, runs)
    yield from budget_check(name, runs)

    stalls = over_lru("auto", lambda run: max(run["stats"]["stall_seconds"], _LEAST_STALL))
    yield _at_most(f"{name}: auto's stalls over lru's", _TARGETS["stall_over_lru"], stalls)

    speeds, times = [], []
    for each in rounds:
        auto = steady_seconds(each["auto"])
        speeds.append(min(steady_seconds(each[STOCK]), steady_seconds(each[NO_LIMIT])) / auto)
        # Each as a slowdown, since the simulator's steps start elsewhere than the job's own.
        simulated = each[NO_LIMIT]["simulated"]
        oracle = simulated["oracle_seconds"] / simulated["ideal_seconds"]
        times.append(auto / steady_seconds(each[NO_LIMIT]) / oracle)
    speed, time = Ratio.of(speeds), Ratio.of(times)
    faster, nearer = _TARGETS["speed_over_ideal"], _TARGETS["time_over_the_oracle"]
    yield Check(
        f"{name}: auto's speed",
        f"{faster}x ideal, or {nearer}x the future-knowing policy's time",
        f"{speed} ideal, and {time} that policy's simulated time",
        speed.mean >= faster or time.mean <= nearer,
    )

    yield _decision_check(name, [each["auto"] for each in rounds])

    # From the first step, so that the time which the shield takes to notice counts.
    wrong = over_lru(WRONG, lambda run: sum(run["step_seconds"]))
    yield _at_most(f"{name}: time with a wrong model", _TARGETS["wrong_model_over_lru"], wrong)


def _links(runs: Sequence[Run]) -> str:
    return ", ".join(dict.fromkeys(f"{run['link']}/s" for run in runs if "link" in run))


def dynamic(runs: Sequence[Run]) -> Findings:
    modes = _grouped(runs, lambda run: (run["workload"], run["mode"]))
    jobs = _grouped(runs, lambda run: run["workload"])
    return Findings(
        f"Real runs at a fifth. Stalls and traffic are the whole job's. The link: {_links(runs)}.",
        ["job", "mode", "peak", "all steps", "steady step", "stalled", "read", "written"],
        [_mode_row(own) for own in modes.values()],
        [check for job in jobs.items() for check in _dynamic_checks(*job)],
    )


def costs(runs: Sequence[Run]) -> Findings:
    rows, checks, most = [], [], _TARGETS["planning_seconds"]
    for policy, own in _grouped(runs, lambda run: run["mode"]).items():
        stats, step = own[0]["stats"], fmean(map(steady_seconds, own))
        seconds = fmean(run["policy_seconds"] for run in own)
        counts = (f"{stats[figure]:,}" for figure in ("operators", "planned_operators"))
        rows.append([policy, *counts, f"{step:.2f} s", f"{seconds:.3f} s"])
        wanted = f"under {most} s"
        checks.append(Check(f"{policy}: a step", wanted, f"{seconds:.3f} s", seconds < most))
    return Findings(
        "The policy's time in the last of three steps of 100,000 operators.",
        ["policy", "operators", "foreseen", "step", "in the policy"],
        rows,
        checks,
    )


def _error(own: Sequence[Run], source: str = "simulated") -> float:
    ratios = [run[source]["step_seconds"] / steady_seconds(run) for run in own]
    return Ratio.of(ratios).mean - 1


def _budget_row(own: Sequence[Run]) -> list[str]:
    simulated = (
        f"{fmean(run['simulated'][f'{figure}_seconds'] for run in own):.2f} s"
        for figure in ("step", "stall", "ideal", "bound")
    )
    measured = f"{fmean(map(steady_seconds, own)):.2f} s"
    first = own[0]
    budget = f"{mib(first['budget_bytes'])} ({first['mode']})"
    return [
        first["workload"],
        budget,
        measured,
        *simulated,
        *(f"{_error(own, source):+.1%}" for source in ("simulated", "replayed")),
    ]


def simulator(runs: Sequence[Run]) -> Findings:
    limited = [run for run in runs if run["budget_bytes"]]
    cases = _grouped(limited, lambda run: (run["workload"], run["mode"])).values()
    errors = [abs(_error(own)) for own in cases]

    def check(which: str, error: float) -> Check:
        most = _TARGETS[f"{which}_error"]
        return Check(f"{which} error", f"{most:.0%} or less", f"{error:.1%}", error <= most)

    return Findings(
        f"Steady steps, simulated from a trace with no limit. The link: {_links(runs)}.",
        [
            "workload",
            "budget",
            "measured",
            "simulated",
            "of it stalled",
            "ideal",
            "bound",
            "error",
            "from its own trace",
        ],
        [_budget_row(own) for own in cases],
        [check("median", median(errors)), check("worst", max(errors))],
    )


JUDGES: dict[str, Callable[[Sequence[Run]], Findings]] = {
    "families": families,
    "dynamic": dynamic,
    "costs": costs,
    "simulator": simulator,
}
