"""Runs the GPU probes, each in its own process, and writes what they observed as JSON."""

import argparse
import importlib
import json
import os
import pkgutil
import resource
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from support import BUILD_VARIABLE, PROBES, Result, attempt, build

HERE = Path(__file__).resolve().parent
RESULT_PREFIX = "result: "
TIMEOUT_S = 60
WORKERS = 6


def run_here(name: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Some probes are expected to crash.
    importlib.import_module(f"probes.{name.partition('.')[0]}")
    print(RESULT_PREFIX + json.dumps(PROBES[name].run()), flush=True)


def run_isolated(name: str) -> Result:
    """Runs one probe in a child process. A crash or a hang is a result like any other."""
    command = [sys.executable, __file__, "--child", name]
    try:
        child = subprocess.run(
            command, capture_output=True, text=True, timeout=TIMEOUT_S, check=False
        )
    except subprocess.TimeoutExpired:
        return {"failed": f"no answer in {TIMEOUT_S} s"}
    result: Result = {}
    for line in child.stdout.splitlines():
        if line.startswith(RESULT_PREFIX):
            result = json.loads(line.removeprefix(RESULT_PREFIX))
    if child.returncode < 0:
        result["killed_by"] = signal.Signals(-child.returncode).name
    elif child.returncode > 0:
        result["failed"] = child.stderr[-1500:]
    return result


def run_all(names: list[str], output: Path) -> bool:
    """Returns whether every probe gave an answer. The file is rewritten after each one."""
    results: dict[str, Result] = {}
    start = time.monotonic()

    def record(name: str, result: Result) -> None:
        results[name] = result
        output.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
        status = "FAILED" if "failed" in result else result.get("killed_by", "done")
        print(f"{time.monotonic() - start:4.0f} s  {name}: {status}", flush=True)

    sources = sorted((HERE / "native").glob("*.cpp"))
    with ThreadPoolExecutor(len(sources)) as pool:
        errors = pool.map(lambda source: attempt(lambda: build(source), limit=4000), sources)
        for source, error in zip(sources, errors, strict=True):
            if error:
                record(f"build.{source.stem}", {"failed": error})

    untimed = [name for name in names if not PROBES[name].timed]
    with ThreadPoolExecutor(WORKERS) as pool:
        for name, result in zip(untimed, pool.map(run_isolated, untimed), strict=True):
            record(name, result)
    for name in names:
        if PROBES[name].timed:
            record(name, run_isolated(name))
    return not any("failed" in result for result in results.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-probes.json"))
    parser.add_argument("-k", "--only", nargs="+", default=[""], metavar="PREFIX")
    parser.add_argument("--list", action="store_true", help="print the probes' names and stop")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        run_here(args.child)
        return

    for module in pkgutil.iter_modules([str(HERE / "probes")]):
        importlib.import_module(f"probes.{module.name}")
    names = [name for name in PROBES if name.startswith(tuple(args.only))]
    if not names:
        parser.error(f"no probe's name starts with {' or '.join(args.only)}; see --list")
    if args.list:
        print("\n".join(names))
        return
    if not torch.cuda.is_available():
        sys.exit("The probes need an NVIDIA GPU and a CUDA build of torch.")
    with tempfile.TemporaryDirectory() as folder:
        os.environ[BUILD_VARIABLE] = folder
        sys.exit(0 if run_all(names, args.output) else 1)


if __name__ == "__main__":
    main()
