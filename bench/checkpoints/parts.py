"""The jobs that each part of the benchmark runs, and their order. Each job is a new process."""

import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from report import Run

from tierline.demo.jobs import a_fifth, as_size, run_stock
from tierline.demo.memory import proc_sizes

OURS, NOT_ENABLED = "tierline", "tierline, not enabled"
PEERS = ("torch.save", "safetensors", "async_save")
# To time torch.save too would add steps for a peer that blocks as safetensors does.
_PEERS_IN_TRAINING = ("safetensors", "async_save")
_LARGE_COPIES = 10
# Of the memory that is available when a peer starts.
_PEERS_SHARE = 0.9
_JOB = Path(__file__).with_name("job.py")

T = TypeVar("T")


def alternating(items: Sequence[T], rounds: int) -> Iterator[tuple[int, T]]:
    """Every other round goes backwards, so that a drift in the machine favours nobody."""
    for number in range(rounds):
        for item in reversed(items) if number % 2 else items:
            yield number, item


@dataclass
class Parts:
    """Each public method is a part, and yields its runs."""

    folder: Path
    reduced: bool
    rounds: int | None
    saves: int
    saving_steps: int
    _fifth: int | None = None

    def call(self) -> Iterator[Run]:
        return self._calls(1, self.rounds or 3)

    def large(self) -> Iterator[Run]:
        return self._calls(_LARGE_COPIES, self.rounds or 1)

    def steps(self) -> Iterator[Run]:
        ours = self._train([OURS], enabled=True)
        self._fifth = a_fifth(ours["stats_before_saving"])
        yield ours
        yield self._train(_PEERS_IN_TRAINING, enabled=False)

    def fifth(self) -> Iterator[Run]:
        budget = self._fifth or a_fifth(self._train([], enabled=True)["stats_before_saving"])
        yield self._train([OURS], enabled=True, budget=budget) | {"budget_bytes": budget}

    def lora(self) -> Iterator[Run]:
        yield self._alone("lora", enabled=True, saves=1 + self.saves)

    def load(self) -> Iterator[Run]:
        savers = [OURS, "torch.save", "safetensors"]
        with self._scratch() as files:
            size = self._job(files, "write_files", enabled=False, savers=savers)["state_bytes"]
            for number, name in alternating([NOT_ENABLED, *savers], self.rounds or 3):
                saver = OURS if name == NOT_ENABLED else name
                run = self._job(files, "load", enabled=name == OURS, saver=saver, state_bytes=size)
                yield run | {"name": name, "round": number, "state_bytes": size}

    def resume(self) -> Iterator[Run]:
        with self._scratch() as files:
            for role in ("unbroken", "broken", "resumed"):
                run = self._job(files, "resume", enabled=role != "unbroken", role=role, half=2)
                yield run | {"name": role}

    def _calls(self, copies: int, rounds: int) -> Iterator[Run]:
        for number, name in alternating([OURS, *PEERS], rounds):
            available = proc_sizes("meminfo")["MemAvailable"]
            room = None if name == OURS else int(available * _PEERS_SHARE)
            arguments = {"saver": name, "copies": copies, "saves": self.saves, "room": room}
            run = self._alone("call", enabled=name == OURS, **arguments)
            yield run | {"name": name, "round": number, "room_bytes": room}

    def _train(self, savers: Sequence[str], **options: Any) -> Run:
        # A step without a save comes first, so that all has changed since the warm-up's save.
        turns = [name for _, name in alternating([None, *savers], self.saving_steps) if savers]
        return self._alone("steps", savers=savers, turns=turns, **options)

    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="tierline-bench-", dir=self.folder)

    def _alone(self, job: str, **options: Any) -> Run:
        with self._scratch() as files:
            return self._job(files, job, **options)

    def _job(
        self, files: str, job: str, *, enabled: bool, budget: int | None = None, **arguments: Any
    ) -> Run:
        request = {
            "job": job,
            "folder": files,
            "reduced": self.reduced,
            "enable": {"ram": as_size(budget), "spill": str(self.folder)} if enabled else None,
            "arguments": arguments,
        }
        outcome = run_stock([sys.executable, str(_JOB), json.dumps(request)])
        return {
            "job_seconds": outcome.seconds,
            "peak_bytes": outcome.peak_bytes,
            "page_cache_growth_bytes": outcome.page_cache_growth_bytes,
            **json.loads(outcome.stdout),
        }
