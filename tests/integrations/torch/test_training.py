"""Training gives stock's weights after every step, whatever the loop does."""

import pytest
from support.runner import MIB


@pytest.fixture(scope="module")
def pair(runner):
    return runner.pair("training.py")


def test_the_budget_holds_throughout(pair):
    assert pair.stock.outside.peak_bytes > pair.tiered.budget
    pair.tiered.assert_kept_its_budget()


def test_the_model_learns_and_equals_stock_after_every_step(pair):
    pair.assert_same_while_moving("adamw")
    losses, weights = zip(*pair.tiered.result("adamw"), strict=True)
    assert len(set(weights)) == len(weights)
    assert losses[-1] < losses[0] / 2


def test_by_default_cold_code_gives_its_room_to_tensors(runner, pair):
    default = runner.varied({"TIERLINE_KEEP_CODE": None})
    job = default.tiered("training.py", "adamw", "clipping", budget=pair.tiered.budget)
    job.assert_kept_its_budget()
    for scenario in ("adamw", "clipping"):
        assert job.result(scenario) == pair.stock.result(scenario)
    others = [each.report("clipping")["after"]["other_bytes"] for each in (job, pair.tiered)]
    assert others[0] < others[1] - 64 * MIB


def test_cold_code_also_gives_way_before_anything_has_been_evicted(runner):
    default = runner.varied({"TIERLINE_KEEP_CODE": None})
    grown = default.pair("endings.py", "grows_without_tensors", room=96 * MIB)
    assert grown.stock.outside.peak_bytes > grown.tiered.budget
    grown.tiered.assert_kept_its_budget()


@pytest.mark.parametrize(
    "optimizer", ["sgd_with_momentum", "adafactor", "muon", "own_optimizer", "host_adamw"]
)
def test_any_optimizer_works_unchanged(pair, optimizer):
    pair.assert_same_while_moving(optimizer)


@pytest.mark.parametrize("optimizer", ["foreach_adamw", "fused_adamw"])
def test_one_optimizer_call_may_name_more_than_fits(pair, optimizer):
    pair.assert_same_while_moving(optimizer)


def test_our_updates_wait_for_their_first_reader_whoever_that_is(pair):
    pair.assert_same_while_moving("host_adamw_readers")
    *after_one_read, after_fork = pair.tiered.notes("host_adamw_readers")["updates_left"]
    assert min(after_one_read) >= 19
    assert after_fork == 0


def test_edits_through_data_survive_the_next_step(pair):
    pair.assert_same_while_moving("edits_through_data")


def test_loss_scaling_skips_the_steps_that_stock_skips(pair):
    pair.assert_same_while_moving("loss_scaling")
    history = pair.tiered.result("loss_scaling")
    assert [step["scale"] for step in history] == [1024, 512, 512, 256, 256]
    assert len({step["weights"] for step in history}) == 3


def test_clipping_finds_the_same_global_norm(pair):
    pair.assert_same_while_moving("clipping")
    assert all(step["norm"] > 0.01 for step in pair.tiered.result("clipping"))


def test_a_schedule_and_thawed_parameters_give_the_same_weights(pair):
    pair.assert_same_while_moving("schedule_and_thaw")


def test_memory_and_spill_stay_flat_over_1000_steps_with_idle_experts(pair):
    pair.assert_same_while_moving("idle_experts")
    early, late = pair.tiered.notes("idle_experts")["footprints"]
    assert early["disk"] > 0
    # Each step makes more than 0.5 MiB of gradient, so a leak of those would be 300 MiB.
    for figure in ("tensors", "other", "spilled", "disk"):
        assert late[figure] - early[figure] < 16 * MIB, figure
