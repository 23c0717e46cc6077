"""A trace has the model's own names, and recording them changes nothing."""

import json

import pytest

from tests.integrations.commands import TIERLINE, output


@pytest.fixture(scope="module")
def job(runner):
    job = runner.stock("names.py")
    assert job.outside.status == 0, job.ending()
    return job


@pytest.fixture(scope="module")
def tensors(job):
    figures = json.loads(output(TIERLINE, "report", "--json", job.folder / "job.trace"))
    assert not figures["cut_short"]
    return figures["tensors"]


def test_results_stacks_copies_and_compiled_graphs_are_as_without_a_trace(job):
    before, during, still_watching = json.loads(job.outside.stdout)
    assert during == before
    assert not still_watching


def test_a_tensor_has_the_path_of_the_module_that_made_it(tensors):
    made = {(each["name"], each["operator"]) for each in tensors}
    assert {("h.0.up", "aten::addmm"), ("h.1", "aten::tanh"), ("h.2", "aten::tanh")} <= made
    assert ("Net", "aten::sin") in made, "after an exception in an inner module"
    assert ("h.1", "aten::tanh_backward") in made
    assert ("0", "aten::exp") in made, "after torch.fx"


def test_a_weight_its_gradient_and_its_state_have_the_parameters_name(tensors):
    for layer in range(3):
        blocks = dict.fromkeys(("parameter", "gradient", "optimizer_state"), 0)
        for each in tensors:
            if each["name"] == f"h.{layer}.up.weight" and each["class"] in blocks:
                blocks[each["class"]] += each["blocks"]
        assert blocks["parameter"] == 1
        assert blocks["optimizer_state"] == 2
        assert blocks["gradient"] >= 2
