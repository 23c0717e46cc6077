"""The results file, and the runs in it by workload, contender and round.

A run has a `part`, a `name` and a `round`, and a `failure` in place of its figures if it failed.
"""

import json
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ratios import Ratio
from report import NO_LIMIT, STOCK, Run, steady_seconds
from wide_set import SIZES, WIDE_SET, Entry

from speed.contenders import Contender

WIDE = "wide"
Results = dict[str, Any]
# A figure for each round that has one.
ByRound = dict[int, float]


class ResultsError(ValueError):
    """A file cannot be read, or its runs cannot be compared with the others."""


def load(path: Path) -> Results:
    try:
        results = json.loads(path.read_text())
        return {key: results[key] for key in ("machine", "steps", "runs")}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ResultsError(f"{path} does not hold results of this benchmark: {error}") from error


def require_alike(results: Results, other: Results) -> None:
    for key in ("machine", "steps"):
        if results[key] != other[key]:
            raise ResultsError(f"the runs differ in {key}: {results[key]} and {other[key]}")


def _series(run: Run) -> tuple[str, ...]:
    return (WIDE, run["name"], run["size"]) if run["part"] == WIDE else (run["part"],)


def merge(results: Results, other: Results) -> None:
    """Adds the rounds of `other` as further ones, so that no pair spans two files."""
    require_alike(results, other)
    following: dict[tuple[str, ...], int] = {}
    for run in results["runs"]:
        following[_series(run)] = max(following.get(_series(run), 0), run["round"] + 1)
    known = {run["started"] for run in results["runs"]}
    results["runs"] += [
        run | {"round": run["round"] + following.get(_series(run), 0)}
        for run in other["runs"]
        if run["started"] not in known
    ]


def without_failures(runs: Sequence[Run], names: Sequence[str]) -> list[Run]:
    """Of these workloads and parts. Outside the wide set, a round stands or falls whole."""
    failed = {(run["part"], run["round"]) for run in runs if "failure" in run}

    def goes(run: Run) -> bool:
        if run["part"] == WIDE:
            return run["name"] in names and "failure" in run
        return run["part"] in names and (run["part"], run["round"]) in failed

    return [run for run in runs if not goes(run)]


def contender_of(run: Run) -> Contender:
    return Contender(run["mode"], run["link"], run["peer"])


def over(above: ByRound, below: ByRound) -> ByRound:
    return {number: above[number] / below[number] for number in above if number in below}


def ratio(samples: ByRound) -> Ratio:
    return Ratio.of(list(samples.values()))


@dataclass(frozen=True)
class Case:
    """A workload at one size."""

    name: str
    size: str
    runs: list[Run]

    def __str__(self) -> str:
        return f"{self.name}, {self.size}"

    @property
    def entry(self) -> Entry:
        return WIDE_SET[self.name]

    def contenders(self) -> list[Contender]:
        return list(dict.fromkeys(map(contender_of, self.runs)))

    def finished(self, contender: Contender | None = None) -> list[Run]:
        runs = [run for run in self.runs if "failure" not in run]
        return [run for run in runs if contender in (None, contender_of(run))]

    def figure(self, contender: Contender, of: Callable[[Run], float] = steady_seconds) -> ByRound:
        return {run["round"]: of(run) for run in self.finished(contender)}

    def speed(self, contender: Contender, against: Contender) -> ByRound:
        return over(self.figure(against), self.figure(contender))

    def ideal(self) -> Contender:
        """Chosen once for all rounds, since the faster of each pair would be faster than either."""
        stock, unlimited = Contender(STOCK), Contender(NO_LIMIT)
        speeds = self.speed(unlimited, stock).values()
        return unlimited if speeds and statistics.geometric_mean(speeds) > 1 else stock


def cases(runs: Sequence[Run]) -> list[Case]:
    wide = [run for run in runs if run["part"] == WIDE]
    every = [
        Case(name, size, [run for run in wide if (run["name"], run["size"]) == (name, size)])
        for size in SIZES
        for name in WIDE_SET
    ]
    return [case for case in every if case.runs]
