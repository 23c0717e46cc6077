import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.integrations.commands import TIERLINE, assert_refused, call, environment, output

RUN = (TIERLINE, "run")


def variables_of(*command, **arguments):
    entries = output(*command, "env", "-0", **arguments).split("\0")[:-1]
    return dict(entry.split("=", 1) for entry in entries)


def start(*command):
    return subprocess.Popen(
        command, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def test_input_output_and_status_are_the_commands_own():
    result = call(*RUN, "--", "sh", "-c", "cat; echo oops >&2; exit 42", input="hello")
    assert (result.returncode, result.stdout, result.stderr) == (42, "hello", "oops\n")


@pytest.mark.parametrize("separator", [["--"], []])
def test_the_commands_words_arrive_as_typed(separator):
    words = ["[1,2]", "", "--", "--ram", "doctor", "++", "a b", "$HOME", "--help"]
    printed = output(*RUN, "-q", "--ram", "2 GB", *separator, "printf", r"%s\0", *words)
    assert printed.split("\0")[:-1] == words


def test_no_signal_is_left_ignored_or_blocked():
    masks = ("grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status")
    assert output(*RUN, "--", *masks) == output(*masks)


def test_the_environment_gains_only_what_tierline_needs():
    # In the C locale, a Python entry point would leave LC_CTYPE behind.
    given = {"LANG": "C", "LC_ALL": None, "LC_CTYPE": None, "PYTHONPATH": "/mine"}
    plain = variables_of(env=given)
    inside = variables_of(*RUN, "--", env=given)
    changed = {name for name, _ in inside.items() ^ plain.items()}
    assert {name for name in changed if not name.startswith("TIERLINE_")} == {
        "LD_PRELOAD",
        "PYTHONPATH",
    }
    assert inside["PYTHONPATH"].endswith(":/mine")
    assert "TIERLINE_RAM" not in inside


def test_a_switch_that_is_turned_off_overrides_its_variable():
    inherited = {"TIERLINE_HOST_OPTIMIZER": "1"}
    assert "HOST_OPTIMIZER" in output(*RUN, "--", "env", env=inherited)
    assert "HOST_OPTIMIZER" not in output(*RUN, "--host-optimizer=0", "--", "env", env=inherited)


def test_options_mean_the_same_to_every_process_of_the_job(tmp_path):
    for name in ("a, b", "c:1G"):
        (tmp_path / name).mkdir()
    options = ("--ram=1.5g", "--spill", "a, b:2G", "--spill", "c:1G", "--stats", "s.json")
    options += ("--spill-rate", "500M/s", "--")
    outer = variables_of(*RUN, *options, cwd=tmp_path)
    assert outer["TIERLINE_RAM"] == str(3 << 29)
    assert outer["TIERLINE_SPILL"] == f"{tmp_path}/a, b/:{2 << 30},{tmp_path}/c:1G/"
    assert outer["TIERLINE_STATS"] == f"{tmp_path}/s.json"
    assert outer["TIERLINE_SPILL_RATE"] == str(500 << 20)

    nested = variables_of(*RUN, *options, "env", "-C", "/", *RUN, "--", cwd=tmp_path)
    for name in ("TIERLINE_RAM", "TIERLINE_SPILL", "TIERLINE_STATS", "LD_PRELOAD", "PYTHONPATH"):
        assert nested[name] == outer[name]


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        (["--ram", "lots"], ["--ram", "'lots'", "such as 2G"]),
        (["--ram", "8"], ["no unit", "8G"]),
        (["--ram"], ["--ram", "--help"]),
        (["--spill", "absent"], ["absent' does not exist", "create it"]),
        (["--spill", "/dev/shm"], ["tmpfs", "local disk"]),
        (["--stats", "absent/s.json"], ["--stats", "does not exist"]),
        (["--vram", "20"], ["--vram", "20G"]),
        (["--pmem", "absent"], ["--pmem", "does not exist", "DAX file system"]),
        (["--far-node", "999"], ["--far-node", "no node 999"]),
        (["--host-optimizer=maybe"], ["--host-optimizer", "neither on nor off"]),
        (["--policy", "fifo"], ["not a policy", "learned"]),
        (["--model", "absent"], ["--model", "absent", "missing"]),
        (["--model", __file__], ["test_run.py", "not a Tierline model"]),
        (["--rma=2G"], ["--rma", "--help"]),
    ],
)
def test_a_bad_option_gets_one_message_and_nothing_runs(tmp_path, options, phrases):
    assert_refused(call(*RUN, *options, "--", "touch", "ran", cwd=tmp_path), *phrases)
    assert not (tmp_path / "ran").exists()


