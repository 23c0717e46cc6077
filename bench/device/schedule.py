"""The order of gpu-check's parts, and the share of its time that each may take."""

import argparse
import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import benchmarks
import device_tests
from results import FAILED, PASSED, Results, cause
from run import describe_machine
from support.runner import Runner

from tests.integrations.device.lab import Lab
from tierline.demo.measure import measure

# The tests get at most this share of the time, if benchmarks follow.
_TESTS_SHARE = 0.5
# Jobs are ended this long before the limit, so that their output is still collected.
_WINDING_UP_SECONDS = 3.0


def _is_chosen(name: str, args: argparse.Namespace) -> bool:
    return name.startswith(tuple(args.only or [""]))


def _build(name: str, module: str, runner: Runner, deadline: float, results: Results) -> None:
    left = deadline - time.monotonic()
    outcome = measure([sys.executable, "-m", module], env=runner.environment, timeout=left)
    if outcome.status == 0:
        results.add(name, PASSED, f"ready in {outcome.seconds:.0f} s")
        return
    # The plugin's builder names a file with all that the compiler said.
    logs = [Path(word.rstrip(".")) for word in outcome.stderr.split() if "build.log" in word]
    said = "".join(log.read_text(errors="replace")[:5000] for log in logs if log.is_file())
    summary = "out of time" if outcome.timed_out else cause(outcome.stderr)
    results.add(name, FAILED, summary, outcome.stderr + said)
    raise RuntimeError(f"{name} failed")


def _work(
    args: argparse.Namespace,
    tests: dict[str, device_tests.Test],
    models: list[str],
    runner: Runner,
    deadline: float,
    results: Results,
) -> None:
    if args.device == "sim":
        _build("build.test_device", "support.device", runner, deadline, results)
    now = time.monotonic()
    # Stock jobs need no plugin, so they run while it is being built.
    with ThreadPoolExecutor(1) as builder:
        plugin = builder.submit(
            _build, "build.plugin", "tierline.plugin", runner, deadline, results
        )
        share = _TESTS_SHARE if models else 1
        lab = Lab(
            runner,
            args.device,
            deadline=now + (deadline - now) * share,
            wait_for_plugin=plugin.result,
        )
        device_tests.run(tests, lab, results)
    lab.deadline = deadline
    benchmarks.run(models, lab, results, args.size)


def _end_jobs() -> None:
    """Each job has a session of its own, which neither Ctrl-C nor our exit would reach."""
    for children in Path("/proc/self/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in children.read_text().split():
                os.killpg(int(child), signal.SIGKILL)


def run(args: argparse.Namespace, start: float) -> int:
    tests = {name: test for name, test in device_tests.find().items() if _is_chosen(name, args)}
    models = [name for name in benchmarks.TARGETS["models"] if _is_chosen(f"bench.{name}", args)]
    known = [*tests, *(f"bench.{name}" for name in models)]
    for prefix in args.only or []:
        if not any(name.startswith(prefix) for name in known):
            print(f"gpu-check: no test or model's name starts with {prefix!r}", file=sys.stderr)
            return 2

    header = {"device": args.device, "size": args.size, "machine": describe_machine()}
    results = Results(args.output, start, **header, targets=benchmarks.TARGETS)
    results.expect([*tests, *benchmarks.names(models, args.size)])
    limit = start + args.time_limit
    with Runner.in_new_folder() as runner:

        def work() -> None:
            try:
                _work(args, tests, models, runner, limit - _WINDING_UP_SECONDS, results)
            except Exception as error:
                results.add("gpu-check", FAILED, repr(error), traceback.format_exc())

        worker = threading.Thread(target=work, daemon=True)
        worker.start()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            worker.join(limit - _WINDING_UP_SECONDS / 3 - time.monotonic())
        went_well = results.close()
        _end_jobs()
    return 0 if went_well else 1
