"""Weights that are larger than the room for them: mapped, cast while loading, and under LoRA."""

from itertools import pairwise

import pytest
from support.runner import MIB, ROOM, Pair

GENERATING = ["mapped", "cast"]
SCENARIOS = [*GENERATING, "lora"]


@pytest.fixture(scope="module")
def pair(runner):
    stock = runner.stock("weights.py", runner.folder)
    budget = stock.other_bytes() + ROOM
    return Pair(stock, runner.tiered("weights.py", runner.folder, *SCENARIOS, budget=budget))


def rises(pair, name, figure):
    """For each token after the prompt's, or for each step after the first."""
    marks = pair.tiered.notes(name)["marks"][1 if name in GENERATING else 0 :]
    return [after[figure] - before[figure] for before, after in pairwise(marks)]


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_results_are_those_of_stock(pair, name):
    assert pair.tiered.notes(name)["size"] > 1.5 * ROOM
    pair.assert_same_while_moving(name)


def test_the_budget_holds(pair):
    pair.tiered.assert_kept_its_budget()


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_weights_are_not_in_the_page_cache(pair, name):
    assert pair.stock.notes(name)["cached"] > 100 * MIB
    assert pair.tiered.notes(name)["cached"] < 16 * MIB


def test_mapped_weights_are_never_written(pair):
    assert pair.tiered.growth("mapped", "written_bytes") < pair.tiered.notes("mapped")["size"] / 2


@pytest.mark.parametrize("name", SCENARIOS)
def test_later_tokens_and_steps_write_no_weights(pair, name):
    assert max(rises(pair, name, "written_bytes")[1:]) < pair.tiered.notes(name)["size"] / 4


@pytest.mark.parametrize("name", SCENARIOS)
def test_weights_are_fetched_ahead_while_the_cache_grows(pair, name):
    """A thread that overtakes the disk reads on demand, so the plan is judged by its operators."""
    planned, operators = (
        rises(pair, name, each)[1:] for each in ("planned_operators", "operators")
    )
    assert sum(planned) > 0.8 * sum(operators)
    assert min(rises(pair, name, "prefetched_bytes")[1:]) > 0


@pytest.mark.parametrize("name", GENERATING)
def test_a_token_reads_no_weight_twice(pair, name):
    assert max(rises(pair, name, "read_bytes")) < 1.1 * pair.tiered.notes(name)["size"]
