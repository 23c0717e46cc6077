"""The step time that no schedule can beat, from the test device's log of one step.

The step is cut into stretches. A linear program chooses how much of each allocation crosses the
link in each, so that the budget holds at every cut. It knows the future, moves any fraction of an
allocation, loses no memory to fragmentation, and orders nothing inside a stretch.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import coo_array

STRETCHES = 96
_MIB = 2**20


class Life(NamedTuple):
    """An allocation, by the numbers of stretches."""

    born: int | None  # None for one that outlives the step, as weights do.
    freed: int
    used: frozenset[int]
    written: frozenset[int]


def _cuts(log: list[Any], link_speed: float, stretches: int) -> set[int]:
    """Of each equal share of the operators' time and bytes, the one at which most is live."""
    live, points = 0, []
    for at, entry in enumerate(log):
        size = sum(size for _, size, _ in entry.operands)
        live += {"allocate": size, "free": -size}.get(entry.kind, 0)
        if entry.kind == "operator":
            points.append((live, at, entry.seconds + size / link_speed / stretches))
    totals = np.cumsum([weight for *_, weight in points])
    best: dict[int, tuple[int, int]] = {}
    for (live, at, _), share in zip(points, totals * stretches // totals[-1], strict=True):
        best[share] = max(best.get(share, (live, at)), (live, at))
    return {at for _, at in best.values()}


@dataclass
class Step:
    seconds: list[float]  # Of each stretch's operators.
    lives: Counter[Life]  # Bytes.

    @classmethod
    def from_log(cls, log: list[Any], link_speed: float, stretches: int = STRETCHES) -> "Step":
        cuts = _cuts(log, link_speed, stretches)
        seconds = [0.0]
        sizes, born, freed = {}, {}, {}
        used: defaultdict[int, set[int]] = defaultdict(set)
        written: defaultdict[int, set[int]] = defaultdict(set)
        for at, entry in enumerate(log):
            now = len(seconds) - 1
            # The job's own copies hold up its stream, as operators do.
            seconds[now] += entry.seconds
            for serial, size, writes in entry.operands:
                sizes[serial] = size
                if entry.kind == "free":
                    freed[serial] = now
                    continue
                if entry.kind == "allocate":
                    born[serial] = now
                used[serial].add(now)
                if writes or entry.kind == "allocate":
                    written[serial].add(now)
            if at in cuts:
                seconds.append(0.0)
        lives: Counter[Life] = Counter()
        for serial, size in sizes.items():
            # What the step before left behind could be anywhere.
            if serial in born or serial not in freed:
                end = freed.get(serial, len(seconds) - 1)
                uses = frozenset(used[serial]), frozenset(written[serial])
                lives[Life(born.get(serial), end, *uses)] += size
        return cls(seconds, lives)


@dataclass
class _Program:
    ranges: list[tuple[float, float | None]] = field(default_factory=list)
    terms: list[tuple[int, int, float]] = field(default_factory=list)
    limits: list[float] = field(default_factory=list)

    def variable(self, least: float = 0, most: float | None = None) -> int:
        self.ranges.append((least, most))
        return len(self.ranges) - 1

    def at_most(self, left: list[int], right: list[int], spare: float = 0) -> None:
        """The sum of `left` is at most that of `right` and `spare`."""
        row = len(self.limits)
        self.terms += [(row, each, 1) for each in left] + [(row, each, -1) for each in right]
        self.limits.append(spare)

    def least_sum(self, variables: list[int]) -> float:
        rows, columns, values = zip(*self.terms, strict=True)
        matrix = coo_array((values, (rows, columns)), (len(self.limits), len(self.ranges)))
        costs = np.zeros(len(self.ranges))
        costs[variables] = 1
        answer = linprog(costs, matrix, self.limits, bounds=self.ranges, method="highs-ipm")
        if not answer.success:
            raise ValueError(f"there is no bound: {answer.message}")
        return float(answer.fun)


def bound_seconds(step: Step, budget: int, link_speed: float) -> float:
    """`link_speed` is in bytes per second, each way. Time is solved for as MiB on the link."""
    program, count = _Program(), len(step.seconds)
    times = [program.variable(seconds * link_speed / _MIB) for seconds in step.seconds]
    arriving, leaving, away = ([[] for _ in times] for _ in range(3))
    live = [0.0] * count
    for life, size in step.lives.items():
        # At the end of each stretch that it outlasts.
        cuts = range(count) if life.born is None else range(life.born, life.freed)
        absent = {cut: program.variable(most=size / _MIB) for cut in cuts}
        copied = {cut: program.variable(most=size / _MIB) for cut in cuts}
        for cut in cuts:
            live[cut] += size / _MIB
            away[cut].append(absent[cut])
            program.at_most([absent[cut]], [copied[cut]])
            leaving[cut].append(program.variable())
            kept = [] if cut in life.written else [copied[(cut - 1) % count]]
            program.at_most([copied[cut]], [leaving[cut][-1], *kept])
            following = (cut + 1) % count
            if following in life.used:
                arriving[following].append(absent[cut])
            elif following in absent:
                arriving[following].append(program.variable())
                program.at_most([absent[cut]], [arriving[following][-1], absent[following]])
    for at, time in enumerate(times):
        program.at_most(arriving[at], [time])
        program.at_most(leaving[at], [time])
        program.at_most([], away[at], budget / _MIB - live[at])
    return program.least_sum(times) * _MIB / link_speed
