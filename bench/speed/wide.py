"""Runs one round of one workload: every contender in turn, and then the simulator."""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from disk import disk_speed
from report import NO_LIMIT, STOCK, TARGETS, Run
from run import WORKLOADS
from wide_set import CPP, SHIM, TINY

from speed.contenders import PEER, PEER_SHARES, SHARES, Contender, lineup
from speed.launch import Launcher, budget_for, cpp_program
from speed.peers import ACCELERATE, PEERS
from speed.results import WIDE, Case, contender_of
from tierline.demo.jobs import TIERLINE, JobError, as_size, run_stock

_PEER_JOB = Path(__file__).with_name("peer_job.py")
_SHIM_JOBS = WORKLOADS.with_name("programs") / "jobs.py"
_CORRECTIONS, _SHARE_TOLERANCE = 3, 0.005
COUNTERS = (
    "stall_seconds",
    "mover_cpu_seconds",
    "policy_seconds",
    "read_bytes",
    "written_bytes",
    "zeroed_bytes",
    "faults",
)


def steady_phases(marks: list[tuple[str, Any]], steps: int) -> dict[str, dict[str, float]]:
    """What each phase added to the runtime's counters, as the mean of the steady steps."""
    skipped = TARGETS["first_steady_step"] - 1
    phases: dict[str, dict[str, float]] = {}
    for (_, before), (phase, after) in pairwise(marks[skipped * len(marks) // steps - 1 :]):
        sums = phases.setdefault(phase, dict.fromkeys(COUNTERS, 0.0))
        for key in COUNTERS:
            sums[key] += (after[key] - before[key]) / (steps - skipped)
    return phases


def _tierline(*words: object) -> Any:
    return json.loads(run_stock([TIERLINE, *map(str, words), "--json"]).stdout)


def _whole_run(trace: Path, run: Run, rate: str) -> dict[str, Any]:
    """`policy eval` takes a share of the tensors, which is corrected until it gives the budget."""
    share, tensors = SHARES[run["mode"]], run["stats"]["peak_tensor_bytes"]
    for _ in range(_CORRECTIONS):
        [scores] = _tierline("policy", "eval", trace, rate, f"--share={share:.2%}")["traces"]
        error = (run["budget_bytes"] - scores["ram_bytes"]) / tensors
        if abs(error) < _SHARE_TOLERANCE:
            break
        share = min(1, max(_SHARE_TOLERANCE, share + error))
    return {"whole": scores["policies"], "whole_ram_bytes": scores["ram_bytes"]}


def _simulate(trace: Path, run: Run) -> dict[str, Any]:
    """What the best schedules would do in the run's budget and on its link."""
    rate = f"--spill-rate={run['link'] or as_size(int(run['disk']['read']))}"
    try:
        step = _tierline("simulate", trace, rate, f"--ram={as_size(run['budget_bytes'])}")
        return dict(step) | _whole_run(trace, run, rate)
    except JobError as error:
        return {"failure": str(error)}


class Round:
    """`case` holds the earlier runs. None of this round's is repeated."""

    def __init__(
        self, case: Case, number: int, args: argparse.Namespace, launcher: Launcher, traces: Path
    ) -> None:
        self._case, self._number, self._launcher = case, number, launcher
        self._steps = args.steps or case.entry.steps
        self._trace = traces / f"{case.name}.{case.size}.{number + 1}.trace"
        self._lineup = lineup(case.entry, args.budgets, args.links, args.peers)

    def runs(self) -> Iterator[Run]:
        """The simulator's figures are added to runs that were yielded before."""
        done = {contender_of(run) for run in self._case.runs if run["round"] == self._number}
        # Every other round goes backwards, so that a drift in the machine favours nobody.
        for contender in reversed(self._lineup) if self._number % 2 else self._lineup:
            if contender not in done and (run := self._run(contender)):
                place = {"name": self._case.name, "size": self._case.size, "round": self._number}
                run = {"part": WIDE, **place, **vars(contender), "budget_bytes": None, **run}
                self._case.runs.append(run)
                yield run
        for run in self._case.finished():
            wanted = run["round"] == self._number and run["mode"] in SHARES
            if wanted and "simulated" not in run and self._trace.exists():
                run["simulated"] = _simulate(self._trace, run)

    def _run(self, contender: Contender) -> Run | None:
        """None if what its budget follows from has failed."""
        if contender.mode == STOCK:
            return self._untiered(contender, self._command(), {}, self._case.entry.compiles)
        if contender.mode == PEER:
            return self._peer(contender)
        if contender.mode == NO_LIMIT:
            # The simulator plays operators, and the shim sees none.
            simulated = self._case.entry.spills and self._case.entry.interface != SHIM
            return self._tiered(None, trace=self._trace if simulated else None)
        source = Contender(PEER, peer=contender.peer) if contender.peer else Contender(NO_LIMIT)
        if not (earlier := self._case.finished(source)):
            return None
        if contender.peer:
            budget = int(PEER_SHARES[contender.mode] * earlier[0]["peak_bytes"])
        else:
            budget = budget_for(SHARES[contender.mode], earlier[0])
        disk = disk_speed(self._launcher.folder, (32 if self._case.size == TINY else 1024) << 20)
        options = {"spill-rate": contender.link, "keeps_code": not contender.peer}
        return self._tiered(budget, **options) | {"disk": disk}

    def _command(self, tiered: bool = False, account: bool = False) -> list[str]:
        entry, steps = self._case.entry, str(self._steps)
        shape = [str(value) for value in entry.shape(self._case.size).values()]
        if entry.interface == SHIM:
            return [sys.executable, str(_SHIM_JOBS), entry.model, *shape, steps]
        if entry.interface == CPP:
            mode = "account" if account else "enable" if tiered else "stock"
            return [cpp_program(), *shape, steps, mode]
        return self._python(WORKLOADS, *(["--account"] if account else []))

    def _python(self, script: Path, *options: str) -> list[str]:
        case = [self._case.name, f"--size={self._case.size}", f"--steps={self._steps}"]
        return [sys.executable, str(script), *case, *options]

    def _finish(self, run: Run) -> Run:
        if marks := run.pop("marks", None):
            run["phases"] = steady_phases(marks, self._steps)
        if "digest" in run:
            run |= {"losses": [], "weights": run.pop("digest")}
        return run

    def _tiered(self, budget: int | None, **options: Any) -> Run:
        command = self._command(tiered=True, account=budget is not None)
        linked = self._case.entry.interface == CPP
        return self._finish(self._launcher.tiered(command, budget, linked=linked, **options))

    def _untiered(
        self, contender: Contender, command: list[str], environment: dict[str, str], compiles: bool
    ) -> Run:
        if compiles and not self._case.finished(contender):
            # Fills the compiler's cache on disk.
            warming = self._launcher.plain([*command, "--steps=1"], environment)
            if "failure" in warming:
                return warming
        return self._finish(self._launcher.plain(command, environment))

    def _peer(self, contender: Contender) -> Run:
        peer = PEERS[str(contender.peer)]
        if obstacle := peer.obstacle():
            return {"started": time.time(), "job_seconds": 0, "failure": obstacle}
        if not peer.options:
            return self._untiered(contender, self._command(), peer.environment, compiles=False)
        with tempfile.TemporaryDirectory(dir=self._launcher.folder) as folder:
            command = self._python(_PEER_JOB, f"--folder={folder}")
            if contender.peer == ACCELERATE:
                saving = self._launcher.plain([*command, "--offload=save"])
                if "failure" in saving:
                    return saving
            compiles = peer.compiles or self._case.entry.compiles
            return self._untiered(contender, [*command, *peer.options], peer.environment, compiles)
