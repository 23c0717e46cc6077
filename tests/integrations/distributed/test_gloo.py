"""Two gloo ranks under torchrun give stock's results inside one budget."""

import json
import re
import sys
from pathlib import Path

import pytest
from support.runner import MIB

from tierline.demo.jobs import as_size, under_tierline
from tierline.demo.measure import measure

JOBS = Path(__file__).with_name("jobs")
# For both ranks, beyond what the job needs at rest. The runtime keeps about 80 MiB of it free.
ROOM = 240 * MIB
SCENARIOS = [
    "data_parallel",
    "gradients_in_buckets",
    "fully_sharded",
    "host_optimizer",
    "larger_than_the_budget",
    "unfinished",
]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


class Ranks:
    """A finished job, with each rank's reports by scenario."""

    def __init__(self, runner, command, **variables):
        self.folder = runner.new_folder("ranks")
        variables |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        self.outside = measure(
            command, env=runner.environment | variables, cwd=self.folder, timeout=600
        )
        self.reports = [
            {each["scenario"]: each for each in map(json.loads, path.read_text().splitlines())}
            for path in sorted(self.folder.glob("reports.*"))
        ]

    def assert_ended_well(self):
        assert self.outside.status == 0, self.outside.stderr[-4000:]


@pytest.fixture(scope="module")
def stock(runner):
    job = Ranks(runner, [*TORCHRUN, JOBS / "ranks.py"])
    job.assert_ended_well()
    return job


@pytest.fixture(scope="module")
def at_rest(stock):
    """What one rank needs with the libraries, and what another rank and torchrun add to that."""
    reports = stock.reports[0]
    return {"first": reports["other_bytes"]["result"], **reports["at_rest"]["notes"]}


@pytest.fixture(scope="module")
def budget(at_rest):
    return sum(at_rest.values()) + ROOM


@pytest.fixture(scope="module")
def tiered(runner, budget):
    options = {"ram": as_size(budget), "spill": ".", "stats": "stats.json", "trace": "trace"}
    command = under_tierline([*TORCHRUN, JOBS / "ranks.py"], policy="plan", **options)
    job = Ranks(runner, command, SCENARIOS_TIERED="1")
    job.assert_ended_well()
    return job


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_each_rank_gets_stocks_result_while_its_tensors_move(stock, tiered, scenario):
    for rank in range(2):
        report = tiered.reports[rank][scenario]
        assert "error" not in report, report["error"]
        assert report["result"] == stock.reports[rank][scenario]["result"]
        assert report["after"]["read_bytes"] > report["before"]["read_bytes"]


def test_our_optimizer_clips_and_updates_shards_as_torch_does(tiered):
    (norms, apart, _), (others, *_) = (each["host_optimizer"]["result"] for each in tiered.reports)
    assert norms == others
    for ours, torchs in norms:
        assert 0.1 < ours == pytest.approx(torchs, rel=1e-4)
    # Each step moves a weight by about 1e-3.
    assert apart < 1e-6


def test_one_budget_covers_torchrun_and_both_ranks(stock, tiered, budget):
    assert tiered.outside.peak_bytes <= budget < stock.outside.peak_bytes - ROOM


def test_each_rank_reports_for_itself_and_torchrun_does_not(tiered, budget):
    written = {path.name for path in tiered.folder.iterdir() if "reports" not in path.name}
    assert written - {"store"} == {f"{a}.rank{b}" for a in ("stats.json", "trace") for b in (0, 1)}
    # What a library prints at exit may lack its last newline.
    lines = re.findall("tierline: .*", tiered.outside.stderr)
    assert all(line.startswith(("tierline: rank 0: ", "tierline: rank 1: ")) for line in lines)
    assert sum("budget that 2 ranks share" in line for line in lines) == 2, tiered.outside.stderr
    for rank in range(2):
        stats = json.loads((tiered.folder / f"stats.json.rank{rank}").read_text())
        assert (stats["rank"], stats["ranks"]) == (rank, 2)
        assert budget - ROOM < stats["peak_bytes"] <= budget


def test_ranks_that_enable_share_the_budget_until_one_dies(runner, at_rest):
    """Nothing ends the survivor, which fails by itself, and has had the other's share by then."""
    budget = at_rest["first"] + at_rest["rank"] + ROOM
    rank = 'RANK=$SLURM_PROCID WORLD_SIZE=2 MASTER_PORT=$SLURM_JOB_ID SLURM_STEP_ID= exec "$@"'
    script = [sys.executable, JOBS / "survivor.py", as_size(budget)]
    job = Ranks(runner, [JOBS / "srun", "2", "sh", "-c", rank, "sh", *script]).outside
    assert not job.timed_out
    seen = {each["scenario"]: each["result"] for each in map(json.loads, job.stdout.splitlines())}
    assert "alone 0" in seen, job.stderr
    assert job.peak_bytes <= budget
    for together in (seen["together 0"], seen["together 1"]):
        assert (together["extremes"], together["ranks"]) == ([2, 2], 2)
        assert together["read_bytes"] > 0
    both = seen["together 0"]["in_dram"] + seen["together 1"]["in_dram"]
    assert seen["alone 0"]["in_dram"] > both * 3 / 4
    assert "RuntimeError" in job.stderr and "peer" in job.stderr
