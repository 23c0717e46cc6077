"""Trains from a DataLoader whose workers fork in mid-training and hold memory of their own."""

import torch
from support.models import WIDTH, Stack
from support.scenarios import MIB, digest, main, scenario
from torch import optim
from torch.utils.data import DataLoader, TensorDataset

WORKER_MIB = 48
_held = []


def grow_worker(_):
    """Python objects, which nothing can move: the trainer has to make room for them."""
    _held.extend(b"x" * 4000 + bytes(n % 7) for n in range(WORKER_MIB * MIB // 4000))


def train_from(**options):
    data = TensorDataset(torch.randn(16384, WIDTH))
    sampler = torch.utils.data.RandomSampler(data, num_samples=24)
    loader = DataLoader(data, 8, sampler=sampler, worker_init_fn=grow_worker, **options)
    model = Stack()
    optimizer = optim.AdamW(model.parameters())
    losses = []
    for _ in range(2):
        for [batch] in loader:
            loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
    return [losses, digest(model.parameters())]


@scenario
def no_workers():
    return train_from(num_workers=0)


@scenario
def two_workers():
    return train_from(num_workers=2)


@scenario
def persistent_workers():
    return train_from(num_workers=2, persistent_workers=True)


if __name__ == "__main__":
    main()
