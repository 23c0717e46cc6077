"""An unchanged Trainer job loads, trains, saves and resumes in less than its own state.

With `--full-size` the model is pretrained GPT-2, and the whole budget, Python and torch included,
is smaller than the weights and optimizer state. Otherwise only the room for tensors is.
"""

import json
from dataclasses import dataclass

import pytest
from support.runner import MIB, Job


@dataclass
class Runs:
    stock: Job
    unbroken: Job
    resumed: Job
    room: int


@pytest.fixture(scope="module")
def runs(runner, request):
    if request.config.getoption("--full-size"):
        model, budget, room = "openai-community/gpt2", 1280 * MIB, 1280 * MIB
    else:
        maker = runner.stock("new_model.py")
        model, room = maker.folder / "model", 288 * MIB
        budget = maker.other_bytes() + room
    stock = runner.stock("trainer.py", model)
    assert stock.outside.status == 0, stock.ending()
    unbroken = runner.tiered("trainer.py", model, budget=budget)
    resumed = runner.tiered("trainer.py", model, unbroken.folder / "checkpoint-2", budget=budget)
    return Runs(stock, unbroken, resumed, room)


def load(job, step):
    import safetensors.torch
    import torch

    folder = job.folder / f"checkpoint-{step}"
    assert folder.is_dir(), job.ending()
    optimizer = torch.load(folder / "optimizer.pt", mmap=True)
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    for index, state in optimizer["state"].items():
        tensors |= {f"{name} of parameter {index}": tensor for name, tensor in state.items()}
    history = json.loads((folder / "trainer_state.json").read_text())["log_history"]
    return tensors, optimizer["param_groups"], history


def assert_same_checkpoint(job, stock, step):
    (tensors, *rest), (expected, *expected_rest) = load(job, step), load(stock, step)
    assert tensors.keys() == expected.keys()
    different = [
        name
        for name, tensor in tensors.items()
        if tensor.numpy().tobytes() != expected[name].numpy().tobytes()
    ]
    assert different == []
    assert rest == expected_rest


def test_the_state_is_larger_than_the_room_and_the_optimizer_is_fused(runs):
    tensors, groups, _ = load(runs.stock, 4)
    assert sum(tensor.nbytes for tensor in tensors.values()) > runs.room
    assert all(group["fused"] for group in groups)


@pytest.mark.parametrize("step", [2, 4])
def test_each_checkpoint_equals_stock_tensor_for_tensor(runs, step):
    assert_same_checkpoint(runs.unbroken, runs.stock, step)


def test_the_resumed_run_equals_the_unbroken_stock_run(runs):
    assert not (runs.resumed.folder / "checkpoint-2").exists()
    assert_same_checkpoint(runs.resumed, runs.stock, 4)


@pytest.mark.parametrize("name", ["unbroken", "resumed"])
def test_the_budget_holds_from_loading_to_the_last_save(runs, name):
    job = getattr(runs, name)
    job.assert_kept_its_budget()
    assert job.stats()["read_bytes"] > runs.room
