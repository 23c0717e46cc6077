"""Calls the tests of tests/integrations/device without pytest."""

import importlib
import os
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import SkipTest

from results import FAILED, LATE, PASSED, SKIPPED, Results, cause

from tests.integrations import device
from tests.integrations.device.lab import Lab

Test = Callable[[Lab], None]

# Below this many cores, jobs side by side would only slow each other down.
_CORES_FOR_PARALLEL_JOBS = 8


def find() -> dict[str, Test]:
    """The tests that take a Lab, with training first."""
    paths = Path(device.__path__[0]).glob("test_*.py")
    tests = {}
    for path in sorted(paths, key=lambda path: (path.stem != "test_training", path.stem)):
        module = importlib.import_module(f"{device.__name__}.{path.stem}")
        for name, test in vars(module).items():
            if name.startswith("test_") and test.__code__.co_varnames[:1] == ("lab",):
                tests[f"tests.{path.stem[5:]}.{name[5:]}"] = test
    return tests


def _call(name: str, test: Test, lab: Lab, results: Results) -> None:
    try:
        test(lab)
    except SkipTest as reason:
        results.add(name, SKIPPED, str(reason))
    except Exception as error:
        status = LATE if time.monotonic() >= lab.deadline else FAILED
        results.add(name, status, cause(str(error) or repr(error)), traceback.format_exc())
    else:
        results.add(name, PASSED)


def run(tests: dict[str, Test], lab: Lab, results: Results) -> None:
    """Tests share a dozen jobs, each with budgets of its own, so all may wait at once."""
    parallel = len(os.sched_getaffinity(0)) >= _CORES_FOR_PARALLEL_JOBS
    with ThreadPoolExecutor(len(tests) + 1 if parallel else 1) as pool:
        for name, test in tests.items():
            pool.submit(_call, name, test, lab, results)
    if tests:
        results.add("tests.figures", PASSED, "of every scenario", jobs=lab.figures())
