"""Checkpoints of managed tensors, in a budget that is too small for them."""

from pathlib import Path

import pytest
from support.runner import MIB, ROOM

JOB = Path(__file__).parent / "jobs/budget.py"


@pytest.fixture(scope="module")
def stock(runner):
    return runner.stock(JOB, "resumed")


@pytest.fixture(scope="module")
def job(runner, stock):
    return runner.tiered(JOB, budget=stock.other_bytes() + ROOM, policy="plan")


def test_a_resumed_run_equals_the_unbroken_one_with_and_without_tierline(stock, job):
    runs = stock.result("resumed")
    assert runs["resumed"] == runs["unbroken"]
    assert job.result("resumed") == runs
    assert job.growth("resumed", "evicted_bytes") > 0


def test_each_save_holds_the_values_of_its_own_moment(job):
    assert job.result("moments") == [list(range(base, base + 6)) for base in (0, 100, 200)]


def test_only_what_changed_is_written_again(job):
    assert job.result("frozen_base") == [[0, 11, 2], [4]]
    reports = job.notes("frozen_base")["reports"]
    assert [report["linked_bytes"] // MIB for report in reports] == [0, 48, 48, 32]
    assert [report["written_bytes"] // MIB for report in reports[1:3]] == [0, 0]


def test_a_load_larger_than_the_budget_stays_backed_by_its_checkpoint(job):
    notes = job.notes("larger_than_the_budget")
    assert notes["spilled"] < 16 * MIB
    assert notes["left_in_files"] > 0


def test_training_after_a_load_leaves_the_checkpoint_as_it_was(job):
    assert job.result("resumed")["step_in_checkpoint"] == 2
    assert job.result("larger_than_the_budget")["reloaded"] == [0, 4, 8, 12]


def test_loaded_tensors_survive_the_deletion_of_their_checkpoint(job):
    expected = [number + 100 * (number % 4 == 0) for number in range(16)]
    assert job.result("larger_than_the_budget")["after_deletion"] == expected


def test_a_checkpoint_larger_than_the_budget_can_be_exported(job):
    assert job.result("exported") == [list(range(12))] * 2


def test_a_worker_that_forks_during_a_save_disturbs_nothing_and_may_save_too(job):
    assert job.result("forks") == [[1, 1], [0, 1, 2, 3], [1]]


def test_a_thousand_saves_leave_descriptors_mappings_and_disk_use_flat(job):
    assert job.result("rotation") == [["step-998", "step-999"], [1000]]
    early, late = job.notes("rotation")["usage"]
    for figure in ("descriptors", "files", "disk"):
        assert late[figure] <= early[figure], figure
    # The threads that waited for the last saves may not have ended yet, and have stacks.
    assert late["threads"] <= early["threads"] + 3
    assert late["mappings"] <= early["mappings"] + 32


def test_saving_and_resuming_stay_inside_the_budget(job):
    job.assert_kept_its_budget()
