"""Training at a fifth of the device memory that stock needs, with the host's limited too."""

import random

import rig
import torch
from extension import Unannounced
from nets import TOKENS, WIDTH, ConvNet, Transformer, train
from rig import (
    BACKEND,
    CUDA,
    DEVICE,
    SEEDS,
    digest,
    main,
    note,
    other_stream,
    pattern,
    scenario,
    stall,
    violations,
)
from torch import nn


def device_wide_waits():
    return 0 if CUDA else rig.sim.counters().device_synchronizations


def with_extension(block):
    return nn.Sequential(block, Unannounced((*TOKENS, WIDTH)))


@scenario(at_a_fifth=True)
def first_use():
    """Libraries are paged in as they are first used, and until then the host has room to spare."""
    return [train(ConvNet(), steps=1), train(Transformer(with_extension), steps=1)]


@scenario(at_a_fifth=True, seeds=SEEDS)
def transformer():
    before = device_wide_waits()
    trained = train(Transformer(), foreach=False)
    note(device_wide_waits=device_wide_waits() - before)
    return trained


@scenario(at_a_fifth=True, seeds=SEEDS)
def convnet():
    return train(ConvNet(), foreach=False)


@scenario(at_a_fifth=True, seeds=SEEDS)
def foreach_adamw():
    return train(Transformer(), foreach=True)


@scenario(at_a_fifth=True, seeds=SEEDS)
def fused_adamw():
    return train(Transformer(), fused=True)


class Branch(nn.Module):
    """Runs a block on another stream, while the current one works on the same input."""

    def __init__(self, block, stream):
        super().__init__()
        self.block, self.stream = block.to(DEVICE), stream
        # The gradients are made on that stream, and the optimizer reads them on this one.
        current = torch.accelerator.current_stream()
        for parameter in block.parameters():
            parameter.register_post_accumulate_grad_hook(lambda p: p.grad.record_stream(current))

    def forward(self, x):
        current = torch.accelerator.current_stream()
        self.stream.wait_stream(current)
        x.record_stream(self.stream)
        with self.stream:
            aside = self.block(x)
        beside = x.tanh()
        current.wait_stream(self.stream)
        aside.record_stream(current)
        # A plain sum would hand both streams one gradient, which autograd then adds to in place.
        return aside * 0.75 + beside * 0.25


@scenario(at_a_fifth=True, seeds=SEEDS)
def second_stream():
    return train(Transformer(lambda block: Branch(block, other_stream())))


@scenario(at_a_fifth=True, seeds=SEEDS)
def unannounced_kernel():
    return train(Transformer(with_extension))


@scenario(at_a_fifth=True)
def loss_scaling():
    model = Transformer().to(DEVICE)
    # The gradient passes through fp16, where the boosted ones overflow.
    model.head.register_forward_hook(lambda _module, _inputs, scores: scores.half().float())
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    scaler = torch.amp.GradScaler(DEVICE.type, init_scale=2.0**10)
    history = []
    for boost in (1, 1e9, 1, 1e9, 1):
        scaler.scale(boost * model(model.batch().to(DEVICE))).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        history.append({"scale": scaler.get_scale(), "weights": digest(model.parameters())})
    return history


def walk(second):
    """Updates tensors in a random order, on two streams, with the host far ahead of the device."""
    chance = random.Random(0)
    streams = torch.accelerator.current_stream(), second
    owned = {stream: [] for stream in streams}
    for first in range(100 if CUDA else 400):
        with streams[first % 2] as stream:
            owned[stream].append(pattern(1 / 16).add_(first))
    for move in range(200):
        with chance.choice(streams) as stream:
            if move % 100 == 0:
                stall()
            # Half are recent, and so may be touched in the middle of their copy.
            tensors = owned[stream]
            target = tensors.pop(-chance.randint(1, chance.choice((8, len(tensors)))))
            tensors.append(target.add_(chance.choice(tensors), alpha=0.5))
    BACKEND.synchronize()
    return digest(tensor.sum() for tensors in owned.values() for tensor in tensors), violations()


@scenario
def each_wait_left_out():
    """Last, since it damages tensors. Notes after how many tries each kind of wait is missed."""
    second = torch.Stream(DEVICE)
    if CUDA:
        return walk(second)
    sim = rig.sim
    sim.take_waits()
    sound, missed = walk(second), {}
    for kind in sim.take_waits():
        sim.leave_out(kind)
        # Some faults show only if the disk is quicker than the device at the right moment.
        missed[kind] = next((n for n in range(1, 41) if walk(second) != sound), None)
    sim.leave_out("")
    note(missed=missed)
    return sound


if __name__ == "__main__":
    main()
