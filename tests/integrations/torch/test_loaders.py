"""DataLoader workers are part of the job: they see its tensors, and count in its budget."""

import pytest
from support.runner import MIB, ROOM

# The two workers hold 96 MiB, and copy some of the interpreter's pages.
ROOM_WITH_WORKERS = ROOM + 160 * MIB


@pytest.fixture(scope="module")
def pair(runner):
    return runner.pair("loaders.py", room=ROOM_WITH_WORKERS)


@pytest.mark.parametrize("scenario", ["no_workers", "two_workers", "persistent_workers"])
def test_workers_fork_in_mid_training_and_deliver_the_same_batches(pair, scenario):
    pair.assert_same_while_moving(scenario)


def test_the_budget_covers_the_workers(pair):
    pair.tiered.assert_kept_its_budget()
    # Alone, the trainer fills the budget. So it gave way when the workers came.
    assert pair.tiered.report("no_workers")["high_water"] > pair.tiered.budget - 96 * MIB


def test_nothing_moves_when_the_job_fits_even_if_it_forks(runner, pair):
    job = runner.tiered("loaders.py", "two_workers", budget=4096 * MIB)
    assert job.result("two_workers") == pair.stock.result("two_workers")
    job.assert_kept_its_budget()
    stats = job.stats()
    assert stats["peak_tensor_bytes"] > 320 * MIB
    assert (stats["written_bytes"], stats["read_bytes"], stats["evicted_bytes"]) == (0, 0, 0)
