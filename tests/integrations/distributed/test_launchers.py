"""Ranks that each start `tierline run` share one budget and its drives, and nobody else does."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.runner import MIB

from tests.integrations.commands import TIERLINE, environment
from tests.integrations.distributed.test_gloo import JOBS, TORCHRUN
from tierline.demo.measure import measure

STEP = {
    "SLURM_JOB_ID": os.getpid(),
    "SLURM_STEP_ID": 0,
    "SLURM_NTASKS": 2,
    "SLURM_STEP_NUM_TASKS": 2,
    "SLURM_PROCID": 0,
}
# Nothing listens there.
TORCH = {"WORLD_SIZE": 2, "RANK": 0, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": os.getpid()}
NAME_TABLE = ["sh", "-c", "stat -L -c %i $TIERLINE_JOB; cat"]
OBEY = """
import json, sys, tierline
held = [bytearray(2 << 20)]
for line in sys.stdin:
    exec(line)
    print(json.dumps(tierline.stats()), flush=True)
"""


@pytest.fixture
def start():
    """Starts a command under `tierline run`. It lasts until its input is closed."""

    def one(variables, *words, prefix=()):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*prefix, TIERLINE, "run", *map(str, words)]
        process = subprocess.Popen(command, env=environment(**variables), text=True, **pipes)
        return stack.enter_context(process)

    with contextlib.ExitStack() as stack:
        yield one


def table_of(process):
    return int(process.stdout.readline())


def start_ranks(start, *options):
    command = [sys.executable, "-c", OBEY]
    return [start(STEP | {"SLURM_PROCID": rank}, *options, "--", *command) for rank in range(2)]


def tell(rank, code=""):
    """The rank's statistics after the code, or nothing if it has been stopped."""
    print(code, file=rank.stdin, flush=True)
    return json.loads(rank.stdout.readline() or "null")


def hold(rank, mebibytes):
    return tell(rank, f"held = [bytearray(b'x') * (8 << 20) for _ in range({mebibytes // 8})]")


def on_disk(folder, *ranks):
    links = [link for rank in ranks for link in Path(f"/proc/{rank.pid}/fd").iterdir()]
    return sum(link.stat().st_blocks * 512 for link in links if is_in(folder, link))


def is_in(folder, link):
    with contextlib.suppress(FileNotFoundError):
        return os.readlink(link).startswith(f"{folder}/")


@pytest.mark.parametrize("launcher", ["srun", "torchrun"])
def test_ranks_share_one_budget_and_report_one_by_one(tmp_path, launcher):
    count = 4 if launcher == "srun" else 2
    launch = [JOBS / "srun", "4"] if launcher == "srun" else [*TORCHRUN, "--no-python"]
    # Alone, each would fit.
    options = ["--ram=200M", "--spill=.", "--stats=stats", "--trace=trace"]
    command = [*launch, TIERLINE, "run", *options, sys.executable, JOBS / "holder.py", str(count)]
    job = measure(command, env=environment(), cwd=tmp_path, timeout=600)
    assert job.status == 0, job.stderr
    # torchrun itself is outside the budget, and larger.
    assert launcher == "torchrun" or job.peak_bytes <= 200 * MIB
    stats = [json.loads((tmp_path / f"stats.rank{rank}").read_text()) for rank in range(count)]
    assert [(each["rank"], each["ranks"]) for each in stats] == [(n, count) for n in range(count)]
    assert sum(each["read_bytes"] for each in stats) > 0
    assert len(list(tmp_path.glob("trace.rank*"))) == count
    assert job.stderr.count(f"of a 200.00 MiB budget that {count} ranks share") == count


def test_ranks_that_start_at_the_same_moment_meet(start):
    ranks = [start(STEP | {"SLURM_PROCID": rank}, *NAME_TABLE) for rank in range(24)]
    assert len({table_of(rank) for rank in ranks}) == 1


@pytest.mark.parametrize(
    ("first", "change", "shared"),
    [
        (STEP, {"SLURM_PROCID": 1}, True),
        (STEP, {"SLURM_JOB_ID": 0}, False),
        (STEP, {"SLURM_STEP_ID": 1}, False),
        (STEP, {"TIERLINE_GROUP": "mine"}, False),
        (STEP | {"SLURM_STEP_NUM_TASKS": 1}, {}, False),  # srun --pty bash
        (STEP | {"SLURM_STEP_NUM_TASKS": None, "SLURM_STEP_ID": None}, {}, False),  # sbatch
        (STEP | {"SLURM_STEP_ID": 4294967290}, {}, False),  # salloc
        (TORCH, {"RANK": 1}, True),
        (TORCH, {"MASTER_PORT": 0}, False),
        (TORCH, {"TORCHELASTIC_ERROR_FILE": "/run/attempt_1/0/error.json"}, False),
        (TORCH | {"WORLD_SIZE": 1}, {}, False),
        ({"TIERLINE_GROUP": os.getpid()}, {}, True),
    ],
)
def test_only_the_ranks_of_one_job_meet(start, first, change, shared):
    table = table_of(start(first, *NAME_TABLE))
    assert (table_of(start(first | change, *NAME_TABLE)) == table) == shared


