"""Checkpoints as folders: other readers, copies, overwriting, rotation and damage."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch

import tierline
from tests.integrations.checkpoint.states import MIB, assert_same, damage, names_in, shard_of
from tierline import TierlineError

FROZEN = torch.arange(MIB, dtype=torch.float32)


def state_at(step):
    return {"model": {"frozen": FROZEN, "head": torch.arange(9.0) + step}, "step": step}


def series_of(folder, *steps, keep=None):
    series = tierline.Checkpoints(folder, keep=keep)
    for step in steps:
        series.save(state_at(step), step=step).result()
    return series


def test_the_safetensors_library_reads_the_weights_alone(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(1025, 1023), torch.nn.BatchNorm1d(3).bfloat16())
    tierline.save({"model": model.state_dict(), "step": 1}, tmp_path / "one").result()
    read = {}
    for shard in (tmp_path / "one").glob("*.safetensors"):
        read |= safetensors.torch.load_file(shard)
    expected = model.state_dict(prefix="model.")
    assert_same(sorted(read.items()), sorted(expected.items()))


def test_paths_are_taken_as_users_write_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    paths = ["~/home", "new/parents/here", "slash/", b"bytes-\xff", tmp_path / "a é:b"]
    for number, path in enumerate(paths):
        tierline.save(number, path)
    assert [tierline.load(path) for path in paths] == list(range(len(paths)))
    assert names_in(tmp_path) == ["a é:b", os.fsdecode(b"bytes-\xff"), "home", "new", "slash"]


def test_a_change_of_working_folder_moves_nothing(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    series, done = tierline.Checkpoints("run"), tierline.save(state_at(0), "single")
    monkeypatch.chdir("elsewhere")
    series.save(state_at(1), step=1).result()
    done.result()
    assert names_in(tmp_path) == ["elsewhere", "run", "single"]
    assert names_in(tmp_path / "elsewhere") == []


def test_a_checkpoint_survives_copying_and_the_deletion_of_the_others(tmp_path):
    series_of(tmp_path / "run", 1, 2, 3)
    subprocess.run(["cp", "-r", tmp_path / "run/step-2", tmp_path / "copy"], check=True)
    for step in (1, 2):
        shutil.rmtree(tmp_path / f"run/step-{step}")
    assert_same(tierline.load(tmp_path / "copy"), state_at(2))
    assert_same(tierline.load(tmp_path / "run/step-3"), state_at(3))


def test_overwriting_replaces_the_state_and_leaves_other_files(tmp_path):
    path = tmp_path / "last"
    tierline.save(state_at(1), path).result()
    (path / "config.json").write_text("mine")
    (path / "adapter.safetensors").write_text("mine")
    tierline.save({"other": torch.ones(1)}, path)
    assert_same(tierline.load(path), {"other": torch.ones(1)})
    assert (path / "config.json").read_text() == "mine"
    assert (path / "adapter.safetensors").read_text() == "mine"
    assert sum(file.stat().st_size for file in tmp_path.rglob("*")) < FROZEN.nbytes


def test_rotation_keeps_the_last_steps_and_all_that_is_not_ours(tmp_path):
    foreign = ["step-0/notes", "step-1/notes", "step-best/notes", "notes"]
    series = series_of(tmp_path, 1, keep=np.int64(2))
    for name in foreign:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    for step in (np.int32(2), torch.tensor(9), 10):
        series.save(state_at(int(step)), step=step)
    assert_same(series.latest(), state_at(10))
    assert names_in(tmp_path) == ["notes", "step-0", "step-1", "step-10", "step-9", "step-best"]
    assert names_in(tmp_path / "step-1") == ["notes"]
    assert [(tmp_path / name).read_text() for name in foreign] == ["mine"] * 4


@pytest.mark.parametrize(("options", "first"), [({}, 2), ({"keep": None}, 0)])
def test_three_are_kept_unless_told(tmp_path, options, first):
    series = tierline.Checkpoints(tmp_path, **options)
    for step in range(5):
        series.save(step, step=step).result()
    assert names_in(tmp_path) == [f"step-{step}" for step in range(first, 5)]


def test_latest_is_none_before_the_first_save(tmp_path):
    assert tierline.Checkpoints(tmp_path / "absent").latest() is None
    assert tierline.Checkpoints(tmp_path).latest() is None
    assert names_in(tmp_path) == []


@pytest.mark.parametrize("tensor", ["model.frozen", "model.head"])
def test_damage_is_named_by_file_and_tensor(tmp_path, tensor):
    series_of(tmp_path, 1)
    path = tmp_path / "step-1"
    file = damage(path, tensor)
    with pytest.raises(TierlineError) as refusal:
        tierline.load(path)
    assert file in str(refusal.value)
    assert tensor in str(refusal.value)
    for harm in (lambda: os.truncate(path / file, 20), (path / file).unlink):
        harm()
        with pytest.raises(TierlineError, match=re.escape(file)):
            tierline.load(path)


def test_latest_says_what_it_passes_over_and_fails_if_nothing_is_whole(tmp_path, capfd):
    series = series_of(tmp_path, 1, 2, 3)
    damage(tmp_path / "step-3", "model.frozen")
    shard_of(tmp_path / "step-2", "model.head").unlink()
    assert_same(series.latest(), state_at(1))
    said = capfd.readouterr().err
    assert re.search(r"step-3.*model\.frozen.*\n.*step-2", said), said
    damage(tmp_path / "step-1", "model.head")
    with pytest.raises(TierlineError, match=str(tmp_path)):
        series.latest()


def test_a_newer_format_is_refused_by_its_version(tmp_path):
    series_of(tmp_path, 1)
    manifest = tmp_path / "step-1/tierline-manifest.json"
    text, count = re.subn(r'("version": ?)1\b', r"\g<1>7", manifest.read_text(), count=1)
    assert count == 1
    manifest.write_text(text)
    with pytest.raises(TierlineError, match="version 7"):
        tierline.load(tmp_path / "step-1")
