"""A C++ program that is built against the installed package: the example, and consumer/."""

import collections
import ctypes
import json

import numpy as np
import pytest
import torch

import tierline
from tests.integrations.commands import call, output
from tierline.checkpoint import core


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, torch.Tensor):
        assert (actual.dtype, actual.requires_grad) == (expected.dtype, expected.requires_grad)
        assert torch.equal(actual, expected)
    else:
        assert repr(actual) == repr(expected)


def test_the_example_resumed_in_a_tight_budget_equals_an_unbroken_run_without(train, tmp_path):
    stock = output(train, "none", tmp_path / "unbroken").splitlines()
    losses = [float(line.split()[-1]) for line in stock]
    assert losses[-1] < losses[0]

    for last, expected in (("2", stock[:2]), ("4", stock[2:])):
        *steps, figures = output(train, "400M", tmp_path / "resumed", last).split("\n", 2)
        assert steps == expected
        figures = json.loads(figures)
        assert figures["peak_bytes"] <= 400 << 20 < figures["peak_tensor_bytes"]
    assert_same(*(tierline.load(tmp_path / run / "step-4") for run in ("resumed", "unbroken")))


def test_libtorchs_optimizers_resume_exactly(train, tmp_path):
    output(train, "--resume", tmp_path)
    cases = list(tmp_path.glob("*/*"))
    assert len(cases) == 10
    for case in cases:
        assert_same(tierline.load(case / "resumed"), tierline.load(case / "unbroken"))

    saved = tierline.load(tmp_path / "adam/2/middle")
    model = torch.nn.Sequential(torch.nn.Linear(4, 4, bias=False), torch.nn.BatchNorm1d(4))
    model.load_state_dict(saved["model"])
    adam = torch.optim.Adam(model.parameters())
    adam.load_state_dict(saved["optimizer"])
    assert adam.param_groups[0]["lr"] == 0.01
    assert adam.state[model[1].bias]["step"] == 2


def test_python_reads_the_values_that_cpp_had_when_it_saved(train, tmp_path):
    assert json.loads(output(train, "--write", tmp_path / "saved"))["bytes"] > 0
    state = tierline.load(tmp_path / "saved")
    grid = torch.arange(12.0).view(3, 4)
    expected = {
        "plain": (None, True, -(1 << 63), 1 - 2j, torch.device("cuda:1")),
        "floats": [0.1, 3.0, -0.0, 5e-324, float("-inf"), float("nan")],
        "names": {-1: 'größe "\n'},
        "grid": grid,
        "tied": grid,
        "column": grid[:, 2],
        "conjugate": torch.complex(grid[0], -grid[1]),
        "negated": -grid[1],
        "trained": torch.ones(2, dtype=torch.bfloat16, requires_grad=True),
        "empty": torch.empty(0, 3),
        "undefined": None,
    }
    assert_same(state, expected)
    assert state["tied"] is state["grid"]
    assert state["column"].data_ptr() == state["grid"][:, 2].data_ptr()


def test_cpp_reads_what_python_saved_as_the_nearest_ivalues(train, tmp_path):
    grid = torch.arange(12).view(3, 4)
    kept = [grid, grid, grid.t()[1:], None, False, -7, 1e300, float("nan"), 2j, "é\0", (), {}]
    kept += [{1: [], 0.5: ("a",)}, torch.device("cpu")]
    changed = [
        (collections.OrderedDict(b=1, a=2), {"b": 1, "a": 2}),
        (collections.Counter("aa"), {"a": 2}),
        ({3}, [3]),
        (torch.Size([2, 3]), (2, 3)),
        (torch.nn.Parameter(torch.ones(2)), torch.ones(2, requires_grad=True)),
        (b"ab", torch.tensor([97, 98], dtype=torch.uint8)),
        (np.arange(3, dtype=np.int16), torch.arange(3, dtype=torch.int16)),
        ([np.float32(0.5), np.uint32(7), np.bool_(True)], [0.5, 7, True]),
    ]
    tierline.save(kept + [given for given, _ in changed], tmp_path / "python").result()
    output(train, "--copy", tmp_path / "python", tmp_path / "cpp")
    state = tierline.load(tmp_path / "cpp")
    assert_same(state, kept + [nearest for _, nearest in changed])
    assert state[0] is state[1]
    assert state[2].data_ptr() == state[0][:, 1].data_ptr()


