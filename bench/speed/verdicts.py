"""Judges the wide set against targets.json. Every ratio is of two runs in the same round."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean, geometric_mean

from ratios import Ratio
from report import (
    NO_LIMIT,
    STOCK,
    TARGETS,
    Check,
    Findings,
    Run,
    budget_check,
    disk_tiers,
    identity_check,
    mib,
    steady_seconds,
)

from speed.contenders import FIFTH, HALF_PEAK, PEER, SAME_PEAK, SHARES, Contender
from speed.results import ByRound, Case, contender_of, over, ratio

_TARGETS = TARGETS["speed"]
_STOCK, _NO_LIMIT = Contender(STOCK), Contender(NO_LIMIT)

# By the name of a case, or of whatever else was measured.
Figures = dict[str, ByRound]


def _cell(samples: ByRound) -> str:
    return str(ratio(samples)) if samples else ""


def _check(subject: str, measured: Ratio, target: float, at_most: bool = False) -> Check:
    met = measured.mean <= target if at_most else measured.mean >= target
    wanted = f"{target:g}x or {'less' if at_most else 'more'}"
    return Check(subject, wanted, str(measured), met, measured.could_be(target))


def _mean_check(
    subject: str, figures: Figures, target: float, at_most: bool = False
) -> Iterator[Check]:
    """Over the rounds that every job has finished. A job that has finished none misses it."""
    subject = f"{subject}, geometric mean of {len(figures)}"
    if lacking := [name for name, samples in figures.items() if not samples]:
        yield Check(subject, f"{target:g}x", f"no figure for {'; '.join(lacking)}", False)
    elif figures:
        whole = set.intersection(*map(set, figures.values()))
        means = [geometric_mean(each[n] for each in figures.values()) for n in whole]
        overall = [geometric_mean(ratio(each).mean for each in figures.values())]
        yield _check(subject, Ratio.of(means or overall), target, at_most)


def _worst_check(subject: str, figures: Figures, most: float) -> Iterator[Check]:
    if ratios := {name: ratio(samples) for name, samples in figures.items() if samples}:
        name = max(ratios, key=lambda each: ratios[each].mean)
        yield _check(f"{subject}, at worst ({name})", ratios[name], most, at_most=True)


def _limited(case: Case) -> list[Contender]:
    return [each for each in case.contenders() if each.mode in SHARES]


def _training(cases: Sequence[Case], contender: Contender) -> list[Case]:
    return [case for case in cases if case.entry.trains and contender in case.contenders()]


def _simulated(case: Case, contender: Contender, figure: Callable[[Run], float]) -> ByRound:
    runs = [run for run in case.finished(contender) if "whole" in run.get("simulated", ())]
    return {run["round"]: value for run in runs if (value := figure(run))}


def over_the_bound(case: Case, contender: Contender) -> ByRound:
    """Empty if the simulator found no step, or if its step need not be the job's."""

    def bound(run: Run) -> float:
        comparable = case.entry.trains and run["simulated"]["steps"]
        return run["simulated"]["bound_seconds"] if comparable else 0

    return over(case.figure(contender), _simulated(case, contender, bound))


def moved_bytes(counts: dict[str, float]) -> float:
    return counts["read_bytes"] + counts["written_bytes"]


def over_the_oracle(case: Case, contender: Contender) -> ByRound:
    """Bytes read and written in a whole run."""
    least = _simulated(case, contender, lambda r: moved_bytes(r["simulated"]["whole"]["oracle"]))
    moved = case.figure(contender, lambda run: moved_bytes(run["stats"]))
    return over({number: count for number, count in moved.items() if count}, least)


def _first_step(case: Case, contender: Contender) -> ByRound:
    return case.figure(contender, lambda run: run["step_seconds"][0] / steady_seconds(run))


def _speed_checks(cases: Sequence[Case]) -> Iterator[Check]:
    fifth = Contender(FIFTH)
    speeds = {str(case): case.speed(fifth, case.ideal()) for case in _training(cases, fifth)}
    yield from _mean_check(f"{fifth}: speed over ideal", speeds, _TARGETS["of_ideal_at_a_fifth"])
    for mode, most in _TARGETS["time_over_the_bound"].items():
        slow = Contender(mode, _TARGETS["limited_link"])
        times = {str(case): over_the_bound(case, slow) for case in _training(cases, slow)}
        subject = f"{slow}: time over the bound"
        yield from _mean_check(subject, times, most, at_most=True)
        if worst := _TARGETS["worst_time_over_the_bound"].get(mode):
            yield from _worst_check(subject, times, worst)

    both = [case for case in cases if {_STOCK, _NO_LIMIT} <= set(case.contenders())]
    times = {str(case): case.speed(_STOCK, _NO_LIMIT) for case in both}
    yield from _worst_check(
        "no limit: time over stock", times, _TARGETS["worst_time_with_no_limit"]
    )
    speeds = {str(case): case.speed(_NO_LIMIT, _STOCK) for case in both}
    yield from _mean_check(
        "no limit: speed over stock", speeds, _TARGETS["mean_speed_with_no_limit"]
    )

    moved = {f"{c}, {each}": over_the_oracle(c, each) for c in cases for each in _limited(c)}
    yield from _worst_check("bytes over the oracle's", moved, _TARGETS["bytes_over_the_oracle"])
    firsts = {
        f"{case}, {each}": _first_step(case, each)
        for case in cases
        for each in (_NO_LIMIT, *_limited(case))
        if not case.entry.compiles  # That first step is the compiler's.
    }
    most = _TARGETS["first_step_over_a_steady_one"]
    yield from _worst_check("first step over a steady one", firsts, most)


