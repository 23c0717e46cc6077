import re
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.integrations.commands import REPOSITORY, call, output

PIP = (sys.executable, "-m", "pip", "--quiet")
CMAKE = Path(sys.executable).with_name("cmake")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    # The build folder of scripts/install, so that nothing is compiled twice.
    output(
        *(*PIP, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder),
        *("--config-settings", "build-dir=build/install", REPOSITORY),
    )
    (built,) = folder.iterdir()
    return built


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """An environment with the wheel alone, at a path with a space."""
    prefix = tmp_path_factory.mktemp("my tools")
    output(sys.executable, "-m", "venv", "--without-pip", prefix)
    output(*PIP, "--python", prefix / "bin/python", "install", "--no-deps", "--no-index", wheel)
    return prefix


def test_the_wheel_needs_only_glibc_and_no_particular_python(wheel, installed):
    assert "-py3-none-linux_" in wheel.name
    package = Path(output(installed / "bin/tierline", "--cmake-prefix").strip())
    sections = output("readelf", "-d", package / "bin/tierline", *package.glob("lib/*.so"))
    needed = set(re.findall(r"NEEDED.*\[(\w+)", sections))
    assert needed <= {"ld", "libc", "libm", "libdl", "libpthread", "libtierline"}
    assert set(re.findall(r"PATH.*\[(.*)\]", sections)) == {"$ORIGIN"}


def test_the_wheel_runs_a_job_whose_python_has_torch_but_no_tierline(installed, tmp_path):
    output(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    (packages,) = tmp_path.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("platlib")).iterdir():
        if "tierline" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    script = """
import torch
held = torch.ones(1 << 24)
import tierline
print(tierline.stats()["tensor_bytes"] >= held.nbytes)
maps = open("/proc/self/maps").read().splitlines()
print(*{line.split(None, 5)[5] for line in maps if "libtierline." in line}, sep="\\n")
"""
    printed = output(installed / "bin/tierline", "run", "--", tmp_path / "bin/python", "-c", script)
    counted, runtime = printed.splitlines()
    assert counted == "True"
    assert runtime.startswith(str(installed))


def test_a_missing_library_gets_the_command_that_installs_it(tmp_path):
    result = call(CMAKE, "-S", REPOSITORY, "-B", tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_CLI11=ON")
    assert result.returncode != 0
    assert "sudo apt-get install libcli11-dev\n" in result.stderr