def test_a_read_only_spill_folder_is_refused(tmp_path):
    tmp_path.chmod(0o555)
    # Root may write anywhere, unless it gives that right up.
    humble = ("setpriv", "--bounding-set=-dac_override") if os.geteuid() == 0 else ()
    assert_refused(call(*humble, *RUN, "--spill", tmp_path, "--", "true"), "read-only")


def test_a_budget_below_what_torch_alone_needs_is_refused():
    result = call(*RUN, "--ram", "50M", "--", sys.executable, "-c", "import torch; print('ran')")
    assert_refused(result, "50.00 MiB", "--ram")
    assert result.stdout == ""


def test_a_command_that_cannot_run_gets_a_shells_status(tmp_path):
    (tmp_path / "train.py").touch()
    for command, status, phrase in [
        (["no-such-program"], 127, "not found"),
        (["./train.py"], 126, "python ./train.py"),
        ([], 2, "no command"),
    ]:
        result = call(*RUN, "--", *command, cwd=tmp_path)
        assert_refused(result, phrase)
        assert result.returncode == status


SPILL_AND_WAIT = """
import json, time, tierline
held = [bytearray(b"x") * (64 << 20) for _ in range(4)]
print(json.dumps(tierline.stats()), flush=True)
time.sleep(600)
"""


def spilling_job(folder):
    job = start(
        *RUN, "--ram", "128M", "--spill", folder, "--", sys.executable, "-c", SPILL_AND_WAIT
    )
    assert json.loads(job.stdout.readline())["written_bytes"] > 0
    return job


def test_ctrl_c_interrupts_a_spilling_job_as_it_would_python(tmp_path):
    with spilling_job(tmp_path) as job:
        job.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in job.stderr.read()
    assert job.returncode == -signal.SIGINT


def test_no_spill_file_outlives_kill_9(tmp_path):
    with spilling_job(tmp_path) as job:
        held = [os.readlink(link) for link in Path(f"/proc/{job.pid}/fd").iterdir()]
        job.kill()
    assert any(name.startswith(f"{tmp_path}/") for name in held)
    assert job.returncode == -signal.SIGKILL
    assert list(tmp_path.iterdir()) == []


@pytest.fixture(scope="module")
def static_program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("static")
    (folder / "main.c").write_text("int main(void) { return 9; }")
    output("cc", "-static", folder / "main.c", "-o", folder / "launcher")
    return folder / "launcher"


def test_a_static_program_runs_after_a_warning_that_it_has_no_budget(static_program, tmp_path):
    script = tmp_path / "script"
    script.write_text(f"#!{static_program} -x\n")
    script.chmod(0o755)
    for command in ("launcher", script):
        path = f"{static_program.parent}:{os.environ['PATH']}"
        result = call(*RUN, "--", command, env={"PATH": path})
        assert_refused(result, f"'{static_program}' is linked statically", "without a budget")
        assert result.returncode == 9


def test_a_setuid_program_is_refused_if_it_would_change_the_user(tmp_path):
    program = shutil.which("su")
    if os.geteuid() == 0:
        assert call(*RUN, "--", program, "--version").returncode == 0
        program = shutil.copy("/bin/true", tmp_path)
        os.chown(program, 65534, -1)
        os.chmod(program, 0o4755)
    if os.statvfs(program).f_flag & os.ST_NOSUID:
        pytest.skip("this file system ignores setuid")
    assert_refused(call(*RUN, "--", program, "--version"), "is setuid", "no budget")


def test_a_program_starts_children_on_a_machine_without_cuda():
    script = """
import ctypes, os, subprocess, sys
held = bytearray(8 << 20)
assert not hasattr(ctypes.CDLL(None), "cudaMalloc")
assert "cuda" not in open("/proc/self/maps").read()
assert os.system("exit 3") >> 8 == 3
subprocess.run([sys.executable, "-c", "print(len(bytearray(8 << 20)))"], check=True)
"""
    assert output(*RUN, "--", sys.executable, "-c", script) == f"{8 << 20}\n"
