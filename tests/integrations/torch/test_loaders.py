"""DataLoader workers are part of the job: they see its tensors, and count in its budget."""

import pytest
from support.runner import MIB, ROOM

# The two workers hold 96 MiB, and copy some of the interpreter's pages.
ROOM_WITH_WORKERS = ROOM + 160 * MIB
SCENARIOS = ["no_workers", "two_workers", "persistent_workers", "mapped_data_set"]


@pytest.fixture(scope="module")
def pair(runner):
    return runner.pair("loaders.py", *SCENARIOS, room=ROOM_WITH_WORKERS)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_workers_fork_in_mid_training_and_deliver_the_same_batches(pair, scenario):
    pair.assert_same_while_moving(scenario)


def test_the_budget_covers_the_workers(pair):
    pair.tiered.assert_kept_its_budget()
    # Alone, the trainer fills the budget. So it gave way when the workers came.
    assert pair.tiered.report("no_workers")["high_water"] > pair.tiered.budget - 96 * MIB


def test_many_workers_share_a_budget_in_which_an_equal_share_is_too_small(runner):
    many = runner.pair("loaders.py", "ten_workers", room=ROOM + 360 * MIB)
    many.assert_same_while_moving("ten_workers")
    many.tiered.assert_kept_its_budget()


@pytest.fixture(scope="module")
def roomy(runner):
    scenarios = ["queued_batches", "two_workers", "ten_workers"]
    return runner.tiered("loaders.py", *scenarios, budget=3072 * MIB)


def test_batches_that_wait_in_a_queue_count_as_resident(roomy):
    notes = roomy.notes("queued_batches")
    assert notes["large"] - notes["small"] > 48 * MIB


def test_nothing_moves_when_the_job_fits_even_if_it_forks(roomy, pair):
    assert roomy.result("two_workers") == pair.stock.result("two_workers")
    roomy.assert_kept_its_budget()
    stats = roomy.stats()
    assert stats["peak_tensor_bytes"] > 320 * MIB
    assert (stats["written_bytes"], stats["read_bytes"], stats["evicted_bytes"]) == (0, 0, 0)
