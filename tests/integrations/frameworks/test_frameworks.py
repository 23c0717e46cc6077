"""Frameworks run as they are under `tierline run`, and the adapters change only how they save.

With `--full-size`, torch.compile uses Inductor, whose compiler takes a minute.
"""

import json
from pathlib import Path

import pytest
from support.runner import MIB

import tierline

JOB = Path(__file__).parent / "jobs" / "frameworks.py"


@pytest.fixture(scope="module")
def pair(runner, request):
    if request.config.getoption("--full-size"):
        # The stock job fills this cache, so that the compiler does not run inside the budget.
        cache = str(runner.new_folder("inductor"))
        runner = runner.varied({"COMPILER_BACKEND": "inductor", "TORCHINDUCTOR_CACHE_DIR": cache})
    return runner.varied({"HF_HUB_OFFLINE": "1"}).pair(JOB, room=144 * MIB)


def test_compile_autocast_and_gradient_checkpointing_work_together_in_one_graph(pair):
    pair.assert_same_while_moving(name := "compiled_with_autocast_and_recomputation")
    assert pair.tiered.result(name)["graphs"] == 1


def test_lora_gives_stock_results(pair):
    pair.assert_same_while_moving("lora")


@pytest.mark.parametrize("name", ["accelerated", "lightning_as_it_is"])
def test_a_framework_trains_saves_and_resumes_as_stock(pair, name):
    pair.assert_same_while_moving(name)
    assert pair.tiered.result(name)["resumed"] == pair.tiered.result(name)["unbroken"]


def test_the_budget_holds_throughout(pair):
    pair.tiered.assert_kept_its_budget()


def test_the_trainers_resumed_run_equals_the_unbroken_stock_run(pair):
    pair.assert_same_while_moving("trainer_adapter")
    resumed = pair.tiered.notes("trainer_adapter")["resumed"]
    assert resumed == pair.stock.result("trainer_adapter") | {"kept": ["checkpoint-4"]}


def test_the_trainers_checkpoint_holds_what_stock_holds(pair):
    import safetensors.torch
    import torch

    pair.tiered.result("trainer_adapter")
    ours, stock = (job.folder / "trainer/checkpoint-2" for job in (pair.tiered, pair.stock))
    state, same = tierline.load(ours), {"rtol": 0, "atol": 0}
    weights = safetensors.torch.load_file(stock / "model.safetensors")
    torch.testing.assert_close({name: state["model"][name] for name in weights}, weights, **same)
    moments = torch.load(stock / "optimizer.pt")["state"]
    torch.testing.assert_close(state["optimizer"]["state"], moments, **same)
    assert json.loads((ours / "trainer_state.json").read_text())["global_step"] == 2
    assert (ours / "config.json").read_bytes() == state["files"]["config.json"]


def test_the_trainers_options_do_what_they_do_in_stock(pair):
    found = pair.tiered.result("trainer_adapter_options")
    assert found == pair.stock.result("trainer_adapter_options")
    assert found["limit"]["kept"] == ["checkpoint-3", "checkpoint-4"]
    assert found["best"]["kept"] == ["checkpoint-1", "checkpoint-4"]
    assert found["lora_resumed"]["weights"] == found["lora"]["weights"]
    assert not (pair.tiered.folder / "stock/checkpoint-4/model.safetensors").exists()
    names = tierline.load(pair.tiered.folder / "adapter/checkpoint-3")["model"]
    assert all("lora_" in name or "ln_f" in name for name in names)


def test_the_trainer_refuses_by_name_and_raises_a_failed_save(pair):
    notes = pair.tiered.notes("trainer_adapter_options")
    assert [name for name, message in notes["refusals"].items() if name not in message] == []
    assert "checkpoint-2: a file of that name exists" in notes["failure"]


def test_lightnings_resumed_run_equals_the_unbroken_stock_run(pair):
    assert pair.tiered.result("lightning_adapter") == pair.stock.result("lightning_as_it_is")
    assert pair.tiered.growth("lightning_adapter", "read_bytes") > 0
    assert tierline.load(pair.tiered.folder / "plugin/epoch=1.ckpt")["global_step"] == 2


def test_lightnings_options_do_what_they_do_in_stock(pair):
    found = pair.tiered.result("lightning_adapter_options")
    assert found == pair.stock.result("lightning_adapter_options")
    assert len(found["last"]["kept"]) == 3
    assert len(found["two"]["kept"]) == 2


def test_lightning_refuses_by_name_and_a_failed_save_removes_nothing(pair):
    notes = pair.tiered.notes("lightning_adapter_options")
    assert "storage_options" in notes["refusal"]
    assert "a file of that name exists" in notes["failure"]
    assert notes["older_stays"]
