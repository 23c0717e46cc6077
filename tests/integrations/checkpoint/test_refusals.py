"""What cannot be saved or loaded is refused with its place, its cause and the fix."""

import argparse
import collections
import enum
import io
import json
import os
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import tierline
from tests.integrations.checkpoint.states import names_in
from tierline import TierlineError
from tierline.checkpoint.encoder import Encoder


class Tagged(torch.Tensor):
    pass


def shrunk(size):
    tensor = torch.ones(4, 4)[:, 1]
    tensor.untyped_storage().resize_(size)
    return tensor


UNSUPPORTED = {
    "object": (object, "type, object; convert it"),
    "module": (lambda: torch.nn.Linear(1, 1), r"Linear; save its .state_dict\(\)"),
    "path": (lambda: Path("a"), r"PosixPath; save str\(\)"),
    "namespace": (argparse.Namespace, r"Namespace; save vars\(\)"),
    "enum": (lambda: enum.IntEnum("Mode", "A").A, "Mode; save its .value"),
    "str subclass": (lambda: type("Name", (str,), {})(), r"Name; save str\(\)"),
    "defaultdict": (collections.defaultdict, r"defaultdict; save dict\(\)"),
    "namedtuple": (lambda: collections.namedtuple("Pair", "a")(1), "Pair; save its ._asdict"),
    "generator": (torch.Generator, "Generator; save its .get_state"),
    "sparse": (lambda: torch.eye(2).to_sparse(), "sparse_coo; save its .to_dense"),
    "csr": (lambda: torch.eye(2).to_sparse_csr(), "sparse_csr; save its .to_dense"),
    "mkldnn": (lambda: torch.eye(2).to_mkldnn(), "mkldnn; save its .to_dense"),
    "meta": (lambda: torch.empty(2, device="meta"), "meta tensor"),
    "nested": (lambda: torch.nested.nested_tensor([torch.ones(1)]), "nested tensor"),
    "quantized": (lambda: torch.empty(1, dtype=torch.qint8), "quantized tensor"),
    "subclass": (lambda: torch.ones(1).as_subclass(Tagged), "Tagged; save a plain tensor"),
    "lazy": (torch.nn.UninitializedParameter, "UninitializedParameter"),
    "freed": (lambda: shrunk(0), "storage does not hold"),
    "shrunk": (lambda: shrunk(52), "storage does not hold"),
    "objects": (lambda: np.array([None]), "NumPy dtype, object"),
    "structured": (lambda: np.zeros(1, "i4,f4"), "NumPy dtype"),
    "record": (lambda: np.zeros(1, "i4,f4")[0], "NumPy dtype"),
    "masked": (lambda: np.ma.array([1]), "MaskedArray; save numpy.asarray"),
}


@pytest.mark.parametrize("kind", UNSUPPORTED)
def test_an_unsupported_value_is_named_by_its_path(tmp_path, kind):
    make, reason = UNSUPPORTED[kind]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        state = {"model": torch.ones(1), "optimizer": [{"fine": 1, "x": make()}]}
    with pytest.raises(TierlineError, match=rf"state\['optimizer'\]\[0\]\['x'\]: .*{reason}"):
        tierline.save(state, tmp_path / "refused")
    assert names_in(tmp_path) == []


def test_keys_members_and_the_state_itself_are_named_too(tmp_path):
    for state, place in [({7: {len: 1}}, r"\[7\] \(a key\)"), ({len}, r" \(a member\)"), (len, "")]:
        with pytest.raises(TierlineError, match=f"cannot save state{place}: "):
            tierline.save(state, tmp_path / "refused")


def test_states_past_the_limits_are_refused(tmp_path):
    cycle, deep = [], []
    cycle += cycle, cycle
    for _ in range(64):
        deep = [deep]
    for state, reason in [
        (cycle, "holds itself"),
        (deep, "more than 64 deep"),
        ([0] * 4_000_000, "more than 4,000,000 values"),
        (["x" * 1_000_000] * 100_000, "64 MiB of text"),
    ]:
        with pytest.raises(TierlineError, match=reason) as refusal:
            tierline.save(state, tmp_path / "refused")
        assert len(str(refusal.value)) < 300


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("", "is empty"),
        ("a\0b", "null character"),
        ("\ud800", "cannot be encoded"),
        ("s3://bucket/run", "is a URL"),
        (io.BytesIO(), "a folder, not an open file"),
        (None, "a path, not NoneType"),
        (3, "a path, not int"),
    ],
    ids=["empty", "null", "surrogate", "url", "file", "none", "descriptor"],
)
def test_what_is_no_path_is_refused(path, reason):
    for call in (lambda: tierline.save({}, path), lambda: tierline.load(path)):
        with pytest.raises(TierlineError, match=reason):
            call()
    with pytest.raises(TierlineError, match=reason):
        tierline.Checkpoints(path)


