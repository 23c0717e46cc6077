"""The parts of CPython's and NumPy's own tests that the benchmark runs. None needs a network."""

import sys
from pathlib import Path
from xml.etree import ElementTree

# pytest keeps over 320 MiB of small objects for NumPy's tests, and those cannot move.
BUDGETS = {"cpython-tests": 128 << 20, "numpy-tests": 448 << 20}

_CPYTHON = """array bigmem bytes ctypes deque dict faulthandler fcntl file fileio fork1 gzip hashlib
json list marshal memoryio memoryview mmap os posix re resource sort struct subprocess tempfile
thread threading threading_local zlib"""

_NUMPY = """_core.tests.test_einsum _core.tests.test_indexing _core.tests.test_memmap
_core.tests.test_multiarray _core.tests.test_numeric _core.tests.test_regression
_core.tests.test_ufunc fft lib.tests.test_format lib.tests.test_function_base
lib.tests.test_histograms linalg"""


def command(name: str, results: Path) -> list[str]:
    if name == "cpython-tests":
        modules = [f"test_{each}" for each in _CPYTHON.split()]
        return [sys.executable, "-m", "test", f"--junit-xml={results}", *modules]
    options = [
        "-q",
        "--capture=sys",
        "-p",
        "no:cacheprovider",
        "-m",
        "not slow",
        f"--junitxml={results}",
    ]
    modules = [f"numpy.{each}" for each in _NUMPY.split()]
    return [sys.executable, "-m", "pytest", *options, "--pyargs", *modules]


def outcomes(results: Path) -> dict[str, object]:
    """How many tests have passed, and which have failed."""
    passed, failed = 0, []
    for case in ElementTree.parse(results).iter("testcase"):
        marks = {child.tag for child in case}
        if marks & {"failure", "error"}:
            failed.append(f"{case.get('classname', '')} {case.get('name')}".strip())
        elif "skipped" not in marks:
            passed += 1
    return {"passed": passed, "failed": failed}
