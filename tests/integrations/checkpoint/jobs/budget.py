"""Saves and loads more than the budget holds."""

import os
import random
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from support.models import WIDTH, Stack
from support.residency import push_out
from support.scenarios import MIB, digest, main, note, scenario, stats
from torch.utils.data import DataLoader

import tierline
from tierline.checkpoint.export import export

# Of float32, so a little over 16 MiB: the last frame and the last disk block are partly filled.
LENGTH = 4 * MIB + 3


def numbered(count):
    return [torch.arange(LENGTH, dtype=torch.float32).add_(number) for number in range(count)]


def offsets(tensors):
    """What has been added to each tensor's 0, 1, 2..., or None if that is not the same all over."""
    ranges = (torch.arange(LENGTH, dtype=torch.float32).sub_(each).aminmax() for each in tensors)
    return [-int(low) if low == high else None for low, high in ranges]


class Training:
    def __init__(self, seed):
        torch.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        model = Stack(layers=10)
        groups = [{"params": model.layers[0].parameters(), "betas": (0.8, 0.9)}]
        optimizer = torch.optim.AdamW([*groups, {"params": model.layers[1:].parameters()}])
        self.parts = {
            "model": model,
            "optimizer": optimizer,
            "scheduler": torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3]),
            "scaler": torch.amp.GradScaler("cpu", growth_interval=3),
        }

    def steps(self, count):
        model, optimizer, scheduler, scaler = self.parts.values()
        history = []
        for _ in range(count):
            loss = model(torch.randn(4, WIDTH) * random.random() + np.random.rand()).square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            scheduler.step()
            history.append([loss.item(), scaler.get_scale(), scheduler.get_last_lr()])
        return [history, digest(model.parameters())]

    def state(self):
        state = {name: part.state_dict() for name, part in self.parts.items()}
        return state | {"random": (random.getstate(), np.random.get_state(), torch.get_rng_state())}

    def resume(self, state):
        for name, part in self.parts.items():
            part.load_state_dict(state[name])
        setters = random.setstate, np.random.set_state, torch.set_rng_state
        for setter, value in zip(setters, state["random"], strict=True):
            setter(value)


@scenario
def resumed():
    training, series = Training(seed=1), tierline.Checkpoints("run")
    training.steps(2)
    series.save(training.state(), step=2)
    unbroken = training.steps(2)
    training = Training(seed=2)
    training.resume(series.latest())
    resumed = training.steps(2)
    step = series.latest()["optimizer"]["state"][0]["step"].item()
    return {"unbroken": unbroken, "resumed": resumed, "step_in_checkpoint": step}


@scenario
def moments():
    """Each save finds some tensors evicted and some resident, and all are written to at once."""
    tensors = numbered(6)
    for number, evicted in enumerate((tensors[:3], tensors[3:])):
        push_out(*evicted)
        for tensor in tensors[3:] if number == 0 else tensors[:3]:
            tensor.add_(0)
        tierline.save(tensors, f"moment-{number}")
        for tensor in reversed(tensors):
            tensor.add_(100)
    tierline.save(tensors, "moment-2")
    tensors.clear()
    tensors = numbered(2)  # These take the memory that was just freed.
    return [offsets(tierline.load(f"moment-{number}")) for number in range(3)]


@scenario
def frozen_base():
    base, adapter = numbered(3), torch.zeros(1000)
    series, reports = tierline.Checkpoints("lora", keep=1), []
    for step in range(4):
        adapter.add_(1)
        if step == 2:
            push_out(*base)
        if step == 3:
            base[1].numpy()[:] += 10  # No operator announces this.
        reports.append(series.save({"base": base, "adapter": adapter}, step=step).result())
    note(reports=reports)
    state = series.latest()
    return [offsets(state["base"]), state["adapter"].unique().tolist()]


@scenario
def larger_than_the_budget():
    tierline.save(numbered(16), "large").result()
    before = stats()["written_bytes"]
    torch.use_deterministic_algorithms(True)  # In this mode torch fills what it allocates.
    tensors = tierline.load("large")
    torch.use_deterministic_algorithms(False)
    tiers = {tier["name"]: tier["bytes"] for tier in stats()["tiers"]}
    note(spilled=stats()["written_bytes"] - before, left_in_files=tiers["mapped files"])
    for tensor in tensors[::4]:
        tensor.add_(100)
    push_out(*tensors[::4])
    reloaded = offsets(tierline.load("large")[::4])
    shutil.rmtree("large")
    return {"reloaded": reloaded, "after_deletion": offsets(tensors)}


@scenario
def exported():
    tierline.save({f"w{n:02}": each for n, each in enumerate(numbered(12))}, "weights")
    export(Path("weights"), Path("hub"), key=None, force=False)
    export(Path("weights"), Path("file.pt"), key=None, force=False)
    readers = partial(load_file, "hub/model.safetensors"), partial(torch.load, "file.pt", mmap=True)
    return [offsets(each for _, each in sorted(read().items())) for read in readers]


@scenario
def forks():
    tensors = numbered(4)
    done = tierline.save(tensors, "forked")

    def in_worker(_):
        tensors[0].add_(1)
        try:
            done.result()
        except tierline.TierlineError as error:
            assert "parent" in str(error)
        tierline.save(tensors[:1], "by-worker").result()
        return offsets(tensors[:2])

    [seen] = DataLoader([0], num_workers=1, collate_fn=in_worker)
    done.result()
    return [seen, offsets(tierline.load("forked")), offsets(tierline.load("by-worker"))]


@scenario
def rotation():
    # In memory, where the syncs of so many saves take no time.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        return rotate_in(Path(folder))


def rotate_in(folder):
    state = {"frozen": torch.ones(MIB), "changing": torch.zeros(16)}
    series, usage = tierline.Checkpoints(folder, keep=2), []
    for step in range(1000):
        state["changing"].add_(1)
        done = series.save(state, step=step)
        if step in (49, 999):
            done.result()
            files = list(folder.rglob("*"))
            usage.append(
                {
                    "descriptors": len(os.listdir("/proc/self/fd")),
                    "threads": len(os.listdir("/proc/self/task")),
                    "mappings": Path("/proc/self/maps").read_text().count("\n"),
                    "files": len(files),
                    "disk": sum(file.stat().st_blocks * 512 for file in files),
                }
            )
    note(usage=usage)
    return [sorted(os.listdir(folder)), series.latest()["changing"].unique().tolist()]


if __name__ == "__main__":
    main()