@pytest.mark.parametrize(
    ("value", "phrase"),
    [(1 << 64, "over 64 bits"), ({(1, 2): 3}, "key of type Tuple"), (np.array(["a"]), "<U1")],
)
def test_a_value_that_no_ivalue_holds_is_refused_with_its_place(train, tmp_path, value, phrase):
    tierline.save({"a": [0, value]}, tmp_path / "python").result()
    result = call(train, "--copy", tmp_path / "python", tmp_path / "cpp")
    assert result.returncode == 1
    assert result.stdout.startswith(f'cannot load {tmp_path / "python"}: state["a"][1]: ')
    assert phrase in result.stdout


def save_tree(path, tree, device="cpu"):
    """Saves any value tree, with two ones as its only view."""
    ones = torch.ones(2)
    view = ["ones", 0, ones.data_ptr(), "float32", 4, [2], [1], device]
    contents = json.dumps({"state": tree, "views": [view]}).encode()
    request, save = core.SaveRequest(bytes(path), -1, 0, contents), ctypes.c_void_p()
    assert core.library().tierline_save(request, ctypes.byref(save)) is None
    assert core.library().tierline_save_wait(save, ctypes.byref(ctypes.c_char_p())) is None
    core.library().tierline_save_release(save)


def sharded(*offsets):
    pieces = [{"view": 0, "offsets": [offset]} for offset in offsets]
    return {"type": "sharded", "shape": [4], "pieces": pieces}


def test_cpp_joins_the_pieces_of_a_sharded_tensor(train, tmp_path):
    save_tree(tmp_path / "given", sharded(0, 2))
    output(train, "--copy", tmp_path / "given", tmp_path / "cpp")
    assert tierline.load(tmp_path / "cpp").tolist() == [1] * 4


@pytest.mark.parametrize(
    "node",
    [
        sharded(0),
        {"type": "pickle"},
        {"type": "tensor"},
        {"type": "tensor", "view": -1},
        {"type": "float", "value": "1x"},
        {"type": "dict", "keys": [1], "values": []},
        {"type": "numpy_scalar", "dtype": "<f4", "hex": "00" * 9},
    ],
)
def test_a_malformed_tree_is_refused_with_its_place(train, tmp_path, node):
    save_tree(tmp_path / "given", [node])
    result = call(train, "--copy", tmp_path / "given", tmp_path / "cpp")
    assert result.returncode == 1
    assert "state[0] is malformed" in result.stdout


def test_a_tensor_from_a_missing_device_loads_where_it_is_told_to(train, tmp_path):
    save_tree(tmp_path / "given", {"type": "tensor", "view": 0}, device="xpu:0")
    assert (
        "cannot go to xpu:0" in call(train, "--copy", tmp_path / "given", tmp_path / "cpp").stdout
    )
    assert output(train, "--load-on-cpu", tmp_path / "given") == "2"


def test_what_cannot_be_saved_or_restored_is_refused_with_the_reason(train, tmp_path):
    (tmp_path / "file").touch()
    printed = output(train, "--refuse", tmp_path / "saved", tmp_path / "file/saved")
    messages = dict(line.split(": ", 1) for line in printed.splitlines())
    place = 'cannot save state["a"][1]'
    expected = {
        "generator": f"{place}: a checkpoint cannot hold a value of type Generator",
        "sparse": f"{place}: it is a tensor that is not dense",
        "meta": f"{place}: it is a meta tensor",
        "binary": f"{place}: it is not UTF-8",
        "freed": f"{place}: it is a tensor whose storage has been freed",
        "cycle": f"{place}{'[0]' * 62}: containers nest over 64 deep",
        "step": "step must be 0 or more",
        "unwritable": str(tmp_path / "file"),
        # And not the failure before it again, which was collected.
        "absent": str(tmp_path / "saved"),
        "shape": 'state["weight"] has the shape [4, 2], not [3, 2]',
        "missing": 'state["bias"] is missing',
        "kind": 'it has no "betas"',
        "count": "its number of parameters in a group is 1, not 2",
    }
    for name, phrase in expected.items():
        assert phrase in messages[name]
    assert not (tmp_path / "saved").exists()
