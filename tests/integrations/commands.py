"""Runs the installed command and Python as a user would, and stands in for torch's install."""

import os
import subprocess
import sys
from pathlib import Path

TIERLINE = str(Path(sys.executable).with_name("tierline"))
REPOSITORY = Path(__file__).parents[2]


def environment(**variables):
    """The caller's environment without its Tierline options. A variable set to None is removed."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("TIERLINE_") or name == "TIERLINE_CACHE"
    }
    # Spinning OpenMP threads make a job many times slower on a busy machine.
    kept["OMP_WAIT_POLICY"] = "PASSIVE"
    return {name: str(value) for name, value in (kept | variables).items() if value is not None}


def call(*command, env=None, **arguments):
    return subprocess.run(
        command,
        env=environment(**(env or {})),
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
        **arguments,
    )


def output(*command, **arguments):
    result = call(*command, **arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def assert_refused(result, *phrases):
    """One line, with no traceback, that holds every phrase."""
    assert result.returncode > 0
    assert result.stderr.startswith("tierline: "), result.stderr
    assert result.stderr.count("\n") == 1, result.stderr
    for phrase in phrases:
        assert phrase in result.stderr


def fake_torch(folder, version="2.11.0"):
    """Writes as much of a torch package as the plugin builder looks at. Returns its PYTHONPATH."""
    package = folder / "torch"
    (package / "lib").mkdir(parents=True)
    (package / "lib/libc10.so").touch()
    (package / "lib/libtorch_cpu.so").touch()
    (package / "version.py").write_text("git_version = 'abc'\n")
    (package / "__init__.py").write_text(
        f"from . import version\n__version__ = {version!r}\n"
        "compiled_with_cxx11_abi = lambda: True\n"
    )
    return folder
