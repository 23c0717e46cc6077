"""Exports, read back by the tools that they are for."""

import os

import pytest
import safetensors.torch
import torch

import tierline
from tests.integrations.checkpoint.states import assert_same, every_kind, names_in
from tierline import TierlineError
from tierline.checkpoint import export as exporting

WEIGHTS = {"a": torch.arange(6.0).reshape(2, 3).T, "b": torch.ones(6, dtype=torch.bfloat16)}
OTHERS = {"a": torch.zeros(1)}
OPTIMIZER = {"state": {0: {"exp_avg": torch.ones(1)}}, "param_groups": [{"params": [0]}]}


@pytest.fixture
def export(tmp_path):
    def run(state, out, key=None, force=False):
        tierline.save(state, tmp_path / "checkpoint").result()
        exporting.export(tmp_path / "checkpoint", tmp_path / out, key, force)
        return tmp_path / out

    return run


def weights_in(path):
    return dict(sorted(safetensors.torch.load_file(path).items()))


def test_from_pretrained_loads_a_folder_of_one_file_or_of_shards(export, tmp_path, monkeypatch):
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"n_layer": 1, "n_head": 1, "n_embd": 8, "n_positions": 8, "vocab_size": 32}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    model.config.save_pretrained(tmp_path / "out")
    state = {"model": model.state_dict(), "optimizer": OPTIMIZER, "step": 5}
    single = ["model.safetensors"]
    shards = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)] + [f"{single[0]}.index.json"]
    for limit, files in [(10**9, single), (4000, shards), (10**9, single)]:
        monkeypatch.setattr(exporting, "SHARD_BYTES", limit)
        out = export(state, "out", force=True)
        assert names_in(out) == ["config.json", *files]
        with safetensors.safe_open(out / files[0], "pt") as shard:
            assert shard.metadata() == {"format": "pt"}
        assert (out / files[0]).stat().st_mode == (out / "config.json").stat().st_mode
        loaded = GPT2LMHeadModel.from_pretrained(out)
        assert_same(loaded.state_dict(), model.state_dict())
        assert loaded.lm_head.weight is loaded.transformer.wte.weight


def test_a_torch_file_holds_the_whole_state_or_the_part_named(export):
    whole = torch.load(export(every_kind(), "new/whole.pt"), weights_only=False)
    assert_same(whole, every_kind())
    assert whole["model"]["weight"].data_ptr() == whole["model"]["tied"].data_ptr()
    assert_same(torch.load(export({"ema": [WEIGHTS]}, "part.BIN", key="ema.0")), WEIGHTS)


@pytest.mark.parametrize(
    ("state", "key"),
    [
        (WEIGHTS, None),
        ({"model_state_dict": WEIGHTS, "ema": OTHERS, "optimizer": OPTIMIZER}, None),
        ({"model": {"state_dict": WEIGHTS, "size": 2}, "ema": {"model": OTHERS}}, None),
        ({"model": OTHERS, "ema.0.99": {"model": WEIGHTS}}, "ema.0.99.model"),
        ({f"module._orig_mod.{name}": tensor for name, tensor in WEIGHTS.items()}, None),
    ],
)
def test_the_weights_are_found(export, state, key):
    assert_same(weights_in(export(state, "out.safetensors", key)), WEIGHTS)


@pytest.mark.parametrize(
    ("state", "key", "reason"),
    [
        ({"g": WEIGHTS, "d": OTHERS, "optimizer": OPTIMIZER}, None, "--key with one of 'g', 'd'$"),
        ({"model": WEIGHTS, "module": OTHERS}, None, "one of 'model', 'module'$"),
        ({"model": WEIGHTS}, "modle", "has no 'modle'; pass --key with one of 'model'$"),
        ({"model": WEIGHTS, "step": 1}, "step", "'step' is not a dict of tensors"),
        ({"step": 1}, None, "no dict of tensors"),
        ({"__metadata__": torch.ones(1)}, None, "cannot hold '__metadata__'"),
        ({"z": torch.ones(1, dtype=torch.complex128)}, None, "'z', a tensor of torch.complex128"),
    ],
)
def test_weights_that_are_unclear_or_unfit_are_refused(export, tmp_path, state, key, reason):
    with pytest.raises(TierlineError, match=reason):
        export(state, "out", key)
    assert names_in(tmp_path) == ["checkpoint"]


@pytest.mark.parametrize(("out", "file"), [("out.pt", "out.pt"), ("out", "out/model.safetensors")])
def test_nothing_is_overwritten_without_force(export, tmp_path, out, file):
    export(OTHERS, out)
    first = (tmp_path / file).read_bytes()
    with pytest.raises(TierlineError, match=f"{file} exists; pass --force"):
        export(WEIGHTS, out)
    assert (tmp_path / file).read_bytes() == first
    export(WEIGHTS, out, force=True)
    assert (tmp_path / file).read_bytes() != first


def test_force_replaces_neither_the_checkpoint_nor_another_kind_of_file(export, tmp_path):
    (tmp_path / "folder.pt").mkdir()
    (tmp_path / "file").touch()
    for out, reason in [
        ("checkpoint", "within the checkpoint"),
        ("folder.pt", "not a plain file"),
        ("file", "not a folder"),
        ("file/out", "cannot write .*Not a directory"),
    ]:
        with pytest.raises(TierlineError, match=reason):
            export(WEIGHTS, out, force=True)


def test_what_torch_save_cannot_write_is_refused(export, tmp_path):
    with pytest.raises(TierlineError, match=r"cannot write .*out\.pt: .*uint3"):
        export(torch.empty(1, dtype=torch.uint3), "out.pt")
    assert names_in(tmp_path) == ["checkpoint"]


def test_a_failed_export_leaves_the_earlier_one(export, tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, os.strerror(28))

    out = export(OTHERS, "out")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(TierlineError, match=r"cannot write .*out: No space left"):
        export(WEIGHTS, "out", force=True)
    assert names_in(out) == ["model.safetensors"]
    assert_same(weights_in(out / "model.safetensors"), OTHERS)
