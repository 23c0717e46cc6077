"""Tensors that are dropped and computed again, whatever happens to their sources meanwhile."""

import random
import tempfile

import torch
from extension import Address, scale_add
from nets import Transformer, train
from rig import (
    BACKEND,
    DEVICE,
    SEEDS,
    VRAM,
    digest,
    end_step,
    figures,
    main,
    note,
    other_stream,
    pattern,
    push_out,
    scenario,
    set_vram,
    stall,
)
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import tierline

SHARE = 1 / 64


def source(first=0):
    return pattern(SHARE, first).sin().view(-1, 64)


def crowd():
    """Evicts all that can go."""
    for _ in range(2):
        others = [pattern(1 / 16, first) for first in range(20)]
        push_out()
    del others


def dropped(make):
    """What `make` returns for a source, once that has had to go, and the source."""
    crowd()
    values = source()
    result = make(values)
    crowd()
    return result, values


@scenario
def each_operator():
    scale = torch.linspace(1, 2, 64).to(DEVICE)
    operators = {
        "cast": lambda x: x.bfloat16(),
        "transposed copy": lambda x: x.t().contiguous(),
        "arithmetic": lambda x: -(x * scale + 1) / 3,
        "difference": lambda x: x - x.pow(2),
        "activations": lambda x: functional.gelu(functional.silu(x)).relu(),
        "bounded": lambda x: x.tanh().sigmoid(),
        "norm": lambda x: functional.layer_norm(x, (64,), scale, scale),
    }
    digests, moved = {}, []
    for name, operator in operators.items():
        result, values = dropped(operator)
        before = figures().get("recomputed_bytes")
        digests[name] = digest([result, values])
        if figures().get("recomputed_bytes") == before:
            moved.append(name)
    note(moved=moved)
    return digests


@scenario
def sources_change():
    def with_a_pointer(tensor):
        scale_add(Address(tensor), Address(tensor), 1.0)

    changes = (
        torch.Tensor.zero_,
        with_a_pointer,
        lambda tensor: tensor.data[1:].add_(1),
        lambda tensor: tensor.untyped_storage().resize_(0),
    )
    digests = []
    for change in changes:
        result, values = dropped(lambda x: x.tanh().bfloat16())
        change(values)
        del values
        end_step()
        crowd()
        digests.append(digest([result]))
    return digests


@scenario
def small_operands_change():
    scale, number = torch.linspace(1, 2, 64).to(DEVICE), torch.tensor(3.0)
    result, values = dropped(lambda x: x * scale * number)
    scale.zero_()
    number.zero_()
    return digest([result, values])


@scenario
def pointer_taken_before_the_operator():
    crowd()
    values = source()
    kept = Address(values)
    result = values.tanh()
    scale_add(kept, kept, 1.0)
    other = values.tanh()
    scale_add(kept, kept, 1.0)
    end_step()
    again, more = dropped(torch.tanh)
    return digest([result, other, again, more])


@scenario
def freed_sources_go_in_the_end():
    before = figures().get("tensor_bytes")
    result, values = dropped(torch.tanh)
    del values
    crowd()
    hashed = digest([result])
    del result
    result, values = dropped(torch.tanh)
    del values, result
    note(left=figures().get("tensor_bytes") != before)
    return hashed


@scenario(seeds=SEEDS)
def on_another_stream():
    result, values = dropped(torch.tanh)
    own, side = BACKEND.current_stream(), other_stream()
    side.wait_stream(own)
    stall()
    with side:
        doubled = result + result
        values.zero_()
    own.wait_stream(side)
    return digest([doubled, result, values])


@scenario
def under_modes():
    class Seen(TorchDispatchMode):
        def __init__(self):
            super().__init__()
            self.names = []

        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            self.names.append(str(operator))
            return operator(*arguments, **keywords or {})

    result, values = dropped(lambda x: functional.layer_norm(x.bfloat16(), (64,)))
    with torch.inference_mode(), torch.autocast(DEVICE.type, torch.bfloat16), Seen() as seen:
        total = result.sum(0)
    return seen.names, digest([total, result, values])


@scenario
def saved():
    result, values = dropped(torch.tanh)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        done = tierline.save({"result": result}, f"{folder}/state")
        values.zero_()
        crowd()
        done.result()
        return digest([tierline.load(f"{folder}/state")["result"], result])


@scenario(seeds=SEEDS)
def source_saved_and_then_written_on_another_stream():
    result, values = dropped(torch.tanh)
    own, side = BACKEND.current_stream(), other_stream()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        state = {"ahead": [pattern(1 / 16, first) for first in range(8)], "values": values.view(-1)}
        values.sum()
        side.wait_stream(own)
        done = tierline.save(state, f"{folder}/state")
        with side:
            values.zero_()
        own.wait_stream(side)
        done.result()
    return digest([result, values])


@scenario
def many_results_with_a_small_operand():
    crowd()
    values, mask = pattern(1 / 1024).view(-1, 512), torch.ones(512, device=DEVICE)
    results = [values * mask for _ in range(2000)]
    note(fixed=figures().get("fixed_bytes"))
    return digest(results[::100])


@scenario
def budget_lowered_below_a_source():
    crowd()
    set_vram(8 * VRAM)
    values = pattern(9 / 8)
    result = values[: len(values) // 12].tanh()
    set_vram(VRAM)
    BACKEND.reset_peak_memory_stats()
    crowd()
    return digest([result])


@scenario(seeds=SEEDS)
def at_random():
    choose = random.Random(0)
    tensors, digests = [source(first) for first in range(96)], []
    moves = (
        lambda a, b: a.tanh(),
        lambda a, b: a * b,
        lambda a, b: (a + b).bfloat16().float(),
        lambda a, b: a.sub_(b).clone(),
        lambda a, b: a.copy_(b).neg(),
        lambda a, b: a.cos(),
    )
    for turn in range(600):
        a, b = choose.sample(tensors, 2)
        tensors[choose.randrange(len(tensors))] = choose.choice(moves)(a, b)
        if turn % 200 == 199:
            digests.append(digest(tensors))
    return digests


@scenario(at_a_fifth=True)
def mixed_precision():
    model = Transformer(depth=4)
    tokens = torch.cat([model.batch() for _ in range(8)]).to(DEVICE)
    return train(
        model, call=torch.autocast(DEVICE.type, torch.bfloat16)(model), batches=[tokens] * 3
    )


if __name__ == "__main__":
    main()
