"""Turns the runs of each part into a table, and checks them against targets.json."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from ratios import Ratio
from report import NO_LIMIT, STOCK, TARGETS, Check, Findings, Run, mib, steady_seconds

from programs.parts import ADVISED, THIRD, TIGHT

_TARGETS = TARGETS["programs"]


def _by_program(runs: Sequence[Run]) -> Iterator[tuple[str, dict[str, list[Run]]]]:
    for name in dict.fromkeys(run["name"] for run in runs):
        modes: dict[str, list[Run]] = {}
        for run in runs:
            if run["name"] == name:
                modes.setdefault(run["mode"], []).append(run)
        yield name, modes


def _sound(name: str, stock: Sequence[Run], ours: Sequence[Run]) -> list[Check]:
    digests = {run["digest"] for run in (*stock, *ours)}
    peak, budget = max(run["peak_bytes"] for run in ours), ours[0]["budget_bytes"]
    warnings = sum(run["warned"] for run in ours)
    return [
        Check(f"{name}: output", "identical", f"{len(digests)} distinct", len(digests) == 1),
        Check(f"{name}: peak", f"{mib(budget)} or less", mib(peak), peak <= budget),
        Check(f"{name}: warnings of thrashing", "none", str(warnings), warnings == 0),
    ]


def _least_traffic(run: Run) -> int:
    """Each pass moves what does not fit into all of the budget that blocks could have."""
    fixed = run["peak_bytes"] - run["stats"]["tiers"][0]["peak_bytes"]
    return int(run["passes"] * max(run["data_bytes"] - (run["budget_bytes"] - fixed), 0))


def _link(run: Run) -> float:
    """Its limit, or else its speed while it was busy."""
    speeds = [tier["bytes_per_second"] or 0 for tier in run["stats"]["tiers"]]
    return float(run["rate"] or max(*speeds, 1))


def _traffic(run: Run) -> float:
    return fmean(map(sum, run["step_traffic"][TARGETS["first_steady_step"] - 1 :]))


def scans(runs: Sequence[Run]) -> Findings:
    rows, checks = [], []
    fast, near = _TARGETS["speed"], _TARGETS["time_over_the_bound"]
    for name, modes in _by_program(runs):
        stock, ours = modes[STOCK], modes[THIRD]
        pairs = [
            (steady_seconds(a), steady_seconds(b), b) for a, b in zip(stock, ours, strict=True)
        ]
        speed = Ratio.of([plain / own for plain, own, _ in pairs])
        time = Ratio.of(
            [own / max(plain, _least_traffic(run) / _link(run)) for plain, own, run in pairs]
        )
        rows.append(
            [
                name,
                mib(stock[0]["peak_bytes"]),
                mib(ours[0]["budget_bytes"]),
                f"{fmean(map(steady_seconds, stock)):.2f} s",
                f"{fmean(map(steady_seconds, ours)):.2f} s",
                mib(fmean(map(_traffic, ours))),
                mib(fmean(map(_least_traffic, ours))),
            ]
        )
        checks += _sound(name, stock, ours)
        checks.append(
            Check(
                f"{name}: speed",
                f"{fast}x stock, or {near}x the bound's time",
                f"{speed} stock, and {time} the bound's time",
                speed.mean >= fast or time.mean <= near,
                speed.could_be(fast) or time.could_be(near),
            )
        )
    tiered = [run for run in runs if run["mode"] == THIRD]
    link = "was limited to" if tiered[0]["rate"] else "gave"
    header = ["program", "stock's peak", "budget", "stock's step", "step", "moved", "least to move"]
    return Findings(f"The link {link} {mib(fmean(map(_link, tiered)))}/s.", header, rows, checks)


def _warning_check(name: str, stock: Run, third: Run) -> Check:
    limit = stock["job_seconds"] + _TARGETS["seconds_to_warn_beyond_stock"]
    told = third["advised_bytes"] is not None
    return Check(
        f"{name}: told of thrashing",
        f"within {limit:.1f} s",
        f"after {third['job_seconds']:.1f} s" if told else "never",
        told and third["job_seconds"] <= limit,
    )


def jumps(runs: Sequence[Run]) -> Findings:
    rows, checks = [], []
    for name, modes in _by_program(runs):
        [stock], [third] = modes[STOCK], modes[THIRD]
        if "advised_bytes" in third:
            checks.append(_warning_check(name, stock, third))
        else:
            checks += _sound(name, [stock], [third])
        for run in modes.get(ADVISED, []):
            speed = stock["job_seconds"] / run["job_seconds"]
            least = _TARGETS["speed_with_the_advised_budget"]
            checks += _sound(f"{name}, {ADVISED}", [stock], [run])
            checks.append(
                Check(f"{name}, {ADVISED}", f"{least}x stock", f"{speed:.2f}x", speed >= least)
            )
        for run in (stock, third, *modes.get(ADVISED, [])):
            budget = mib(run["budget_bytes"]) if run["budget_bytes"] else ""
            peak = mib(run["peak_bytes"]) if "peak_bytes" in run else "ended when told"
            rows.append([name, run["mode"], budget, peak, f"{run['job_seconds']:.1f} s"])
    return Findings("Whole runs.", ["program", "run", "budget", "peak", "time"], rows, checks)


def room(runs: Sequence[Run]) -> Findings:
    [(_, modes)] = _by_program(runs)
    pairs = zip(modes[STOCK], modes[NO_LIMIT], strict=True)
    time = Ratio.of([steady_seconds(own) / steady_seconds(plain) for plain, own in pairs])
    most, digests = _TARGETS["malloc_time_over_glibc"], {run["digest"] for run in runs}
    return Findings(
        "Python parses and writes JSON, with malloc for every object.",
        ["", "step"],
        [[mode, f"{fmean(map(steady_seconds, own)):.3f} s"] for mode, own in modes.items()],
        [
            Check("output", "identical", f"{len(digests)} distinct", len(digests) == 1),
            Check("time", f"{most}x glibc's", str(time), time.mean <= most, time.could_be(most)),
        ],
    )


def suites(runs: Sequence[Run]) -> Findings:
    rows, checks = [], []
    for name, modes in _by_program(runs):
        [stock], [ours] = modes[STOCK], modes[TIGHT]
        for run in (stock, ours):
            evicted = mib(run["stats"]["evicted_bytes"]) if run["stats"] else ""
            counts = [f"{run['passed']:,}", str(len(run["failed"]))]
            rows.append([name, run["mode"], *counts, mib(run["peak_bytes"]), evicted])
        new = sorted(set(ours["failed"]) - set(stock["failed"]))
        peak, budget = ours["peak_bytes"], ours["budget_bytes"]
        checks += [
            Check(f"{name}: new failures", "none", ", ".join(new) or "none", not new),
            Check(f"{name}: peak", f"{mib(budget)} or less", mib(peak), peak <= budget),
        ]
    header = ["suite", "run", "passed", "failed", "peak", "evicted"]
    return Findings("A selection of each project's own tests.", header, rows, checks)


JUDGES: dict[str, Callable[[Sequence[Run]], Findings]] = {
    "scans": scans,
    "jumps": jumps,
    "room": room,
    "suites": suites,
}
