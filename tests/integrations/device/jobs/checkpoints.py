"""Saves of device tensors, which have to hold what a copy made at the call would."""

import copy

import rig
import torch
from extension import Address, scale_add
from nets import STEPS, Transformer
from rig import (
    BACKEND,
    CUDA,
    DEVICE,
    SEEDS,
    TIERED,
    digest,
    main,
    note,
    other_stream,
    pattern,
    scenario,
    stall,
)
from torch.utils._pytree import tree_leaves

import tierline


def digest_of(state):
    return digest(leaf for leaf in tree_leaves(state) if isinstance(leaf, torch.Tensor))


def save(state, name):
    """Returns a function that gives the saved state back. Stock copies it on the device."""
    if not TIERED:
        kept = copy.deepcopy(state)
        return lambda map_location=None: kept
    done = tierline.save(state, name)

    def load(map_location="cpu"):
        note(report=done.result())
        return tierline.load(name, map_location=map_location)

    return load


class Job:
    def __init__(self):
        self.model = Transformer(depth=6).to(DEVICE)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4)
        self.batch = self.model.batch().to(DEVICE)

    def step(self):
        self.model(self.batch).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def state(self):
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}


def saves_of_each_step():
    job, saves = Job(), []
    for step in range(STEPS):
        job.step()
        saves.append(save(job.state(), f"step-{step}"))
    job.step()
    return [digest_of(load()) for load in saves]


@scenario(seeds=SEEDS)
def while_tensors_move():
    # Small tensors are joined on the device, which takes up to 4 MiB for a moment.
    rig.set_vram(rig.VRAM * 3 // 2)
    return saves_of_each_step()


@scenario(seeds=SEEDS)
def with_room_to_spare():
    rig.set_vram(rig.VRAM * 16)
    return saves_of_each_step()


@scenario
def resumed():
    job = Job()
    job.step()
    load = save(job.state(), "resumed")
    job.step()
    other, state = Job(), load(map_location=None)
    devices = {str(tensor.device) for tensor in state["model"].values()}
    other.model.load_state_dict(state["model"])
    other.optimizer.load_state_dict(state["optimizer"])
    other.batch = job.batch
    other.step()
    return {"same": digest_of(other.state()) == digest_of(job.state()), "devices": sorted(devices)}


@scenario(seeds=SEEDS)
def freed_or_written_unseen():
    """Each tensor changes straight after the call, in a way that no operator announces."""
    state = {name: pattern(1 / 16, at) for at, name in enumerate(("freed", "held", "pinned"))}
    flat, source = pattern(1 / 8), pattern(1 / 16, 5)
    state |= {"head": flat[: len(flat) // 2], "tail": flat[len(flat) // 2 + 1 :]}
    if TIERED:
        tierline.pin(state["pinned"])
    kept = [Address(state[name]) for name in ("held", "pinned")]
    stall()
    load = save(state, "unseen")
    state["freed"].untyped_storage().resize_(0)
    for target in (*kept, flat[: len(source)]):
        scale_add(target, source, 2.0)
    return digest_of(load())


@scenario(seeds=SEEDS)
def written_on_another_stream():
    state = {"large": pattern(1 / 16), "small": torch.ones(8, device=DEVICE)}
    other, current = other_stream(), torch.accelerator.current_stream()

    def update():
        with other:
            for tensor in state.values():
                tensor += 1

    other.wait_stream(current)
    update()
    BACKEND.synchronize()
    stall()
    load = save(state, "streams")
    if not TIERED:
        other.wait_stream(current)
    update()
    BACKEND.synchronize()
    return digest_of(load())


@scenario
def frozen_base():
    state = {"base": pattern(1 / 2), "adapter": pattern(1 / 16)}
    save(state, "first")()
    state["adapter"] += 1
    return digest_of(save(state, "second")())


@scenario
def stalls():
    """How long the compute stream takes on the virtual clock, in copies of one tensor."""
    if CUDA or not TIERED:
        return
    rig.set_vram(rig.VRAM * 16)
    state = [pattern(1 / 8, at) for at in range(32)]
    one_copy = state[0].nbytes / 50e9

    def taken(saves, written):
        BACKEND.synchronize()
        rig.sim.start_log()
        torch.ones(1, device=DEVICE)
        load = save(state, "stalls") if saves else None
        for tensor in written:
            tensor += 1
        for tensor in state:
            tensor.sum()
        if load:
            load()
        log = [entry for entry in rig.sim.take_log() if entry.kind == "operator"]
        return (log[-1].start + log[-1].seconds - log[0].start) / one_copy

    note(
        reading=taken(True, []) - taken(False, []),
        writing_one=taken(True, state[:1]) - taken(False, state[:1]),
        writing_all=taken(True, state) - taken(False, state),
    )


if __name__ == "__main__":
    main()
