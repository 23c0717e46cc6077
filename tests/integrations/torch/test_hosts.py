"""An unprivileged job without Docker's denied calls, huge pages, locked memory or direct I/O, in a
folder whose name has a space and an accent."""

import json
import sys

import pytest
from support import seccomp
from support.runner import MIB

from tests.integrations.commands import TIERLINE, output

LAUNCHER = [sys.executable, "-I", seccomp.__file__]
SCENARIO = "read_only_passes"


@pytest.fixture(scope="module")
def pair(unprivileged_runner):
    return unprivileged_runner.behind(LAUNCHER, "mes données").pair("placement.py", SCENARIO)


def test_the_result_is_right_and_the_budget_holds(pair):
    pair.assert_same_while_moving(SCENARIO)
    pair.tiered.assert_kept_its_budget()


def test_what_is_spilled_does_not_stay_in_the_page_cache(pair):
    """Transfers that are under way do pass through it."""
    assert pair.tiered.notes(SCENARIO)["cached"] < 16 * MIB


def test_doctor_names_what_costs_speed(plugin_built):
    report = json.loads(output(*LAUNCHER, TIERLINE, "doctor", "--json"))
    notes = {each["name"]: each["detail"] for each in report["findings"] if each["status"] != "ok"}
    assert "slower" in notes["huge pages"]
    assert "no direct I/O" in notes["spill"]
