import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.integrations.commands import (
    TIERLINE,
    assert_refused,
    call,
    environment,
    fake_torch,
    output,
)

BUILD = (sys.executable, "-m", "tierline.plugin")

# Writes half of its output, waits until the test opens the gate, then writes the rest.
COMPILER = """#!/bin/sh
here=$(dirname "$0")
for word; do target=$word; done
echo "preload=$LD_PRELOAD job=$TIERLINE_JOB $*" >> "$here/calls"
printf half > "$target"
case "$*" in *-shared*) echo linking > "$here/reached"; cat "$here/gate" > /dev/null ;; esac
printf ' and half' >> "$target"
"""


@pytest.fixture
def variables(tmp_path):
    compiler = tmp_path / "my c++"
    compiler.write_text(COMPILER)
    compiler.chmod(0o755)
    (tmp_path / "gate").touch()
    return {
        "CXX": compiler,
        "TIERLINE_CACHE": tmp_path / "the cache",
        "PYTHONPATH": fake_torch(tmp_path / "site"),
    }


def links(tmp_path):
    return (tmp_path / "calls").read_text().count("-shared")


def start_builder(variables, *wrapper):
    return subprocess.Popen(
        [*wrapper, *BUILD],
        env=environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def builder_stuck_in_the_link(tmp_path, variables, *wrapper):
    for name in ("gate", "reached"):
        (tmp_path / name).unlink(missing_ok=True)
        os.mkfifo(tmp_path / name)
    builder = start_builder(variables, *wrapper)
    (tmp_path / "reached").read_text()
    (tmp_path / "reached").unlink()
    return builder


def test_the_plugin_is_built_once_for_each_torch_in_a_private_folder(tmp_path, variables):
    first, again = call(*BUILD, env=variables), call(*BUILD, env=variables)
    assert "building the plugin for torch 2.11.0" in first.stderr
    assert (again.stdout, again.stderr, links(tmp_path)) == (first.stdout, "", 1)
    assert Path(first.stdout.strip()).parent.stat().st_mode & 0o777 == 0o700

    copy = fake_torch(tmp_path / "copy")
    assert output(*BUILD, env=variables | {"PYTHONPATH": copy}) == first.stdout
    (copy / "torch/lib/libc10.so").write_text("rebuilt")
    assert output(*BUILD, env=variables | {"PYTHONPATH": copy}) != first.stdout


def test_processes_that_start_together_share_one_build(tmp_path, variables):
    builders = [builder_stuck_in_the_link(tmp_path, variables)]
    builders += [start_builder(variables) for _ in range(3)]
    greetings = [rival.stderr.readline() for rival in builders[1:]]
    (tmp_path / "gate").write_text("")
    (path,) = {builder.communicate()[0].strip() for builder in builders}
    assert all("waiting" in greeting for greeting in greetings)
    assert Path(path).read_text() == "half and half"
    assert links(tmp_path) == 1


def test_a_killed_build_leaves_nothing_that_is_used(tmp_path, variables):
    builder = builder_stuck_in_the_link(tmp_path, variables)
    os.killpg(builder.pid, signal.SIGKILL)
    builder.communicate()
    (tmp_path / "gate").unlink()

    plugin = Path(output(*BUILD, env=variables).strip())
    assert plugin.read_text() == "half and half"
    assert {path.name for path in plugin.parent.iterdir()} == {plugin.name, "lock"}


def test_the_compiler_runs_outside_the_job(tmp_path, variables):
    builder = builder_stuck_in_the_link(tmp_path, variables, TIERLINE, "run", "--")
    descendants = [child.name() for child in psutil.Process(builder.pid).children(recursive=True)]
    (tmp_path / "gate").write_text("")
    builder.communicate()
    assert variables["CXX"].name not in descendants
    calls = (tmp_path / "calls").read_text().splitlines()
    assert all(line.startswith("preload= job= ") for line in calls)


@pytest.mark.parametrize("levels_up", range(4))
def test_a_plugin_that_others_could_replace_is_not_used(variables, levels_up):
    library = Path(output(*BUILD, env=variables).strip())
    (library, *library.parents)[levels_up].chmod(0o777)
    assert_refused(call(*BUILD, env=variables), "another user", "TIERLINE_CACHE")


def test_a_new_cache_is_private_whatever_the_umask(tmp_path, variables):
    output(*BUILD, env=variables | {"TIERLINE_CACHE": tmp_path / "new/cache"}, umask=0)
    assert (tmp_path / "new").stat().st_mode & 0o777 == 0o700


def test_a_cache_that_cannot_be_made_is_refused(tmp_path, variables):
    result = call(*BUILD, env=variables | {"TIERLINE_CACHE": tmp_path / "gate/cache"})
    assert_refused(result, "cannot write", "TIERLINE_CACHE")


def test_without_a_compiler_only_a_cached_plugin_serves(tmp_path, variables):
    bare = variables | {"CXX": None, "PATH": tmp_path}
    assert_refused(call(*BUILD, env=bare), "no C++ compiler", "install g++")
    assert output(*BUILD, env=variables) == output(*BUILD, env=bare)


def test_a_failed_build_names_the_error_and_keeps_the_log(tmp_path, variables):
    variables["CXX"].write_text("#!/bin/sh\necho noise; echo 'a.cc:1: error: no hook'; exit 1\n")
    result = call(*BUILD, env=variables)
    (log,) = variables["TIERLINE_CACHE"].glob("*/build.log")
    _progress, message = result.stderr.splitlines()
    assert result.returncode == 1
    assert "torch 2.11.0 (a.cc:1: error: no hook)" in message
    assert str(log) in message
    assert "noise" in log.read_text()
