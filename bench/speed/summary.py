"""All the findings of a results file."""

from collections.abc import Sequence

from report import Findings, Run
from run import FAILED, MISSED

from speed import losses, verdicts
from speed.contenders import HALF_PEAK, PEER, SAME_PEAK
from speed.growth_verdicts import JUDGES
from speed.results import WIDE, Results, cases, contender_of

_WIDE_JUDGES = {
    "speed": verdicts.speed,
    "peers": verdicts.peers,
    "lost time": losses.lost_time,
    "results and memory": verdicts.promises,
}


def describe(run: Run) -> str:
    if run["part"] == WIDE:
        return f"{run['name']}, {run['size']}, {contender_of(run)}"
    return f"{run['part']}, {run['name']}, {run['mode']}"


def failure_of(run: Run) -> str | None:
    return run.get("failure") or run.get("simulated", {}).get("failure")


def _is_our_fault(run: Run) -> bool:
    """A peer may not run here, and its peak may be less than the job needs without tensors."""
    refused = run["mode"] in (SAME_PEAK, HALF_PEAK) and "is too small" in run.get("failure", "")
    return bool(failure_of(run)) and run["mode"] != PEER and not refused


def _failures(runs: Sequence[Run]) -> Findings:
    rows = {
        (describe(run), failure.strip().splitlines()[-1].replace("|", "/")): None
        for run in runs
        if (failure := failure_of(run))
    }
    caption = "The last line of each. The results file has more."
    return Findings(caption, ["run", "what stopped it"], list(map(list, rows)), [])


def findings(runs: Sequence[Run]) -> dict[str, Findings]:
    found = {title: judge(cases(runs)) for title, judge in _WIDE_JUDGES.items()}
    for part, judge in JUDGES.items():
        own = [run for run in runs if run["part"] == part]
        failed = {run["round"] for run in own if "failure" in run}
        if whole := [run for run in own if run["round"] not in failed]:
            found[part] = judge(whole)
    found["failures"] = _failures(runs)
    return {title: each for title, each in found.items() if each.rows or each.checks}


def conclude(results: Results) -> int:
    """Prints the tables, and returns the exit status."""
    print(", ".join(f"{name} {value}" for name, value in results["machine"].items()), end=".\n\n")
    found = findings(results["runs"])
    for title, each in found.items():
        print(each.section(title))
    if any(map(_is_our_fault, results["runs"])):
        return FAILED
    return 0 if all(each.met() for each in found.values()) else MISSED
