"""A model that is heavy in bytes and light in arithmetic, and a loop that trains it."""

import torch

# Optimizers import this on first use, and it must count as memory without tensors.
import torch._dynamo
from torch import nn

from support.scenarios import digest

WIDTH = 1024
LAYERS = 20


class Stack(nn.Module):
    """4 MiB a layer: with gradients, the default depth is more than a test's budget holds."""

    def __init__(self, layers=LAYERS):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(layers))

    def forward(self, x):
        for layer in self.layers:
            x = x + layer(x).tanh() / 4
        return x


def next_loss(model, batch=8):
    x = torch.randn(batch, WIDTH)
    return (model(x) - x.flip(1)).square().mean()


def train_step(model, *optimizers):
    """Returns the loss and a hash of the weights after the step."""
    loss = next_loss(model)
    loss.backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
    return [loss.item(), digest(model.parameters())]


def train(model, *optimizers, steps=3):
    return [train_step(model, *optimizers) for _ in range(steps)]
