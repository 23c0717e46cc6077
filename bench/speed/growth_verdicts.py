"""Judges the runs of growth.py. Each function gets the whole rounds of its part."""

from collections.abc import Callable, Sequence
from statistics import fmean, median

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
    named,
    steady_seconds,
)

from speed.contenders import HALF
from speed.growth import BASE, EMPTY, TENFOLD

_TARGETS = TARGETS["speed"]
_GAUGES = {
    "resident": "resident memory",
    "other": "memory that is not tensors",
    "mappings": "mappings",
    "spilled": "spill files",
}


def _typical(runs: Sequence[Run], mode: str, figure: Callable[[Run], float]) -> float:
    return median(figure(run) for run in runs if run["mode"] == mode)


def start(runs: Sequence[Run]) -> Findings:
    stock, ours = (_typical(runs, m, lambda run: run["job_seconds"]) for m in (STOCK, NO_LIMIT))
    most, added = _TARGETS["added_start_seconds"], ours - stock
    return Findings(
        f"A job that imports torch and makes one tensor, from start to exit: {stock:.2f} s, and "
        f"{ours:.2f} s under Tierline, as medians of {len(runs) // 2} each.",
        [],
        [],
        [Check("added by Tierline", f"under {most} s", f"{added:.2f} s", added < most)],
    )


def _unit_costs(runs: Sequence[Run], name: str) -> dict[str, float]:
    own = named(runs, name)
    stock, ours = (_typical(own, mode, steady_seconds) for mode in (STOCK, NO_LIMIT))
    operators = own[0]["operators"] * len(own[0]["step_seconds"])
    policy = _typical(own, HALF, lambda run: run["stats"]["policy_seconds"])
    empty, other = (
        _typical(named(runs, each), NO_LIMIT, lambda run: run["stats"]["peak_other_bytes"])
        for each in (EMPTY, name)
    )
    return {
        "time over stock's, with no limit": ours / stock,
        "policy's µs per operator, at a half": 1e6 * policy / operators,
        "KiB of bookkeeping per tensor": (other - empty) / own[0]["tensors"] / 1024,
    }


def tenfold(runs: Sequence[Run]) -> Findings:
    costs = {name: _unit_costs(runs, name) for name in (BASE, *TENFOLD)}
    most, base = _TARGETS["tenfold_cost"], named(runs, BASE)[0]
    checks = [
        Check(
            f"ten times the {name}: {what}",
            f"{most}x the base's {costs[BASE][what]:.2f}, or less",
            f"{cost:.2f}",
            cost <= most * costs[BASE][what],
        )
        for name in TENFOLD
        for what, cost in costs[name].items()
    ]
    return Findings(
        f"The base has {base['tensors']:,} tensors, and {len(base['step_seconds'])} steps of "
        f"{base['operators']:,} operators.",
        ["", *costs[BASE]],
        [[name, *(f"{cost:.2f}" for cost in each.values())] for name, each in costs.items()],
        [*checks, *budget_check(HALF, [run for run in runs if run["mode"] == HALF])],
    )


def long(runs: Sequence[Run]) -> Findings:
    limited = [run for run in runs if run["mode"] == HALF]
    name, rows, checks = limited[0]["name"], [], []
    for gauge, most in _TARGETS["creep"].items():
        # The first quarter is left for tables and files to reach their size.
        spans = []
        for run in limited:
            values = [sample[gauge] for sample in run["samples"]]
            quarter = len(values) // 4
            spans.append((fmean(values[quarter : 2 * quarter]), fmean(values[-quarter:])))
        early, late = max(spans, key=lambda span: span[1] / max(span[0], 1))
        show = "{:,.0f}".format if gauge == "mappings" else mib
        rows.append([_GAUGES[gauge], show(early), show(late)])
        measured = f"{late / early:.3f}x" if early else "none were seen"
        met = early > 0 and late <= most * early
        checks.append(Check(f"growth of {_GAUGES[gauge]}", f"{most}x or less", measured, met))
    return Findings(
        f"{name} at a half, on batches of varying size. Means of samples, in the worst round.",
        ["", "second quarter", "last quarter"],
        rows,
        [*checks, *identity_check(name, named(runs, name)), *budget_check(name, limited)],
    )


JUDGES = {judge.__name__: judge for judge in (start, tenfold, long)}