def test_swapped_arguments_are_shown_the_right_order(tmp_path):
    with pytest.raises(TierlineError, match=r"not dict; call tierline.save\(state, path\)"):
        tierline.save(tmp_path, {"a": 1})
    with pytest.raises(TierlineError, match=r"save\(state, step\).*not dict"):
        tierline.Checkpoints(tmp_path).save(5, {"a": 1})


@pytest.mark.parametrize("number", [-1, 2.0, "3", True, 1 << 63, torch.ones(2)], ids=repr)
def test_keep_and_step_must_be_counts(tmp_path, number):
    with pytest.raises(TierlineError, match="keep must be"):
        tierline.Checkpoints(tmp_path, keep=number)
    with pytest.raises(TierlineError, match="step must be"):
        tierline.Checkpoints(tmp_path).save({}, step=number)


def test_keeping_none_is_not_taken_for_keeping_all(tmp_path):
    with pytest.raises(TierlineError, match="None, to keep all, or an integer of 1 or more, not 0"):
        tierline.Checkpoints(tmp_path, keep=0)


@pytest.mark.parametrize("place", ["gpu", "cuda:99", "", {"cuda:0": "cpu"}, len], ids=repr)
def test_map_location_must_be_a_device_that_is_there(tmp_path, place):
    with pytest.raises(TierlineError, match=r'map_location.*such as "cpu"'):
        tierline.load(tmp_path, map_location=place)


@pytest.fixture
def forge(tmp_path, monkeypatch):
    """Saves any tree with right checksums, and one view of eight bytes."""
    memory = torch.ones(2)

    def save(tree, dtype="float32", item_size=4, shape=(2,), strides=(1,), device="cpu"):
        view = ["x", 0, memory.data_ptr(), dtype, item_size, shape, strides, device]
        contents = json.dumps({"state": tree, "views": [view]}).encode()
        monkeypatch.setattr(Encoder, "contents", lambda *_: contents)
        tierline.save(None, tmp_path / "forged").result()
        return tmp_path / "forged"

    return save


TENSOR = {"type": "tensor", "view": 0}
BYTES = {"dtype": "uint8", "item_size": 1, "shape": [8]}
MALFORMED = [
    (1.5, {}),
    ({}, {}),
    ({"type": ["tuple"]}, {}),
    ({"type": "os.system", "items": ["true"]}, {}),
    ({"type": "tuple", "items": "ab"}, {}),
    ({"type": "set", "items": [[]]}, {}),
    ({"type": "size", "items": [True]}, {}),
    ({"type": "dict", "keys": [1], "values": []}, {}),
    ({"type": "dict", "keys": [1, 1], "values": [1, 2]}, {}),
    ({"type": "float", "value": "one"}, {}),
    ({"type": "int", "value": 1}, {}),
    ({"type": "str", "hex": "ff"}, {}),
    ({"type": "dtype", "name": "load"}, {}),
    ({"type": "device", "name": "nowhere"}, {}),
    ({"type": "numpy_scalar", "dtype": "|O8", "hex": "41" * 8}, {}),
    ({"type": "numpy_scalar", "dtype": "<f8", "hex": "00"}, {}),
    (json.loads("[" * 65 + "]" * 65), {}),
    (TENSOR | {"view": -1}, {}),
    (TENSOR | {"view": 1}, {}),
    (TENSOR | {"parameter": "yes"}, {}),
    (TENSOR | {"requires_grad": True}, BYTES),
    (TENSOR, BYTES | {"dtype": "complex128"}),
    (TENSOR, BYTES | {"dtype": "qint8"}),
    (TENSOR, {"device": "meta"}),
    ({"type": "bytes", "view": 0}, {}),
    ({"type": "bytes", "view": 0}, BYTES | {"shape": [1 << 40], "strides": [0]}),
    ({"type": "ndarray", "view": 0, "dtype": "<f8"}, {}),
    ({"type": "ndarray", "view": 0, "dtype": "O", "shape": [1]}, BYTES),
    ({"type": "ndarray", "view": 0, "dtype": "<U1", "shape": [3]}, BYTES),
    ({"type": "ndarray", "view": 0, "dtype": "<U1", "shape": [-1, -2]}, BYTES),
]


@pytest.mark.parametrize(("tree", "view"), MALFORMED)
def test_a_malformed_tree_is_refused_although_its_checksum_is_right(forge, tree, view):
    path = forge(tree, **view)
    with pytest.raises(TierlineError, match=f"{path}.* malformed"):
        tierline.load(path)


def test_an_absent_device_asks_for_map_location(forge):
    path = forge(TENSOR, device="cuda:99")
    with pytest.raises(TierlineError, match=r"'cuda:99'.*map_location"):
        tierline.load(path)
    assert tierline.load(path, map_location="cpu").tolist() == [1, 1]


def test_what_is_no_checkpoint_is_refused_by_name(tmp_path):
    torch.save({}, tmp_path / "file.pt")
    (tmp_path / "empty").mkdir()
    for name in ("absent", "file.pt", "empty", os.fsdecode(b"\xff")):
        with pytest.raises(TierlineError, match=name):
            tierline.load(tmp_path / name)
