"""Runs a training job with and without Tierline, for those who compare the two."""

import json
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tierline.demo.measure import Measurement, clean_environment, measure

TIERLINE = str(Path(sysconfig.get_path("scripts")) / "tierline")

# The figures of docs/statistics.md.
Stats = dict[str, Any]


class JobError(Exception):
    """A job did not end well. The message holds what it said about that."""


def under_tierline(command: Sequence[str], **options: object) -> list[str]:
    """`command` under `tierline run`. A list repeats its option, and None leaves it out."""
    flags = []
    for name, given in options.items():
        values = given if isinstance(given, list) else [given]
        flags += [f"--{name}={value}" for value in values if value is not None]
    return [TIERLINE, "run", *flags, "--", *command]


def as_size(count: int | None) -> str | None:
    """A number of bytes as `--ram` takes it, rounded down."""
    return None if count is None else f"{count >> 10}K"


def a_fifth(stats: Stats) -> int:
    """A job's memory without tensors plus 20% of its tensors, from a run with no limit."""
    return int(stats["peak_other_bytes"] + stats["peak_tensor_bytes"] // 5)


def prepare(spill: str | None = None) -> Stats:
    """Has the plugin built if need be, so that no measured run includes the compiler.

    Its progress goes to standard error. Returns the figures of a job that only imports torch.
    """
    with tempfile.TemporaryDirectory() as scratch:
        stats = Path(scratch, "stats.json")
        command = under_tierline([sys.executable, "-c", "import torch"], spill=spill, stats=stats)
        environment = clean_environment() | {"TIERLINE_QUIET": "1"}
        if subprocess.run(command, env=environment, check=False).returncode != 0:
            raise JobError("Tierline could not start; `tierline doctor` says what is missing")
        return dict(json.loads(stats.read_text()))


def run_stock(command: Sequence[str], on_line: Callable[[str], None] | None = None) -> Measurement:
    """Runs `command` as it is. Raises JobError if it fails."""
    outcome = measure(command, on_line=on_line)
    if outcome.status != 0:
        raise JobError(f"{outcome.stderr}The job ended with status {outcome.status}.")
    return outcome


def run_tiered(
    command: Sequence[str],
    budget: int | None,
    spill: str | None = None,
    on_line: Callable[[str], None] | None = None,
) -> tuple[Measurement, Stats]:
    """Runs `command` inside `budget`, or with no limit. Raises JobError if it fails."""
    with tempfile.TemporaryDirectory() as scratch:
        stats = Path(scratch, "stats.json")
        wrapped = under_tierline(command, ram=as_size(budget), spill=spill, stats=stats)
        return run_stock(wrapped, on_line), json.loads(stats.read_text())
