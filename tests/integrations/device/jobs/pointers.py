"""Raw device pointers outside operators, and several threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import torch
from extension import Address, scale_add
from rig import (
    BACKEND,
    DEVICE,
    TIERED,
    VRAM,
    digest,
    end_step,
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


def crowd():
    """Evicts all that can go, and leaves other values where it was."""
    return [pattern(1 / 16, first) for first in range(32)]


@scenario
def taken_anew_in_each_step():
    tensor, weight = pattern(1 / 4), pattern(1 / 64).requires_grad_()
    for _ in range(5):
        kept = Address(tensor)
        (weight * 2).sum().backward()
        others = crowd()
        scale_add(kept, kept, 1.0)
    return digest([tensor, *others])


@scenario
def kept_while_operators_repeat():
    tensor, state = pattern(1 / 4), pattern(1 / 64)
    kept = Address(tensor)
    for _ in range(200):
        state = state.sin().cos()
    others = crowd()
    scale_add(kept, kept, 1.0)
    return digest([tensor, *others])


@scenario
def kept_while_another_thread_steps():
    tensor = pattern(1 / 4)
    kept = Address(tensor)
    with ThreadPoolExecutor(1) as pool:
        others = pool.submit(lambda: (end_step(), crowd())).result()[1]
    scale_add(kept, kept, 1.0)
    return digest([tensor, *others])


@scenario
def used_on_two_streams_in_one_call():
    side = torch.Stream(DEVICE)

    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(_, tensor):
            scale_add(tensor, tensor, 1.0)
            side.wait_stream(accelerator.current_stream())
            with side:
                stall()
                scale_add(tensor, tensor, 1.0)

    tensor = pattern(5 / 16)
    Twice.apply(tensor)
    push_out()
    accelerator.current_stream().wait_stream(side)
    return digest([tensor])


@scenario
def read_through_a_const_pointer():
    target, source = pattern(5 / 16), pattern(5 / 16, first=3)
    push_out()
    scale_add(target, Address(source, getattr(source, "const_data_ptr", source.data_ptr)), 0.5)
    return digest([target])


@scenario
def more_pointers_than_fit():
    tensors = crowd()
    try:
        addresses = {tensor.data_ptr() for tensor in tensors}
    except torch.OutOfMemoryError as error:
        assert TIERED and "raw pointers" in str(error)
    else:
        assert not TIERED and len(addresses) == len(tensors)
    push_out()
    return digest(tensors)


@scenario
def grown_by_set():
    tensor = pattern(5 / 16)
    count = tensor.numel()
    push_out()
    tensor.set_(tensor.untyped_storage(), 0, (count + 4096,), (1,))
    return digest([tensor[:count]])


@scenario
def threads_that_fit_one_at_a_time():
    together = threading.Barrier(4)

    def add(first):
        left, right = pattern(1 / 8, first), pattern(1 / 8)
        together.wait()
        return [(left + right)[-1].item() for _ in range(30)]

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(add, range(4)))


@scenario
def small_result_in_the_place_of_scratch():
    set_vram(256 << 20)  # Tensors from 16 KiB may move.

    @torch.library.custom_op("scenario::with_scratch", mutates_args=())
    def with_scratch(like: torch.Tensor) -> torch.Tensor:
        torch.UntypedStorage(30_000, device=DEVICE)
        return like.new_ones(2048)

    results = [with_scratch(torch.ones(4, device=DEVICE)) for _ in range(20)]
    note(movable=figures().get("tensor_bytes"))
    return digest(results)


@scenario
def budget_lowered():
    set_vram(4 * VRAM)
    tensors = crowd()
    set_vram(VRAM)
    BACKEND.reset_peak_memory_stats()
    return digest(tensors)


@scenario
def budget_lowered_over_scattered_tensors():
    set_vram(4 * VRAM)
    tensors = [pattern(1 / 128, first) for first in range(384)][::4]
    set_vram(VRAM)
    BACKEND.reset_peak_memory_stats()
    push_out()
    return digest(tensors)


if __name__ == "__main__":
    main()
