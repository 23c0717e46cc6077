"""What a state may hold comes back as it was."""

import gc
import random
import weakref
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tierline
from tests.integrations.checkpoint.states import MIB, assert_same, every_kind, round_trip

DENSE = sorted(
    {
        v
        for v in vars(torch).values()
        if type(v) is torch.dtype and not str(v).startswith("torch.q")
    },
    key=str,
)


def storage_of(tensor):
    return tensor.untyped_storage().data_ptr()


def test_every_kind_of_value_comes_back(tmp_path):
    assert_same(round_trip(every_kind(), tmp_path), every_kind())


def test_a_checkpoint_of_format_version_1_still_loads():
    state = tierline.load(Path(__file__).with_name("version1"))
    assert_same(state, every_kind())
    assert len(set(map(storage_of, state["model"].values()))) == 1


@pytest.mark.parametrize("state", [None, 0, "text", {}, b"", torch.ones(2), np.ones(2)], ids=type)
def test_a_state_need_not_be_a_dict(tmp_path, state):
    assert_same(round_trip(state, tmp_path), state)


@pytest.mark.filterwarnings("ignore:.*experimental")
def test_every_dense_dtype_keeps_its_bits(tmp_path):
    state = {}
    for dtype in DENSE:
        data = torch.randint(2 if dtype is torch.bool else 256, (6, 4 * dtype.itemsize))
        whole = data.to(torch.uint8).view(dtype)
        part = data.to(torch.uint8).view(dtype)[1::2, 1:]
        state[dtype] = [whole, part, torch.empty(0, dtype=dtype), torch.empty((), dtype=dtype)]
    assert {torch.float8_e5m2, torch.complex32, torch.uint16, torch.bits8, torch.uint3} < {*state}
    assert_same(round_trip(state, tmp_path), state)


def test_tensors_keep_their_strides(tmp_path):
    state = [
        torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        torch.randn(5, 7).T,
        torch.randn(9, 9)[2::3, 1:4],
        torch.randn(3, 1).expand(2, 3, 4),
        torch.randn(10).unfold(0, 4, 2),
        torch.randn(4, 4)[2, 3],
        torch.randn(4, 4)[4:],
        torch.randn(MIB + 1)[3:],
    ]
    loaded = round_trip(state, tmp_path)
    assert_same(loaded, state)
    assert [tensor.stride() for tensor in loaded] == [tensor.stride() for tensor in state]


def test_lazy_and_unusual_tensors_are_saved_by_their_values(tmp_path):
    with torch.inference_mode():
        inferred = torch.randn(3)
    numbers = torch.randn(4, dtype=torch.complex64)
    memory = bytearray(range(64))
    state = {
        "lazy": [numbers, numbers.conj(), numbers.conj().imag],
        "inferred": inferred,
        "computed": torch.randn(3, requires_grad=True) * 2,
        "frozen": torch.nn.Parameter(torch.arange(3), requires_grad=False),
        "shared": torch.randn(5).share_memory_(),
        "unaligned": [
            torch.frombuffer(memory, dtype=torch.int32, offset=n, count=4) for n in (0, 1)
        ],
    }
    loaded = round_trip(state, tmp_path)
    assert_same(loaded, state)
    assert loaded["computed"].is_leaf
    assert not loaded["inferred"].is_inference()


@pytest.mark.parametrize("size", [64, MIB])
def test_ties_and_views_share_memory_again(tmp_path, size):
    base, array = torch.arange(size, dtype=torch.float32), np.arange(4)
    views = [base.detach(), base[8:24].view(4, 4).T, base.view(torch.uint8)[33:], base.numpy()[9:]]
    state = {"views": views, "base": base, "again": base, "copy": base.clone(), "by": {base: 1}}
    state["arrays"] = [array, array]
    loaded = round_trip(state, tmp_path)
    assert loaded["again"] is loaded["base"]
    assert loaded["by"][loaded["base"]] == 1
    assert loaded["arrays"][0] is loaded["arrays"][1]
    for changed in (state, loaded):
        changed["base"].neg_()
    assert_same(loaded, state)


