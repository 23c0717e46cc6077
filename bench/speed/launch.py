"""Starts one job, stock or under Tierline, and measures it from outside."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from report import Run

from tierline.demo.jobs import TIERLINE, JobError, as_size, run_stock, under_tierline
from tierline.demo.measure import clean_environment, measure

_CPP_SOURCE = Path(__file__).with_name("cpp")
_CPP_BUILD = Path(__file__).parents[2] / "build" / "bench-cpp"
_LINES_OF_A_FAILURE = 12


@cache
def cpp_program() -> str:
    """Builds it against the installed Tierline, which takes minutes the first time."""
    prefix = run_stock([TIERLINE, "--cmake-prefix"]).stdout.strip()
    settings = ["-DCMAKE_BUILD_TYPE=Release", f"-DCMAKE_PREFIX_PATH={prefix}"]
    for words in (["-S", _CPP_SOURCE, "-B", _CPP_BUILD, *settings], ["--build", _CPP_BUILD]):
        if subprocess.run(["cmake", *words], stdout=sys.stderr, check=False).returncode != 0:
            raise JobError("the C++ workload could not be built")
    return str(_CPP_BUILD / "perceptron")


@dataclass(frozen=True)
class Launcher:
    # On the disk that is measured, for whatever any contender spills.
    folder: Path
    timeout: float

    def plain(
        self,
        command: Sequence[str],
        environment: dict[str, str] | None = None,
        on_line: Callable[[str], None] | None = None,
    ) -> Run:
        """The figures from outside and those of the job's last line, or else the `failure`."""
        run: Run = {"started": time.time()}
        variables = clean_environment() | (environment or {})
        outcome = measure(command, env=variables, timeout=self.timeout, on_line=on_line)
        run |= {"job_seconds": outcome.seconds}
        if outcome.timed_out:
            return run | {"failure": f"it did not end within {self.timeout:g} s"}
        if outcome.status != 0:
            said = outcome.stderr.strip().splitlines()[-_LINES_OF_A_FAILURE:]
            return run | {"failure": "\n".join([f"status {outcome.status}", *said])}
        printed = [line for line in outcome.stdout.splitlines() if line.startswith('{"')]
        return run | {
            "peak_bytes": outcome.peak_bytes,
            "page_cache_growth_bytes": outcome.page_cache_growth_bytes,
            **(json.loads(printed[-1]) if printed else {}),
        }

    def tiered(
        self,
        command: Sequence[str],
        budget: int | None = None,
        *,
        linked: bool = False,
        keeps_code: bool = True,
        on_line: Callable[[str], None] | None = None,
        **options: Any,
    ) -> Run:
        """By `tierline run`, unless the program is `linked` and calls `enable` itself.

        Unless it `keeps_code`, tensors get the room of cold code on top of their share.
        """
        stats = self.folder / "stats.json"
        stats.unlink(missing_ok=True)
        options |= {"ram": as_size(budget), "spill": self.folder, "stats": stats}
        variables = {"TIERLINE_QUIET": "1"} | ({"TIERLINE_KEEP_CODE": "1"} if keeps_code else {})
        if linked:
            for name, value in options.items():
                if value is not None:
                    variables[f"TIERLINE_{name.upper().replace('-', '_')}"] = str(value)
        else:
            command = under_tierline(command, **options)
        run = self.plain(command, variables, on_line)
        if "failure" not in run:
            run["stats"] = json.loads(stats.read_text())
        return run | {"budget_bytes": budget}


def budget_for(share: float, unlimited: Run) -> int:
    """The job's memory without tensors, plus `share` of those."""
    if arrays := unlimited.get("data_bytes"):
        # The runtime counts what the shim moves as other memory, and not as tensors.
        return int(unlimited["peak_bytes"] - (1 - share) * arrays)
    stats = unlimited["stats"]
    return int(stats["peak_other_bytes"] + share * stats["peak_tensor_bytes"])
