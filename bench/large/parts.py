"""The jobs of each part, each in a process of its own and measured from outside."""

import argparse
import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from disk import disk_speed, read_speed, uncache
from report import STOCK, Run

from tierline.demo.jobs import run_stock, run_tiered

JOB = Path(__file__).with_name("job.py")
OURS, PEER, CACHED_PEER = "Tierline", "Accelerate", "Accelerate, with the page cache"
# Pages that are mapped or read ahead beside a weight, and code that only Accelerate runs.
_PEER_SLACK = 64 << 20


class Parts:
    def __init__(self, model: Path, args: argparse.Namespace) -> None:
        self._model, self._args = model, args
        self._sizes = json.loads(run_stock(self._command("save", reduced=args.reduced)).stdout)
        self._files = sorted(model.glob("*.safetensors"))

    def generate(self) -> Iterator[Run]:
        stock = self._generate(STOCK)
        yield stock
        # What stock needed beside the weights that it read.
        other = stock["peak_bytes"] - stock["weight_bytes"] + stock["table_bytes"]
        budget = self._budget(self._sizes["weight_bytes"] // 4, other)
        room = budget - other - _PEER_SLACK
        for number in range(self._args.rounds):
            # Every other round goes backwards, so that a drift in the machine favours neither.
            for name in (PEER, OURS) if number % 2 else (OURS, PEER):
                if name == PEER:
                    run = self._generate(PEER, accelerate={"room": room, "cached": False})
                else:
                    before = read_speed(self._files)
                    run = self._generate(OURS, budget)
                    run["disk"] = {"read": statistics.fmean([before, read_speed(self._files)])}
                yield run | {"budget_bytes": budget}
        yield self._generate(CACHED_PEER, accelerate={"room": room, "cached": True})

    def train(self) -> Iterator[Run]:
        args, size = self._args, self._sizes["weight_bytes"] // 2
        budget = self._budget(3 << 30, 900 << 20)
        before = disk_speed(self._model, size)
        run = self._run(
            OURS, "train", budget, steps=args.steps, tokens=args.batch, optimizer=args.optimizer
        )
        after = disk_speed(self._model, size)
        disk = {way: statistics.fmean([before[way], after[way]]) for way in before}
        yield run | {"budget_bytes": budget, "disk": disk}

    def _budget(self, full: int, other: int) -> int:
        """A small model cannot be a multiple of a budget that also holds Python and torch."""
        return other + self._sizes["weight_bytes"] // 2 if self._args.reduced else full

    def _generate(self, name: str, budget: int | None = None, **arguments: Any) -> Run:
        return self._run(name, "generate", budget, tokens=self._args.tokens, **arguments)

    def _command(self, job: str, **arguments: Any) -> list[str]:
        return [sys.executable, str(JOB), job, str(self._model), json.dumps(arguments)]

    def _run(self, name: str, job: str, budget: int | None, **arguments: Any) -> Run:
        uncache(self._files)
        command = self._command(job, **arguments)
        if budget is None:
            outcome, stats = run_stock(command), None
        else:
            outcome, stats = run_tiered(command, budget, str(self._model.parent))
        return {
            "name": name,
            "job_seconds": outcome.seconds,
            "peak_bytes": outcome.peak_bytes,
            "page_cache_growth_bytes": outcome.page_cache_growth_bytes,
            **self._sizes,
            **arguments,
            **json.loads(outcome.stdout),
            "stats": stats,
        }