def test_another_users_job_of_the_same_name_is_another_job(start):
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    if subprocess.run([*nobody, TIERLINE, "--version"], capture_output=True).returncode != 0:
        pytest.skip("needs root, and a checkout that others can read")
    own = table_of(start(STEP, *NAME_TABLE))
    assert table_of(start(STEP, *NAME_TABLE, prefix=nobody)) != own
    later = STEP | {"SLURM_STEP_ID": 1}
    theirs = table_of(start(later, *NAME_TABLE, prefix=nobody))
    assert table_of(start(later, *NAME_TABLE)) != theirs


def test_what_an_earlier_job_has_left_running_is_not_joined(start):
    earlier = start(TORCH, "sh", "-c", "stat -L -c %i $TIERLINE_JOB; exec 3<&0; cat <&3 &")
    table = table_of(earlier)
    earlier.wait()
    assert table_of(start(TORCH, *NAME_TABLE)) != table


def test_children_stay_in_the_job_once_its_first_process_has_exited(start):
    late = "while kill -0 $first 2>/dev/null; do sleep 0.05; done"
    maps = "held = bytearray(2 << 20); print(open('/proc/self/maps').read())"
    script = f'first=$$; stat -L -c %i $TIERLINE_JOB; ({late}; exec "$@") &'
    job = start({}, "sh", "-c", script, "sh", sys.executable, "-c", maps)
    table = table_of(job)
    job.wait()
    assert {int(line.split()[4]) for line in job.stdout if "tierline-job" in line} == {table}


def test_a_rank_that_another_starts_from_its_os_environ_joins_it(tmp_path):
    """As Lightning does it. The first has called `enable` before there was any sign of ranks."""
    join = "from tierline import _runtime, stats; _runtime.start([{}])"
    second = join.format("") + "; print(stats()['budget_bytes'])"
    first = join.format("('ram', b'300M')") + "; import os, subprocess, sys"
    first += "; rank = dict(LOCAL_RANK='1', WORLD_SIZE='2', MASTER_PORT=str(os.getpid()))"
    first += f"; subprocess.run([sys.executable, '-c', {second!r}], env=os.environ | rank)"
    assert measure([sys.executable, "-c", first]).stdout == f"{300 * MIB}\n"


def test_ranks_agree_on_the_default_budget_and_on_the_lowest_that_is_given(start):
    first, second = start_ranks(start)
    default = hold(first, 256)["budget_bytes"]
    assert tell(second)["budget_bytes"] == default
    tell(first, "tierline._runtime.start([('ram', b'3G')])")
    tell(second, "tierline._runtime.start([('ram', b'2G')]); import time; time.sleep(0.3)")
    assert tell(first)["budget_bytes"] == 2048 * MIB


def test_a_spill_folders_limit_is_for_all_ranks_together(start, tmp_path):
    first, second = start_ranks(start, "--ram=128M", f"--spill={tmp_path}:200M")
    # Each in turn needs most of it.
    for rank in (first, second, first):
        assert hold(rank, 192), rank.stderr.read()
        assert 100 * MIB < on_disk(tmp_path, first, second) <= 201 * MIB
        hold(rank, 0)

    hold(first, 192)
    assert hold(second, 192) is None
    assert second.wait() == 1
    assert f"no space is left to spill to in {tmp_path}" in second.stderr.read()
    assert not list(tmp_path.iterdir())


def test_a_killed_rank_leaves_its_memory_and_its_spill_space_to_the_others(start, tmp_path):
    first, second = start_ranks(start, "--ram=128M", f"--spill={tmp_path}:200M")
    tell(second)
    hold(first, 192)
    first.kill()
    # Nobody has waited for it yet.
    os.waitid(os.P_PID, first.pid, os.WEXITED | os.WNOWAIT)
    stats = hold(second, 192)
    assert stats, second.stderr.read()
    assert stats["tiers"][0]["bytes"] > 64 * MIB
