"""What the runtime learns about a job, where it puts the bytes, and what it says at the end."""

import re

import pytest
from support.runner import MIB


@pytest.fixture(scope="module")
def folders(runner):
    return [runner.new_folder("spill"), runner.new_folder("spill")]


@pytest.fixture(scope="module")
def pair(runner, folders):
    return runner.pair(
        "placement.py", spill=folders, trace=runner.folder / "job.trace", policy="plan"
    )


@pytest.fixture(scope="module")
def steady_step(pair):
    """The runtime's figures at four moments of the sixth step."""
    return pair.tiered.notes("steps_and_evaluation")["before_evaluation"]


def planned_share(step):
    def growth(figure):
        return step["end"][figure] - step["start"][figure]

    return growth("planned_operators") / growth("operators")


def tier(stats, name):
    [found] = [tier for tier in stats["tiers"] if tier["name"] == name]
    return found


def test_the_budget_holds_throughout(pair):
    assert pair.stock.outside.peak_bytes > pair.tiered.budget
    pair.tiered.assert_kept_its_budget()


def test_steps_are_found_without_hints(steady_step):
    assert steady_step["end"]["steps"] - steady_step["start"]["steps"] == 1
    assert 4 <= steady_step["end"]["steps"] <= 6


@pytest.mark.parametrize(
    ("moment", "lifetime", "mebibytes"),
    [
        ("forward", "parameter", 64),
        ("forward", "optimizer_state", 128),
        ("forward", "cached", 16),
        # The input of each trained layer, every tanh, and the difference that the loss squares.
        ("forward", "activation", (16 + 20 + 1) / 2),
        ("forward", "gradient", 0),
        ("backward", "gradient", 64),
        ("backward", "activation", 0),
    ],
)
def test_tensors_get_their_lifetime_class(steady_step, moment, lifetime, mebibytes):
    by_tier = steady_step[moment]["classes"].get(lifetime, {})
    assert sum(by_tier.values()) / MIB == pytest.approx(mebibytes, abs=2)


def test_a_steady_step_is_planned_and_fetched_ahead(steady_step):
    assert planned_share(steady_step) > 0.9
    assert steady_step["end"]["prefetched_bytes"] > steady_step["start"]["prefetched_bytes"]


def test_the_plan_survives_evaluation_and_generation(pair):
    pair.assert_same_while_moving("steps_and_evaluation")
    assert planned_share(pair.tiered.notes("steps_and_evaluation")["after_evaluation"]) > 0.9


def test_clean_copies_are_not_written_again(pair):
    pair.assert_same_while_moving("read_only_passes")
    size = pair.tiered.notes("read_only_passes")["size"]
    assert pair.tiered.growth("read_only_passes", "evicted_bytes") > 2 * size
    assert pair.tiered.growth("read_only_passes", "written_bytes") < 1.05 * size


def test_spilled_bytes_are_not_in_the_page_cache(pair):
    notes = pair.tiered.notes("read_only_passes")
    assert notes["files"] >= 2
    assert notes["cached"] < MIB


@pytest.mark.parametrize("scenario", ["mapped_by_safetensors", "mapped_by_torch_load"])
def test_mapped_weights_are_evicted_without_a_write_and_keep_their_edits(pair, scenario):
    pair.assert_same_while_moving(scenario)
    notes = pair.tiered.notes(scenario)
    assert tier(notes["read"], "mapped files")["bytes"] > notes["size"] / 4
    assert notes["read"]["written_bytes"] - notes["start"]["written_bytes"] < notes["size"] / 10


def test_small_tensors_move_when_there_are_many(pair):
    pair.assert_same_while_moving("many_small_tensors")


def test_a_pinned_tensor_stays_while_its_neighbour_leaves(pair):
    pair.assert_same_while_moving("pinning")
    notes = pair.tiered.notes("pinning")
    assert (notes["pinned"], notes["loose"]) == (1, 0)


def test_a_pinned_tensor_just_over_a_power_of_two_takes_its_own_size(pair):
    notes = pair.tiered.notes("pinning")
    assert notes["taken"] == pytest.approx(notes["size"], abs=2 * MIB)


def test_pinning_more_than_fits_is_refused_and_harms_nothing(pair):
    pair.assert_same_while_moving("pinning_too_much")
    assert "ram" in pair.tiered.notes("pinning_too_much")["refusal"]


def test_two_spill_folders_share_the_traffic_and_end_empty(pair, folders):
    stats = pair.tiered.stats()
    for folder in folders:
        assert tier(stats, str(folder))["written_bytes"] > stats["written_bytes"] / 10
        assert tier(stats, str(folder))["read_bytes"] > 0
        assert not list(folder.iterdir())


def test_the_trace_holds_every_operator_compactly(pair, runner):
    operators = pair.tiered.stats()["operators"]
    assert operators < (runner.folder / "job.trace").stat().st_size < 200 * operators


def test_the_runtimes_own_peak_is_close_to_the_kernels(pair):
    peak = pair.tiered.outside.peak_bytes
    assert pair.tiered.stats()["peak_bytes"] == pytest.approx(peak, rel=0.05)


def test_one_closing_summary_gives_peak_classes_stalls_and_wear(pair):
    summary = pair.tiered.outside.stderr
    for topic in ("peak", "stall", "(a|per) day"):
        assert re.search(topic, summary), summary
    assert len(re.findall("(a|per) day", summary)) == 1
    at_peak = pair.tiered.stats()["classes_at_peak"]
    largest = max(at_peak, key=lambda name: sum(at_peak[name].values()))
    assert re.search(largest.replace("_", "."), summary), summary
