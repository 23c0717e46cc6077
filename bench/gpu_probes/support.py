"""What the probes share: their registry, the native modules and timing."""

import functools
import importlib
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

MIB = 1 << 20
GIB = 1 << 30
BUILD_VARIABLE = "GPU_PROBES_BUILD"
CYCLES_PER_MS = 2_000_000  # Roughly: the SM clock varies.

Result = dict[str, Any]
ProbeFunction = Callable[..., Result]


@dataclass(frozen=True)
class Probe:
    run: Callable[[], Result]
    timed: bool


PROBES: dict[str, Probe] = {}


def probe(*variants: str, timed: bool = False) -> Callable[[ProbeFunction], ProbeFunction]:
    """Registers a probe, once per variant. A timed probe has the machine to itself."""

    def register(function: ProbeFunction) -> ProbeFunction:
        name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        if not variants:
            PROBES[name] = Probe(function, timed)
        for variant in variants:
            PROBES[f"{name}.{variant}"] = Probe(functools.partial(function, variant), timed)
        return function

    return register


def build(source: Path) -> None:
    from torch.utils import cpp_extension  # Slow to import, and only the parent needs it.

    folder = Path(os.environ[BUILD_VARIABLE], source.stem)
    folder.mkdir()
    cpp_extension.load(
        f"native_{source.stem}",
        [str(source)],
        extra_cflags=["-O2", "-DNDEBUG"],
        build_directory=str(folder),
        with_cuda=True,
    )


@functools.cache
def native(name: str) -> ModuleType:
    """Imports the module built from native/NAME.cpp."""
    sys.path.append(str(Path(os.environ[BUILD_VARIABLE], name)))
    return importlib.import_module(f"native_{name}")


def attempt(action: Callable[[], Any], limit: int = 160) -> Any:
    """Returns what the action returns, or the start of its error."""
    try:
        return action()
    except (OSError, RuntimeError, ValueError, ImportError) as error:
        return f"{type(error).__name__}: {error}"[:limit]


def checked(reply: tuple[Any, ...]) -> Any:
    """Unwraps a reply of cuda.bindings, which is a status followed by at most one value."""
    status, *values = reply
    if int(status):
        raise RuntimeError(status.name)
    return values[0] if values else None


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def device_seconds(action: Callable[[], object], repeats: int = 7) -> float:
    """The median time until the device has finished the action, after one warm-up."""

    def finish() -> None:
        action()
        torch.cuda.synchronize()

    finish()
    return statistics.median(seconds(finish) for _ in range(repeats))


def occupy(milliseconds: float) -> None:
    """Keeps the current stream busy without blocking the host."""
    torch.cuda._sleep(int(milliseconds * CYCLES_PER_MS))


def waits_for_device(action: Callable[[], object]) -> bool:
    """Whether the action returns only after a long kernel on an unrelated stream has ended."""
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        occupy(500)
    action()
    waited = stream.query()
    stream.synchronize()
    return waited


def proc_mib(file: str, *fields: str, pid: int | str = "self") -> dict[str, int]:
    """Reads sizes from a file such as /proc/self/status."""
    lines = (line.partition(":") for line in Path(f"/proc/{pid}", file).read_text().splitlines())
    return {key: int(value.split()[0]) // 1024 for key, _, value in lines if key in fields}