def _speed_row(case: Case, contender: Contender) -> list[str]:
    runs = case.finished(contender)
    budget = runs[0]["budget_bytes"]
    return [
        str(case),
        str(contender),
        str(len(runs)),
        mib(budget) if budget else "",
        mib(max(run["peak_bytes"] for run in runs)),
        f"{fmean(map(steady_seconds, runs)):.3g} s",
        _cell(case.speed(contender, case.ideal())) if contender != case.ideal() else "ideal",
        _cell(over_the_bound(case, contender)),
        f"{ratio(_first_step(case, contender)).mean:.2f}x",
    ]


def _disk_speeds(runs: Iterable[Run]) -> str:
    if not (disks := [run["disk"] for run in runs if "disk" in run]):
        return ""
    write, read = (sorted(disk[way] for disk in disks) for way in ("write", "read"))
    return (
        f" Just before each run with a limit, the disk wrote {mib(write[0])}/s to "
        f"{mib(write[-1])}/s, and read {mib(read[0])}/s to {mib(read[-1])}/s."
    )


def speed(cases: Sequence[Case]) -> Findings:
    header = ["workload", "run", "rounds", "budget", "peak", "steady step", "speed over ideal"]
    return Findings(
        f"Steady steps count from step {TARGETS['first_steady_step']}. Brackets hold 95% intervals."
        + _disk_speeds(run for case in cases for run in case.runs),
        [*header, "time over the bound", "first step"],
        [
            _speed_row(case, each)
            for case in cases
            for each in case.contenders()
            if not each.peer and case.finished(each)
        ],
        list(_speed_checks(cases)),
    )


def _against_peer(case: Case, peer: Contender) -> tuple[list[str], Check]:
    targets = {
        SAME_PEAK: _TARGETS["over_a_peer_in_its_memory"],
        HALF_PEAK: _TARGETS["over_a_peer_in_half_its_memory"],
    }
    cells, checks = [], []
    for mode, target in targets.items():
        ours = Contender(mode, peer=peer.peer)
        if speeds := case.speed(ours, peer):
            checks.append(_check(mode, ratio(speeds), target))
        cells.append(_cell(speeds) or ("failed" if ours in case.contenders() else "not run"))
    runs, stock = case.finished(peer), case.finished(_STOCK)
    row = [str(case), str(peer), mib(runs[0]["peak_bytes"]), _cell(case.speed(peer, _STOCK))]
    same = "" if not stock else "yes" if runs[0].get("losses") == stock[0]["losses"] else "no"
    met = any(check.met for check in checks)
    sure = any(check.met and not check.within_noise for check in checks)
    return [*row, same, *cells], Check(
        f"{case}: over {peer}",
        ", or ".join(f"{target:g}x in {mode}" for mode, target in targets.items()),
        "; ".join(cells),
        met,
        not sure and any(check.within_noise for check in checks),
    )


def peers(cases: Sequence[Case]) -> Findings:
    pairs = [
        _against_peer(case, each)
        for case in cases
        for each in case.contenders()
        if each.mode == PEER and case.finished(each)
    ]
    return Findings(
        "Each peer, and Tierline's speed over the peer's in the peak of the peer's first run.",
        ["workload", "peer", "peak", "speed over stock", "same losses", SAME_PEAK, HALF_PEAK],
        [row for row, _ in pairs],
        [check for _, check in pairs],
    )


def _page_cache_check(subject: str, runs: Sequence[Run]) -> Iterator[Check]:
    def spilled(run: Run) -> int:
        return sum(tier["peak_bytes"] for tier in disk_tiers(run["stats"]))

    if spilling := [run for run in runs if run["mode"] in SHARES and spilled(run)]:
        worst = max(spilling, key=lambda run: run["page_cache_growth_bytes"] / spilled(run))
        growth = worst["page_cache_growth_bytes"]
        share = TARGETS["page_cache_growth_per_spilled_byte"]
        target = f"under {share:.0%} of the {mib(spilled(worst))} spilled"
        met = growth < share * spilled(worst)
        yield Check(f"{subject}: page cache growth", target, mib(growth), met)


def promises(cases: Sequence[Case]) -> Findings:
    checks: list[Check] = []
    for case in cases:
        runs = [run for run in case.finished() if contender_of(run).mode != PEER]
        checks += identity_check(str(case), runs)
        checks += budget_check(str(case), runs)
        checks += _page_cache_check(str(case), runs)
    return Findings("Over stock's runs and all of Tierline's.", [], [], checks)
