"""`tierline checkpoint`, as it is typed."""

import json

import pytest
import safetensors.torch
import torch

import tierline
from tests.integrations.checkpoint.states import assert_same, damage, shard_of
from tests.integrations.commands import TIERLINE, assert_refused, call, output

WEIGHTS = {"bias": torch.arange(5.0)}


@pytest.fixture
def saved(tmp_path):
    tierline.save({"model": WEIGHTS, "ema": {"bias": torch.ones(3)}}, tmp_path / "one").result()
    return tmp_path / "one"


def test_info_lists_what_a_checkpoint_holds(saved):
    found = json.loads(output(TIERLINE, "checkpoint", "info", saved, "--json"))
    assert (found["version"], found["bytes"]) == (1, 32)
    bias = {"name": "model.bias", "bytes": 20, "file": shard_of(saved, "model.bias").name}
    assert bias in found["tensors"]
    text = output(TIERLINE, "checkpoint", "info", saved)
    assert all(word in text for word in ("version 1", "model", "ema"))


def test_verify_passes_a_whole_checkpoint_and_names_damage(saved):
    assert "is whole" in output(TIERLINE, "checkpoint", "verify", saved)
    assert json.loads(output(TIERLINE, "checkpoint", "verify", "--json", saved))["whole"]
    file = damage(saved, "model.bias")
    result = call(TIERLINE, "checkpoint", "verify", saved, "--json")
    assert_refused(result, file, "model.bias")
    assert (result.returncode, json.loads(result.stdout)["whole"]) == (1, False)


@pytest.mark.parametrize("command", ["info", "verify"])
def test_a_folder_without_a_checkpoint_is_refused(tmp_path, command):
    assert_refused(call(TIERLINE, "checkpoint", command, tmp_path), str(tmp_path))


def test_export_writes_the_weights_and_refuses_in_one_line(saved, plugin_built):
    command = TIERLINE, "checkpoint", "export", "one", "out"
    done = call(*command, "--key", "model", cwd=saved.parent)
    assert (done.returncode, done.stderr) == (0, "")
    assert "config.json" in done.stdout
    assert_same(safetensors.torch.load_file(saved.parent / "out/model.safetensors"), WEIGHTS)
    for words, phrase in [((*command[:-1], ""), "path is empty"), (command[:-1], "OUT")]:
        result = call(*words, cwd=saved.parent)
        assert_refused(result, phrase)
        assert result.returncode == 2
