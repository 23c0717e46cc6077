"""What the benchmarks' commands share: options, running parts, saving and the exit status.

A command exits with 1 if a target of targets.json was missed, and with 2 if a job failed.
"""

import argparse
import json
import os
import platform
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from report import Findings, Run

from tierline.demo.jobs import JobError

WORKLOADS = Path(__file__).with_name("workloads.py")
MISSED, FAILED, INTERRUPTED = 1, 2, 130

# A part's name, its runs as they end, and what turns those into findings.
Part = tuple[str, Iterable[Run], Callable[[Sequence[Run]], Findings]]


def describe_machine() -> dict[str, Any]:
    return {
        "cores": len(os.sched_getaffinity(0)),
        "Linux": platform.release(),
        "torch": version("torch"),
        "transformers": version("transformers"),
    }


def at_least(least: int) -> Callable[[str], int]:
    """The type of an option that counts."""

    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return count


def existing_folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"the folder {text} does not exist; create it first")
    return Path(text)


def output_file(text: str) -> Path:
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a file in a folder that exists")
    return path


def command_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    """For `python bench/NAME`, with -o."""
    parser = argparse.ArgumentParser(prog=f"bench/{name}", description=description)
    purpose = "results as JSON, after every job"
    parser.add_argument("-o", "--output", type=output_file, metavar="FILE", help=purpose)
    return parser


def save(results: dict[str, Any], path: Path | None) -> None:
    """Replaces the file whole, so that an interruption leaves the previous results."""
    if path:
        partial = path.with_name(f"{path.name}.partial")
        partial.write_text(json.dumps(results, indent=1) + "\n")
        partial.replace(path)


def chosen(
    parts: object, judges: dict[str, Any], only: Sequence[str] | None = None
) -> Iterator[Part]:
    """The parts in `only`, or all. Each is a method of `parts`, named as its judge is."""
    for name, judge in judges.items():
        if name in (only or judges):
            yield name, getattr(parts, name)(), judge


def _progress(part: str, run: Run) -> str:
    subject = ", ".join(str(run[key]) for key in ("name", "mode") if key in run) or "a job"
    ending = f"took {run['job_seconds']:.0f} s" if "job_seconds" in run else "is done"
    return f"{part}: {subject} {ending}"


def run_parts(parts: Iterable[Part], args: argparse.Namespace, **settings: Any) -> int:
    """Prints each part's findings as it ends. The parts after a failed job still run."""
    results: dict[str, Any] = {"machine": describe_machine(), **settings, "parts": {}}
    as_json, status = getattr(args, "json", False), 0
    for name, runs, judge in parts:
        part = results["parts"][name] = {"runs": []}
        try:
            for run in runs:
                part["runs"].append(run)
                save(results, args.output)
                print(_progress(name, run), file=sys.stderr)
        except JobError as error:
            print(f"{name}: {error}", file=sys.stderr)
            part["failure"], status = str(error), FAILED
        else:
            findings = judge(part["runs"])
            part["checks"] = [asdict(check) for check in findings.checks]
            status = max(status, 0 if findings.met() else MISSED)
            title = f"{name}, reduced" if settings.get("reduced") else name
            print(findings.section(title), file=sys.stderr if as_json else sys.stdout, flush=True)
        save(results, args.output)
    if as_json:
        print(json.dumps(results, indent=1))
    return status


def exit_with(main: Callable[[], int]) -> NoReturn:
    # So that the job, which has a session of its own, and its files do not outlive the command.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except (JobError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(FAILED)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
