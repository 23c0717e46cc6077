"""What the benchmarks' verdicts share: the targets, checks against them, and Markdown."""

import json
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TARGETS = json.loads(Path(__file__).with_name("targets.json").read_text())
STOCK, NO_LIMIT = "stock", "no limit"

Run = dict[str, Any]


def mib(count: float) -> str:
    return f"{count / 2**20:,.0f} MiB"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


@dataclass(frozen=True)
class Check:
    subject: str
    target: str
    measured: str
    met: bool
    within_noise: bool = False

    def verdict(self) -> str:
        return ("met" if self.met else "MISSED") + (", within noise" if self.within_noise else "")


@dataclass(frozen=True)
class Findings:
    caption: str
    header: list[str]
    rows: list[list[str]]
    checks: list[Check]

    def met(self) -> bool:
        return all(check.met for check in self.checks)

    def markdown(self) -> str:
        pieces = [self.caption]
        if self.rows:
            pieces.append(table(self.header, self.rows))
        if self.checks:
            rows = ([c.subject, c.target, c.measured, c.verdict()] for c in self.checks)
            pieces.append(table(["what", "target", "measured", "verdict"], rows))
        return "\n\n".join(pieces)

    def section(self, title: str) -> str:
        return f"## {title}\n\n{self.markdown()}\n"


def steady_seconds(run: Run) -> float:
    return statistics.fmean(run["step_seconds"][TARGETS["first_steady_step"] - 1 :])


def disk_tiers(stats: dict[str, Any]) -> list[dict[str, Any]]:
    """The tiers that are spill folders, which go by their paths."""
    return [tier for tier in stats["tiers"] if tier["name"].startswith("/")]


def named(runs: Sequence[Run], name: str) -> list[Run]:
    return [run for run in runs if run["name"] == name]


def identity_check(subject: str, runs: Sequence[Run]) -> Iterator[Check]:
    if len(runs) > 1:
        # As text, in which a NaN equals itself.
        results = {repr((run["losses"], run["weights"])) for run in runs}
        measured = f"{len(results)} distinct in {len(runs)} runs"
        yield Check(f"{subject}: losses and weights", "bit-identical", measured, len(results) == 1)


def budget_check(subject: str, runs: Sequence[Run]) -> Iterator[Check]:
    """Shows the run that came closest to its budget, or went furthest beyond it."""
    if limited := [run for run in runs if run["budget_bytes"]]:
        worst = max(limited, key=lambda run: run["peak_bytes"] - run["budget_bytes"])
        peak, budget = worst["peak_bytes"], worst["budget_bytes"]
        yield Check(f"{subject}: peak memory", f"{mib(budget)} or less", mib(peak), peak <= budget)
