"""Compiles and links the plugin's sources."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from tierline._layout import HEADERS, LIBRARIES, PLUGIN_SOURCES
from tierline._runtime import TierlineError
from tierline.plugin.target import Torch

# A compiler that reads torch's headers takes about 1 GiB.
_MOST_JOBS = 4

# Every descendant of a job counts against its budget, so the compiler runs under an orphan. It
# stays in our process group, where Ctrl-C reaches it.
_ORPHAN = """
import os, subprocess, sys, time
parent = os.getpid()
if os.fork() == 0:
    while os.getppid() == parent:
        time.sleep(0.01)
    print("\\nstatus", subprocess.call(sys.argv[1:]))
"""


def find() -> list[str]:
    """The command that starts the compiler: $CXX, or the usual one."""
    if chosen := os.environ.get("CXX", "").strip():
        try:
            command = [chosen] if shutil.which(chosen) else shlex.split(chosen)
        except ValueError:
            command = [chosen]
        if shutil.which(command[0]):
            return command
        raise TierlineError(f"CXX is '{chosen}', which is no program; name a C++ compiler in it")
    for name in ("g++", "c++", "clang++"):
        if path := shutil.which(name):
            return [path]
    raise TierlineError(
        "the torch plugin has to be built once, and there is no C++ compiler; "
        "run: sudo apt-get install g++ (or name a compiler in CXX)"
    )


def build(compiler: list[str], torch: Torch, output: Path) -> None:
    """Writes the plugin to `output`, and its object files beside it."""
    include = torch.folder / "include"
    flags = ["-std=c++20", "-O2", "-fPIC", "-fvisibility=hidden", *torch.flags, "-I", HEADERS]
    flags += ["-isystem", str(include), "-isystem", str(include / "torch/csrc/api/include")]
    sources = sorted(Path(PLUGIN_SOURCES).glob("*.cc"))
    libraries = ["-L", LIBRARIES, "-L", str(torch.folder / "lib")]
    libraries += ["-ltierline", "-lc10", "-ltorch_cpu", "-ldl", "-pthread"]
    if torch.cuda:
        sources += Path(PLUGIN_SOURCES).glob("cuda/*.cc")
        flags += ["-isystem", str(torch.cuda.headers)]
        libraries += ["-lc10_cuda", str(torch.cuda.runtime)]
    # Torch's headers take most of the time, so each compiler reads them once for several files.
    count = min(len(os.sched_getaffinity(0)), _MOST_JOBS)
    objects = {
        str(output.with_name(f"{at}.o")): [f"-include{source}" for source in sources[at::count]]
        for at in range(count)
    }
    flags += ["-x", "c++", "-c", os.devnull]

    progress = _Progress(f"tierline: building the plugin for torch {torch.version}, once")
    pool = ThreadPoolExecutor(count)
    try:
        jobs = [
            pool.submit(_run, [*compiler, *flags, *includes, "-o", target], output.parent)
            for target, includes in objects.items()
        ]
        for done, job in enumerate(as_completed(jobs), start=1):
            job.result()
            progress.show(f"{done} of {len(jobs)} parts")
        _run(
            [
                *compiler,
                "-shared",
                "-Wl,--no-undefined",
                *objects,
                *libraries,
                "-o",
                str(output),
            ],
            output.parent,
        )
    except subprocess.CalledProcessError as failure:
        raise _explain(failure, torch, output.parent.parent / "build.log") from None
    finally:
        pool.shutdown(cancel_futures=True)
        progress.end()


def _run(command: list[str], scratch: Path) -> None:
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("TIERLINE_")
    }
    preloads = re.split("[ :]", environment.pop("LD_PRELOAD", ""))
    if others := [path for path in preloads if path and "libtierline" not in path]:
        environment["LD_PRELOAD"] = ":".join(others)
    environment["TMPDIR"] = str(scratch)
    printed = subprocess.run(
        [sys.executable, "-I", "-S", "-c", _ORPHAN, *command],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=False,
    ).stdout
    if not printed.endswith("\nstatus 0\n"):
        raise subprocess.CalledProcessError(1, command, printed)


def _explain(failure: subprocess.CalledProcessError, torch: Torch, log: Path) -> TierlineError:
    log.write_text(f"{shlex.join(failure.cmd)}\n{failure.output}", errors="replace")
    lines = failure.output.splitlines() or ["the compiler was killed"]
    cause = next((line for line in lines if "error" in line.lower()), lines[-1]).strip()[:300]
    return TierlineError(
        f"the plugin does not build for torch {torch.version} ({cause}); the full output is in "
        f"{log}. It needs GCC 12 or later, 1 GiB of free memory, and a torch that is not newer "
        "than this Tierline supports: set CXX, upgrade Tierline, or install an earlier torch"
    )


class _Progress:
    """One line on standard error, which counts along if that is a terminal."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._started = time.monotonic()
        self._live = sys.stderr.isatty()
        print(f"{title} ...", end="" if self._live else "\n", file=sys.stderr, flush=True)

    def show(self, state: str) -> None:
        if self._live:
            line = f"\r{self._title}: {state}, {time.monotonic() - self._started:.0f} s"
            print(line, end="", file=sys.stderr, flush=True)

    def end(self) -> None:
        if self._live:
            print(file=sys.stderr)
