"""Training at a fifth of the device memory that stock needs, with the host's limited too."""

import torch
from extension import Unannounced
from nets import TOKENS, WIDTH, ConvNet, Transformer, train
from rig import CUDA, DEVICE, digest, main, note, scenario, stall, violations
from torch import nn

SEEDS = 2
FEW_SEEDS = 2


def with_extension(block):
    return nn.Sequential(block, Unannounced((*TOKENS, WIDTH)))


@scenario(at_a_fifth=True)
def first_use():
    """Libraries are paged in as they are first used, and until then the host has room to spare."""
    return [train(ConvNet(), steps=1), train(Transformer(with_extension), steps=1)]


@scenario(at_a_fifth=True, seeds=SEEDS)
def transformer():
    return train(Transformer(), foreach=False)


@scenario(at_a_fifth=True, seeds=SEEDS)
def convnet():
    return train(ConvNet(), foreach=False)


@scenario(at_a_fifth=True, seeds=FEW_SEEDS)
def foreach_adamw():
    return train(Transformer(), foreach=True)


@scenario(at_a_fifth=True, seeds=FEW_SEEDS)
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


@scenario(at_a_fifth=True, seeds=FEW_SEEDS)
def second_stream():
    stream = torch.Stream(DEVICE)
    return train(Transformer(lambda block: Branch(block, stream)))


@scenario(at_a_fifth=True, seeds=FEW_SEEDS)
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


@scenario(at_a_fifth=True)
def each_wait_left_out():
    """Last, since it damages tensors. Notes whether each kind of wait is missed."""
    stream = torch.Stream(DEVICE)

    def outcome():
        torch.manual_seed(0)
        model = Transformer(lambda block: Branch(block, stream))
        # The host then gets far enough ahead to reuse what the device has yet to copy.
        for block in model.blocks[::3]:
            block.register_full_backward_pre_hook(lambda *_: stall())
        return train(model, steps=2), violations()

    if CUDA:
        return None
    from rig import sim

    sim.take_waits()
    sound = outcome()
    missed = {}
    for kind in sim.take_waits():
        sim.leave_out(kind)
        missed[kind] = any(outcome() != sound for _ in range(3))
    sim.leave_out("")
    note(missed=missed)
    return sound


if __name__ == "__main__":
    main()
