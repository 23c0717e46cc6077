"""States to save, a comparison that overlooks nothing, and ways into a checkpoint's files."""

import struct
from collections import Counter, OrderedDict

import numpy as np
import safetensors
import torch

import tierline

MIB = 1 << 20


def every_kind():
    """One of each node of format version 1. The fixture `version1` is this state, saved."""
    weight = torch.arange(12, dtype=torch.float32).reshape(3, 4)
    model = OrderedDict(weight=weight, tied=weight.detach(), column=weight[:, 1])
    model._metadata = OrderedDict({"": {"version": 1}})
    return {
        "model": model,
        "plain": [None, True, False, -(1 << 63), (1 << 63) - 1, "", 'é\0"𝄞'],
        "floats": (0.1, -0.0, 5e-324, float("inf"), float("-inf"), float("nan"), 1 - 2.5j),
        "large": [1 << 63, -(1 << 100)],
        "surrogate": "a\udc80",
        "sets": [{1}, frozenset({"a"})],
        "keys": {0: "int", (1, None): "tuple", 0.5: "float", b"k": "bytes"},
        "counter": Counter({30: 1, 80: 2}),
        "torch": [torch.Size([2, 3]), torch.bfloat16, torch.device("cuda:1")],
        "parameter": torch.nn.Parameter(torch.tensor([1.5, -2], dtype=torch.bfloat16)),
        "tensors": [torch.tensor(7), torch.empty(0, 3), torch.tensor([1j], requires_grad=True)],
        "bytes": [b"\0\xff", bytearray(b"ab")],
        "arrays": [np.array([[1, 2], [3, 4]], np.uint32), np.array(["ab", "c"]), np.float32(0.25)],
    }


def round_trip(state, folder):
    tierline.save(state, folder / "checkpoint").result()
    return tierline.load(folder / "checkpoint")


def bits(tensor):
    plain = tensor.detach().resolve_conj().resolve_neg()
    size = plain.itemsize
    strides = [stride * size for stride in plain.stride()]
    raw = torch.empty(0, dtype=torch.uint8).set_(
        plain.untyped_storage(), plain.storage_offset() * size, (*plain.shape, size), (*strides, 1)
    )
    return raw.clone().numpy().tobytes()


def described(value):
    """Equal for two values only if their types, order and bits are."""
    if isinstance(value, torch.Tensor):
        return type(value), value.dtype, value.device, value.shape, value.requires_grad, bits(value)
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return type(value), described(list(value.items())), described(vars_of(value))
    if isinstance(value, list | tuple):
        return type(value), [described(item) for item in value]
    if isinstance(value, float | complex):
        return type(value), repr(value)
    return type(value), value


def vars_of(mapping):
    return list(getattr(mapping, "__dict__", {}).items())


def assert_same(loaded, saved):
    assert described(loaded) == described(saved)


def shard_of(checkpoint, name):
    for path in sorted(checkpoint.glob("*.safetensors")):
        with safetensors.safe_open(path, "pt") as shard:
            if name in set(shard.keys()):
                return path
    raise AssertionError(f"no shard has {name}")


def damage(checkpoint, name):
    """Flips one bit of the tensor `name`, in a file of this checkpoint alone. Returns its name."""
    path = shard_of(checkpoint, name)
    data = bytearray(path.read_bytes())
    with safetensors.safe_open(path, "pt") as shard:
        start = data.index(bits(shard.get_tensor(name)), 8 + struct.unpack_from("<Q", data)[0])
    data[start] ^= 1
    path.unlink()
    path.write_bytes(data)
    return path.name


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())
