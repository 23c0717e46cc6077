"""Trains from a DataLoader whose workers fork in mid-training and hold memory of their own."""

import itertools
import time

import numpy as np
import torch
from support.models import WIDTH, Stack
from support.scenarios import MIB, digest, main, note, scenario, stats
from torch import optim
from torch.utils.data import DataLoader, TensorDataset

WORKER_MIB = 48
_held = []


def grow_worker(_):
    """Python objects, which nothing can move: the trainer has to make room for them."""
    _held.extend(b"x" * 4000 + bytes(n % 7) for n in range(WORKER_MIB * MIB // 4000))


class MappedRows:
    """Each item comes from a scan of 16 MiB of a file, which each process maps at first use."""

    def __init__(self, mebibytes):
        self.rows = None
        self.count = mebibytes // 16
        with open("rows", "wb") as file:
            for row in range(mebibytes):
                file.write(np.full(MIB // 4, row, np.float32))

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if self.rows is None:
            self.rows = np.memmap("rows", np.float32, "r").reshape(self.count, -1, WIDTH)
        return [np.sin(np.sin(self.rows[index, :, :64]).sum(0)).repeat(WIDTH // 64)]


def train_from(data=None, samples=16, steps=None, **options):
    data = data or TensorDataset(torch.randn(16384, WIDTH))
    sampler = torch.utils.data.RandomSampler(data, num_samples=samples)
    loader = DataLoader(data, 8, sampler=sampler, **{"worker_init_fn": grow_worker} | options)
    model = Stack()
    optimizer = optim.AdamW(model.parameters())
    losses = []
    for _ in range(2):
        for [batch] in itertools.islice(loader, steps):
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


@scenario
def mapped_data_set():
    return train_from(MappedRows(640), samples=48, num_workers=2, worker_init_fn=None)


@scenario
def ten_workers():
    return train_from(samples=80, steps=4, num_workers=10, worker_init_fn=None)


@scenario
def queued_batches():
    """Eight batches of 8 MiB wait in shared memory that no process has mapped."""

    def resident_with(batch_bytes):
        loader = DataLoader(
            range(8),
            num_workers=1,
            prefetch_factor=8,
            collate_fn=lambda _: torch.empty(batch_bytes, dtype=torch.uint8).share_memory_(),
        )
        batches = iter(loader)
        time.sleep(2)
        resident = (stats() or {}).get("resident_bytes")
        assert sum(map(len, batches)) == 8 * batch_bytes
        return resident

    note(small=resident_with(8), large=resident_with(8 * MIB))


if __name__ == "__main__":
    main()
