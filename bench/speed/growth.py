"""The parts that need no model of the wide set: start-up, a tenfold job, and a long one.

Each function runs one round.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from report import NO_LIMIT, STOCK, TARGETS, Run

from speed.contenders import HALF, SHARES
from speed.launch import Launcher, budget_for
from tierline.demo.memory import proc_sizes

_JOB = [sys.executable, str(Path(__file__).with_name("growth_job.py"))]
_PAIRS_OF_STARTS = 4
EMPTY, BASE = "no tensors", "base"
# Tensors and steps.
TENFOLD = {"tensors and operators": (10_000, 5), "steps": (1000, 50)}
_SHAPES = {EMPTY: (0, 5), BASE: (1000, 5), **TENFOLD}


def start(launcher: Launcher) -> Iterator[Run]:
    command = [sys.executable, "-c", "import torch; torch.ones(1 << 20).sum()"]
    for pair in range(_PAIRS_OF_STARTS):
        for mode in (NO_LIMIT, STOCK) if pair % 2 else (STOCK, NO_LIMIT):
            run = launcher.plain(command) if mode == STOCK else launcher.tiered(command)
            yield run | {"name": "import torch", "mode": mode}


def tenfold(launcher: Launcher) -> Iterator[Run]:
    for name, shape in _SHAPES.items():
        command = [*_JOB, "many", *map(str, shape)]
        unlimited = launcher.tiered(command)
        yield unlimited | {"name": name, "mode": NO_LIMIT}
        if name != EMPTY and "stats" in unlimited:
            yield launcher.plain(command) | {"name": name, "mode": STOCK}
            budget = budget_for(SHARES[HALF], unlimited)
            yield launcher.tiered(command, budget) | {"name": name, "mode": HALF}


def _sample(pid: str, folder: Path) -> dict[str, int]:
    # Spill files have no names, but the process's descriptors lead to them.
    files = [
        each.stat()
        for each in Path(f"/proc/{pid}/fd").iterdir()
        if each.readlink().is_relative_to(folder)
    ]
    return {
        "resident": proc_sizes(f"{pid}/status")["VmRSS"],
        "mappings": Path(f"/proc/{pid}/maps").read_bytes().count(b"\n"),
        "spilled": sum({file.st_ino: file.st_blocks * 512 for file in files}.values()),
    }


def long(launcher: Launcher, steps: int = TARGETS["speed"]["long_run_steps"]) -> Iterator[Run]:
    samples: list[dict[str, int]] = []

    def look(line: str) -> None:
        if line.startswith("sample"):
            _, pid, other = line.split()
            # A descriptor may close meanwhile, or the job may end.
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, KeyError):
                samples.append(_sample(pid, launcher.folder) | {"other": int(other)})

    unlimited = launcher.tiered([*_JOB, "long", "20"])
    yield unlimited | {"name": "sizing", "mode": NO_LIMIT}
    if "stats" in unlimited:
        command, name = [*_JOB, "long", str(steps)], f"{steps:,} steps"
        yield launcher.plain(command) | {"name": name, "mode": STOCK, "budget_bytes": None}
        run = launcher.tiered(command, budget_for(SHARES[HALF], unlimited), on_line=look)
        yield run | {"name": name, "mode": HALF, "samples": samples}


PARTS: dict[str, Callable[[Launcher], Iterator[Run]]] = {
    part.__name__: part for part in (start, tenfold, long)
}
