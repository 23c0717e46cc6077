"""Runs the device tests and benchmarks inside a time limit, and goes on after any failure.

Prints a line for each result and rewrites the JSON file after it. Exits with 1 if anything failed,
ran out of time or missed a target of targets.json, and with 2 if it could not start.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument("wheel", nargs="?", type=Path, help="to test (the installed Tierline)")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", required=True)
    parser.add_argument("--time-limit", type=float, default=450, metavar="SECONDS", help="(450)")
    parser.add_argument(
        "--only",
        action="append",
        metavar="PREFIX",
        help="of the names of results, such as tests, tests.saving or bench.llama; may be repeated",
    )
    parser.add_argument(
        "--device",
        choices=("cuda", "sim"),
        default="cuda",
        help="sim is the test device, whose virtual clock emulates an H100",
    )
    parser.add_argument("--reduced", action="store_true", help="tiny models; speed is not judged")
    args = parser.parse_args()
    if args.wheel and not args.wheel.is_file():
        parser.error(f"there is no file {args.wheel}; `pip wheel --no-deps -w dist .` builds one")
    if not args.wheel and not importlib.util.find_spec("tierline"):
        parser.error(f"{sys.executable} has no Tierline; name a wheel")
    if args.output.is_dir() or not args.output.parent.is_dir():
        parser.error(f"-o must name a file in a folder that exists, and {args.output} is not one")
    if not 0 < args.time_limit < 1e6:
        parser.error("--time-limit must be a number of seconds above 0")
    args.size = "tiny" if args.reduced else "eighth" if args.device == "sim" else "full"
    return args


def install(wheel: Path, folder: Path, seconds: float) -> str | None:
    """Has this process and its jobs use the wheel. Returns what went wrong, if anything."""
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]
    command += ["--target", str(folder), str(wheel)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds, check=False)
    except subprocess.TimeoutExpired:
        return "pip did not end in time"
    if done.returncode != 0:
        return done.stderr.strip()
    sys.path.insert(0, str(folder))
    paths = str(folder), os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    importlib.invalidate_caches()

    from tierline.demo import jobs

    if not Path(jobs.__file__).is_relative_to(folder):
        return f"{jobs.__file__} hides it; set PYTHON to one without an editable Tierline"
    # pip's --target puts the command here, and not beside the interpreter.
    jobs.TIERLINE = str(folder / "bin" / "tierline")
    return None


def main() -> int:
    start = time.monotonic()
    args = parse_arguments()
    sys.path += [str(ROOT / "bench"), str(ROOT / "tests"), str(ROOT)]
    with tempfile.TemporaryDirectory(prefix="tierline-wheel-") as folder:
        if args.wheel and (fault := install(args.wheel, Path(folder), args.time_limit)):
            print(f"gpu-check: cannot use {args.wheel}: {fault}", file=sys.stderr)
            return 2
        import schedule  # It imports Tierline, which is there only now.

        return schedule.run(args, start)


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    # A thread may still be waiting for a job that the driver will not let die.
    os._exit(status)
