"""Where the pages of a job that jumps about are, by the kernel's page tables and counters."""

import json
import os

import pytest

from tests.guest.kernel import MIB, traffic
from tests.guest.running import job, report_of
from tierline.demo.jobs import under_tierline

BUDGET = 128 * MIB
TABLE = job("table", 20_000, 0)
PMEM = os.environ["TIERLINE_TEST_PMEM"]


@pytest.fixture(scope="module")
def stock():
    return report_of(TABLE)


@pytest.mark.parametrize(
    ("medium", "options"),
    [
        pytest.param("node1", {}, id="default"),
        pytest.param("node1", {"far-node": 1}, id="far-node"),
        pytest.param("nvdimm", {"far-node": "none", "pmem": PMEM}, id="pmem"),
    ],
)
def test_the_overflow_is_used_in_place_on_the_far_medium(stock, medium, options, tmp_path):
    disk, stats = traffic("vda"), tmp_path / "stats.json"
    seen = report_of(under_tierline(TABLE, ram=f"{BUDGET // MIB}M", stats=stats, **options))
    print({key: seen[key] for key in ("mapped", "taken")})
    assert seen["sums"] == stock["sums"]
    overflow = seen["size"] - BUDGET
    assert seen["mapped"].keys() <= {"node0", medium}
    assert seen["mapped"].get("node0", 0) <= BUDGET
    assert seen["mapped"][medium] >= overflow
    assert seen["taken"][medium] >= overflow
    assert (traffic("vda") - disk)["read"] < MIB
    # It is written once, and next to nothing comes back.
    moved = json.loads(stats.read_text())
    assert moved["read_bytes"] < seen["size"] / 2
    assert moved["written_bytes"] < seen["size"] * 3 / 2
