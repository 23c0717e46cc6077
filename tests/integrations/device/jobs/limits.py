"""Scenarios that need a process or options of their own. They check their values themselves."""

import json
import os

import torch
from nets import Stack, train
from rig import BACKEND, DEVICE, VRAM, figures, main, note, pattern, push_out, scenario, set_vram

import tierline


@scenario
def plain_training():
    return train(Stack())


@scenario
def segments():
    trained = train(Stack())
    if DEVICE.type == "cuda":
        push_out()
        note(expandable=[segment["is_expandable"] for segment in torch.cuda.memory_snapshot()])
    return trained


@scenario
def enabled_late():
    model = Stack()
    early = pattern(1 / 8)
    (early.view(-1, 64)[:64] @ early.view(64, -1)[:, :64]).sum().item()
    BACKEND.empty_cache()
    BACKEND.reset_peak_memory_stats()
    tierline.enable(**json.loads(os.environ["SCENARIOS_LATE_OPTIONS"]))
    trained = train(model)
    note(early_tensor_is_whole=torch.equal(early, pattern(1 / 8)))
    return trained


@scenario
def larger_than_the_arena():
    # Libraries take their share of --ram as they are first used.
    train(Stack(), steps=1)
    size = int(os.environ["SCENARIOS_LARGE_TENSOR"])
    set_vram(size * 5 // 4)
    # In slices, since the test device's kernels have their operands in the host's memory.
    slices = torch.empty((64, size // 256), dtype=torch.int32, device=DEVICE).unbind()
    for number, each in enumerate(slices):
        each.fill_(number)
    torch.empty(size, dtype=torch.uint8, device=DEVICE)[0] = 1
    return all(each.min() == each.max() == number for number, each in enumerate(slices))


@scenario
def host_grows_beside_a_full_arena():
    room = int(os.environ["SCENARIOS_ROOM"])
    size = VRAM // 8
    tensors = [
        torch.full((size,), at % 251, dtype=torch.uint8, device=DEVICE)
        for at in range(room // size)
    ]
    note(full=figures())
    # Too small to be moved, like the rows of a data set.
    rows = [bytes([at % 251]) * 4000 for at in range(room // 2 // 4096)]
    values = [tensor.cpu().aminmax() for tensor in tensors]
    return bool(rows) and all(low == high == at % 251 for at, (low, high) in enumerate(values))


@scenario
def outgrow_the_disk():
    return len([torch.ones(VRAM // 8, dtype=torch.uint8, device=DEVICE) for _ in range(1024)])


if __name__ == "__main__":
    main()
