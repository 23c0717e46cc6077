"""What a job may do with a device tensor besides passing it to operators."""

import copy
import io
import pickle
import re

import torch
from extension import Address, scale_add
from nets import Stack, train
from rig import (
    BACKEND,
    DEVICE,
    TIERED,
    VRAM,
    digest,
    figures,
    main,
    note,
    pattern,
    push_out,
    scenario,
    set_vram,
    stall,
)
from torch import accelerator
from torch.utils import dlpack
from torch.utils.data import DataLoader

import tierline


@scenario
def copy_just_over_a_power_of_two():
    tensor = torch.full((VRAM // 2 + 4100,), 7, dtype=torch.uint8, device=DEVICE)
    before = figures()
    push_out()
    if TIERED:
        note(size=tensor.nbytes, taken=figures()["pinned_bytes"] - before["pinned_bytes"])
    return digest([tensor])


@scenario(seeds=3)
def view_on_another_stream():
    base = pattern(3 / 8)
    view = base[1001:-7]
    current, other = accelerator.current_stream(), torch.Stream(DEVICE)
    other.wait_stream(current)
    with other:
        stall()
        view.neg_()
    push_out()
    with other:
        stall()
        tail = view[-4096:].clone()
    push_out()
    current.wait_stream(other)
    return digest([base, tail])


@scenario(seeds=3)
def resized_to_nothing_and_back():
    tensor = pattern(3 / 8)
    storage, view = tensor.untyped_storage(), tensor[5:]
    size, history = storage.nbytes(), []
    for value, away in enumerate((True, False, True)):
        if away:
            push_out()
        storage.resize_(0)
        history.append(storage.nbytes())
        push_out()
        storage.resize_(size)
        tensor.fill_(value)
        push_out()
        history.append(digest([view]))
    push_out()
    storage.resize_(size + 4096)
    return [*history, digest([tensor])]


@scenario(seeds=3)
def kernel_on_an_absent_tensor():
    target, source = pattern(5 / 16), pattern(5 / 16, first=3)
    push_out()
    scale_add(target, source, 0.5)
    return digest([target])


@scenario
def identities():
    tensors = [pattern(1 / 16, first) for first in range(48)]

    def addresses():
        return [tensor.untyped_storage().data_ptr() for tensor in tensors]

    first = addresses()
    contents = digest(tensors)
    return {
        "distinct": len(set(first) - {0}),
        "stable": addresses() == first,
        "shared_by_a_view": tensors[0][9:].untyped_storage().data_ptr() == first[0],
        "contents": contents,
    }


@scenario
def pickled_and_copied():
    tensors = [pattern(1 / 16, first) for first in range(48)]
    file = io.BytesIO()
    torch.save(tensors, file, _use_new_zipfile_serialization=False)
    file.seek(0)
    copies = (
        torch.load(file, weights_only=False),
        pickle.loads(pickle.dumps(tensors)),
        copy.deepcopy(tensors),
    )
    return [digest(each) == digest(tensors) and each[0].device == DEVICE for each in copies]


@scenario
def exported_by_dlpack():
    tensor = pattern(5 / 16)
    push_out()
    alias = dlpack.from_dlpack(dlpack.to_dlpack(tensor))
    if read_only := getattr(dlpack, "ReadOnlyTensorWrapper", None):
        read_only(torch.ones(4)).__dlpack__(max_version=(1, 0))
    trained = train(Stack())
    alias.neg_()
    return [trained, digest([tensor, alias])]


@scenario
def pinned_by_hand():
    tensor = pattern(5 / 16)
    push_out()
    if TIERED:
        tierline.pin(tensor)
    kept = Address(tensor)
    trained = train(Stack())
    scale_add(kept, kept, 0.5)
    return [trained, digest([tensor])]


@scenario
def huge_and_untouched():
    neighbour = pattern(1 / 2)
    huge = torch.empty(16 * VRAM, dtype=torch.uint8, device=DEVICE)
    return [huge.nbytes, digest([neighbour])]


@scenario
def too_large_for_one_operator():
    first, second = pattern(3 / 8), pattern(3 / 8, first=1)
    try:
        product = first * second
    except torch.OutOfMemoryError as error:
        note(refusal=str(error), reserved_until_then=BACKEND.max_memory_reserved())
        # The job can go on, and has lost nothing.
        first.neg_().neg_()
        set_vram(int(re.search(r"Raise --vram to (\d+)M or more", str(error))[1]) << 20)
        product = first * second
    return digest([first, second, product])


@scenario
def allocator_figures():
    def now():
        stats = BACKEND.memory_stats()
        assert accelerator.memory_reserved() == stats["reserved_bytes.all.current"]
        return [stats[f"{kind}_bytes.all.current"] for kind in ("allocated", "reserved")]

    start = now()
    tensors = [pattern(1 / 16, first) for first in range(48)]
    contents, full = digest(tensors), now()
    BACKEND.empty_cache()
    unharmed = digest(tensors) == contents
    del tensors
    BACKEND.synchronize()
    BACKEND.empty_cache()
    note(start=start, full=full, end=now())
    return [contents, unharmed]


@scenario
def loader_with_workers():
    model = Stack()
    rows = torch.cat([model.batch() for _ in range(2)])
    loader = DataLoader(rows, batch_size=8, num_workers=2, pin_memory=True)
    # The second epoch's workers are forked while copies are under way.
    batches = (batch.to(DEVICE, non_blocking=True) for _ in range(2) for batch in loader)
    return train(model, batches=batches)


if __name__ == "__main__":
    main()