def test_numpy_values_keep_their_dtypes(tmp_path):
    grid = np.arange(24.0).reshape(4, 6)
    packed = np.ones(5, [("flag", "u1"), ("value", "<f4")])
    dtypes = [*"?bhilqBHILQefdgFDG", ">i4", "S3", "U2", "V5", "M8[ns]", "m8[3D]"]
    state = {
        "layouts": [grid.T, grid[::-1, ::2], packed["value"], np.broadcast_to(grid[0], (2, 6))],
        "filled": [np.arange(6).astype(dtype).reshape(2, 3).T for dtype in dtypes],
        "empty": [np.empty((2, 0), dtype) for dtype in dtypes],
        "0-d": [np.ones((), dtype) for dtype in dtypes if dtype != "V5"],
        "scalars": [np.arange(2).astype(dtype)[1] for dtype in dtypes if dtype != "q"],
        "text": [np.str_(""), np.str_("é\0"), np.bytes_(b""), np.bytes_(b"a\0")],
    }
    state["scalars"] = [s for s in state["scalars"] if type(s) is not np.ulonglong]
    loaded = round_trip(state, tmp_path)
    assert_same(loaded, state)
    assert all(array.flags.writeable for array in loaded["filled"])


def test_random_number_generators_go_on_where_they_were(tmp_path):
    python, legacy = random.Random(1), np.random.RandomState(2)
    modern, generator = np.random.default_rng(3), torch.Generator().manual_seed(4)

    def draw():
        return (
            python.gauss(0, 1),
            legacy.randn(),
            modern.random(),
            torch.rand(1, generator=generator),
        )

    draw()
    states = (
        python.getstate(),
        legacy.get_state(),
        modern.bit_generator.state,
        generator.get_state(),
    )
    loaded, expected = round_trip(states, tmp_path), draw()
    python.setstate(loaded[0])
    legacy.set_state(loaded[1])
    modern.bit_generator.state = loaded[2]
    generator.set_state(loaded[3])
    assert draw() == expected


def test_the_version_of_torch_comes_back_as_its_text(tmp_path):
    assert_same(round_trip([torch.__version__], tmp_path), [str(torch.__version__)])


def test_keys_that_make_the_same_or_odd_names_stay_apart(tmp_path):
    keys = ["a.b", "", "__metadata__", "../x", "\0", "\udc80", "k" * 5000, 1, "1", 1 << 20000, None]
    state = {key: torch.full((2,), index) for index, key in enumerate(keys)}
    state["a"] = {"b": torch.ones(3)}
    assert_same(round_trip(state, tmp_path), state)


def test_containers_may_nest_64_deep(tmp_path):
    state = torch.ones(1)
    for _ in range(64):
        state = {"in": state}
    assert_same(round_trip(state, tmp_path), state)


def test_the_default_device_changes_nothing(tmp_path):
    state = every_kind()
    with torch.device("meta"):
        loaded = round_trip(state, tmp_path)
    assert_same(loaded, state)


def test_map_location_moves_whole_storages_and_leaves_arrays(tmp_path):
    tierline.save(every_kind(), tmp_path / "all")
    assert_same(tierline.load(tmp_path / "all", torch.device("cpu")), every_kind())
    moved = tierline.load(tmp_path / "all", map_location="meta")
    assert moved["parameter"].is_meta
    assert moved["model"]["column"].untyped_storage() is moved["model"]["tied"].untyped_storage()
    assert_same(moved["arrays"], every_kind()["arrays"])


def test_memory_is_freed_without_the_garbage_collector(tmp_path):
    gc.disable()
    try:
        state = {"tensor": torch.ones(4), "array": np.ones(4)}
        loaded = round_trip(state, tmp_path)
        watched = [weakref.ref(value) for value in (*state.values(), *loaded.values())]
        watched += [weakref.ref(each["tensor"].untyped_storage()) for each in (state, loaded)]
        del state, loaded
        assert [reference() for reference in watched] == [None] * 6
    finally:
        gc.enable()


@st.composite
def views_of_one_storage(draw):
    storage = torch.arange(256, dtype=torch.int32)
    views = []
    for dtype in draw(st.lists(st.sampled_from([torch.uint8, torch.half, torch.long]), max_size=4)):
        layout = draw(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9)), max_size=3))
        shape, strides = [n for n, _ in layout], [stride for _, stride in layout]
        views.append(storage.view(dtype).as_strided(shape, strides, draw(st.integers(0, 40))))
    return views


TEXT = st.text(st.sampled_from('a."\\\0\né𝄞\ud800\udc80'), max_size=4)
KEYS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT | st.binary()
ARRAYS = arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0))
STATES = st.recursive(
    KEYS | st.complex_numbers() | st.frozensets(KEYS) | ARRAYS | views_of_one_storage(),
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.dictionaries(KEYS, inner),
        st.dictionaries(KEYS, inner).map(OrderedDict),
    ),
    max_leaves=12,
)


@seed(4)
@settings(max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(state=st.tuples(STATES, views_of_one_storage()))
def test_any_state_comes_back(tmp_path, state):
    assert_same(round_trip(state, tmp_path), state)
