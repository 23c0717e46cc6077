"""The Writer and Reader for torch.distributed.checkpoint, in one process."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.staging import BlockingAsyncStager

import tierline
from tests.integrations.checkpoint.states import assert_same, damage, names_in, shard_of
from tierline.checkpoint.decoder import Decoder
from tierline.distributed import Reader, Writer

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def state(value):
    return {
        "model": {"weight": torch.full((300, 300), value / 2).t(), "count": torch.tensor(value)},
        "groups": [{"lr": value / 8, "betas": (0.9, value), "params": ["weight"] * value}],
        "random": ("name", np.arange(value), torch.arange(value)),
        "none": None,
    }


def loaded(reader, **options):
    dcp.load(target := state(1), storage_reader=reader, **options)
    return target


def failure_of(action):
    with pytest.raises((dcp.CheckpointException, tierline.TierlineError)) as raised:
        action()
    return str(raised.value)


class Halving(dcp.DefaultSavePlanner):
    def transform_object(self, item, value):
        is_weight = item.index.fqn == "model.weight"
        return super().transform_object(item, value / 2 if is_weight else value)


@pytest.mark.parametrize(
    "save",
    [
        lambda path: dcp.save(state(4), storage_writer=Writer(path)),
        lambda path: dcp.save(state(4), storage_writer=Writer("other"), checkpoint_id=path),
        lambda path: dcp.async_save(state(4), storage_writer=Writer(path)).result(),
        lambda path: tierline.save(state(4), path).result(),
    ],
    ids=["save", "checkpoint_id", "async_save", "tierline.save"],
)
def test_the_reader_restores_tensors_and_other_values(tmp_path, save):
    save(tmp_path / "one")
    assert_same(loaded(Reader(tmp_path / "one")), state(4))
    assert names_in(tmp_path) == ["one"]


def test_a_checkpoint_of_format_version_2_still_loads():
    """Two ranks saved it."""
    path, weight = Path(__file__).with_name("version2"), torch.arange(15.0).reshape(5, 3)
    expected = {"rows": weight, "columns": weight.bfloat16(), "whole": weight[0]}
    target = {"model": {name: torch.zeros_like(each) for name, each in expected.items()}, "step": 0}
    dcp.load(target, storage_reader=Reader(path))
    for found in (target, tierline.load(path)):
        torch.testing.assert_close(found, {"model": expected, "step": 7}, rtol=0, atol=0)


def test_async_save_keeps_the_values_of_the_call_and_a_writer_serves_again(tmp_path):
    writer, saved = Writer(tmp_path), state(4)
    done = dcp.async_save(saved, storage_writer=writer)
    saved["model"]["weight"].zero_()
    saved["groups"][0]["params"].clear()
    done.result()
    assert_same(loaded(Reader(tmp_path)), state(4))
    dcp.save(state(2), storage_writer=writer)
    assert_same(loaded(Reader(tmp_path)), state(2))


def test_a_series_rotates_and_links_what_has_not_changed(tmp_path):
    series = tierline.Checkpoints(tmp_path, keep=2)
    assert series.reader() is None
    for step in (2, 3, 4):
        dcp.save(state(step) | {"frozen": torch.ones(1 << 16)}, storage_writer=series.writer(step))
    assert names_in(tmp_path) == ["step-3", "step-4"]
    assert shard_of(tmp_path / "step-4", "frozen").stat().st_nlink == 2
    assert_same(loaded(series.reader()), state(4))


def test_a_planner_of_the_users_decides_what_is_saved(tmp_path):
    options = {"storage_writer": Writer(tmp_path), "planner": Halving()}
    assert "async_stager" in failure_of(dcp.async_save(state(4), **options).result)
    dcp.async_save(state(4), async_stager=BlockingAsyncStager(), **options).result()
    found = loaded(Reader(tmp_path))
    assert found["model"]["weight"].unique().tolist() == [1]
    assert_same(found["random"], state(4)["random"])


def test_a_state_that_was_not_flattened_loads_likewise(tmp_path):
    planner = dcp.DefaultSavePlanner(flatten_state_dict=False)
    dcp.save(state(4), storage_writer=Writer(tmp_path), planner=planner)
    assert list(Reader(tmp_path).read_metadata().state_dict_metadata) == list(state(4))
    assert_same(tierline.load(tmp_path), state(4))


def test_load_gives_the_nesting_back_with_keys_as_text(tmp_path):
    dcp.async_save({"a": [{}, {7: 1}], "b.c": 2}, storage_writer=Writer(tmp_path)).result()
    assert tierline.load(tmp_path) == {"a": [{}, {"7": 1}], "b.c": 2}


def test_a_pickle_in_a_checkpoint_stays_bytes(tmp_path):
    torch.save(io.BytesIO, pickled := io.BytesIO())
    dcp.save({"code": pickled.getvalue()}, storage_writer=Writer(tmp_path))
    dcp.load(target := {"code": None}, storage_reader=Reader(tmp_path))
    assert target == {"code": pickled.getvalue()}


def test_what_is_not_implemented_is_refused_by_name(tmp_path):
    writer = Writer(tmp_path / "one")
    refused = {
        "use_collectives": lambda: dcp.save({}, storage_writer=writer, use_collectives=False),
        "async_checkpointer_type": lambda: pickle.dumps(writer),
        "checkpoint_id": lambda: dcp.async_save(
            state(4), storage_writer=Writer(tmp_path / "one"), checkpoint_id=tmp_path / "two"
        ).result(),
        "state['a.b']": lambda: dcp.async_save({"a": {"b": object()}}, storage_writer=writer),
        "URL": lambda: Writer("s3://bucket/one"),
    }
    assert [name for name, action in refused.items() if name not in failure_of(action)] == []
    assert [name for name in names_in(tmp_path) if not name.startswith(".")] == []


def test_the_reader_names_what_is_absent_or_damaged_if_it_needs_it(tmp_path):
    assert "no checkpoint at" in failure_of(lambda: loaded(Reader(tmp_path)))
    dcp.save(state(4), storage_writer=Writer(tmp_path))
    file = damage(tmp_path, "model.weight#permute=1,0")
    assert file in failure_of(lambda: loaded(Reader(tmp_path)))
    dcp.load(target := {"model": {"count": torch.tensor(0)}}, storage_reader=Reader(tmp_path))
    assert target["model"]["count"] == 4


@pytest.mark.parametrize(
    ("shape", "pieces"),
    [
        ([4], [(0, [0])]),
        ([4], [(0, [0]), (0, [0])]),
        ([4], [(0, [0]), (0, [3])]),
        ([4], [(0, [0]), (0, [-2])]),
        ([4], [(0, [0]), (1, [2])]),
        ([4], [(0, [0]), (-1, [2])]),
        ([2, 2], [(0, [0]), (0, [2])]),
        ([0], []),
    ],
)
def test_pieces_that_do_not_make_their_tensor_are_refused(shape, pieces):
    view = {"buffer": 0, "offset": 0, "item_size": 4, "shape": [2], "strides": [1], "device": "cpu"}
    views = [view | {"dtype": "float32"}, view | {"dtype": "int32"}]
    decoder = Decoder(views, [torch.ones(2).untyped_storage()], {"cpu": torch.device("cpu")})

    def joined(shape, pieces):
        listed = [{"view": number, "offsets": offsets} for number, offsets in pieces]
        return decoder.value({"type": "sharded", "shape": shape, "pieces": listed})

    assert joined([4], [(0, [0]), (0, [2])]).tolist() == [1] * 4
    with pytest.raises(ValueError):
        joined(shape, pieces)
