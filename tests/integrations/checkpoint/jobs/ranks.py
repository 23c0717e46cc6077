"""Saves and loads through torch.distributed.checkpoint, on gloo ranks that are forked from here."""

import gc
import json
import os
import signal
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from support.models import WIDTH, Stack, next_loss
from support.scenarios import digest, main, scenario, stats
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

import tierline
from tierline.distributed import Reader, Writer

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.set_num_threads(1)


def on_ranks(count, work):
    """Each rank's result, or else its error, or else how it ended. And its standard error."""
    folder = Path(tempfile.mkdtemp(prefix="ranks-", dir="."))
    children = []
    gc.freeze()  # Or else each rank's collector copies the whole heap.
    for rank in range(count):
        if (child := os.fork()) == 0:
            be_rank(folder.absolute(), rank, count, work)
        children.append(child)
    endings = []
    for rank, child in enumerate(children):
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        told = json.loads((folder / f"{rank}.json").read_text()) if status == 0 else {}
        endings.append({"status": status, "said": (folder / f"{rank}.err").read_text(), **told})
    return endings


def be_rank(folder, rank, count, work):
    try:
        os.dup2(os.open(folder / f"{rank}.err", os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
        dist.init_process_group(
            "gloo", init_method=f"file://{folder}/store", rank=rank, world_size=count
        )
        try:
            told = {"result": work()}
        except BaseException:
            told = {"error": traceback.format_exc()}
        gc.collect()
        (folder / f"{rank}.json").write_text(json.dumps(told))
    finally:
        os._exit(0)


def results(count, work):
    endings = on_ranks(count, work)
    assert all("result" in each for each in endings), endings
    return [each["result"] for each in endings]


class Job:
    """Every rank gets the same batch, so that the number of ranks changes no bit."""

    def __init__(self, kind, seed):
        torch.manual_seed(seed)
        self.model = Stack(layers=6)
        self.model.register_buffer("odd", torch.rand(3))
        self.model.layers.append(torch.nn.Linear(WIDTH, 1))  # One rank's pieces are empty.
        if kind == "fsdp":
            mesh = init_device_mesh("cpu", (dist.get_world_size(),))
            for module in (*self.model.layers, self.model):
                fully_shard(module, mesh=mesh)
        else:
            self.model = DistributedDataParallel(self.model, bucket_cap_mb=4)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=seed / 1000)

    def step(self, seed):
        torch.manual_seed(seed)
        next_loss(self.model).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def state(self):
        return dict(
            zip(("model", "optim"), get_state_dict(self.model, self.optimizer), strict=True)
        )


def summary(value):
    if isinstance(value, dict):
        return {key: summary(each) for key, each in value.items()}
    if isinstance(value, DTensor):
        return summary(value.full_tensor())
    return (
        f"{value.dtype} {value.shape} {digest([value])}" if torch.is_tensor(value) else repr(value)
    )


def train_and_save(kind, path):
    job, group = Job(kind, seed=1), dist.new_group(backend="gloo")
    job.step(1)
    saved = summary(job.state())
    done = dcp.async_save(job.state(), storage_writer=Writer(path), process_group=group)
    job.step(2)
    done.result()
    return {"saved": saved, "next": summary(job.state()), "stats": stats()}


def load_and_train(kind, path):
    job = Job(kind, seed=2)
    dcp.load(state := job.state(), storage_reader=Reader(path))
    set_state_dict(
        job.model, job.optimizer, model_state_dict=state["model"], optim_state_dict=state["optim"]
    )
    saved = summary(job.state())
    job.step(2)
    return {"saved": saved, "next": summary(job.state())}


def resumed(kind, savers, loaders):
    path = f"{kind}-{savers}"
    return {
        "savers": results(savers, partial(train_and_save, kind, path)),
        "loaders": results(loaders, partial(load_and_train, kind, path)),
        "whole": results(1, lambda: summary(tierline.load(path)))[0],
    }


@scenario
def resuming():
    return {
        f"{kind}-{savers}": resumed(kind, savers, 3 - savers)
        for kind in ("ddp", "fsdp")
        for savers in (2, 1)
    }


def small_state(value, dimension=0):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    whole = torch.arange(512 * 513.0).reshape(512, 513) + value
    weight = distribute_tensor(whole, mesh, [Shard(dimension)], src_data_rank=None)
    return {"model": {"weight": weight, "tied": weight}, "value": value}


@scenario
def layouts():
    def save():
        own = {f"rank{dist.get_rank()}": (dist.get_rank(), b"own")}
        dcp.save(small_state(5, dimension=1) | own, storage_writer=Writer("columns"))
        try:
            tierline.save(small_state(5), "refused")
        except tierline.TierlineError as error:
            return str(error)

    def load():
        dcp.load(state := small_state(0), storage_reader=Reader("columns"))
        return summary(state) == summary(small_state(5))

    def apart():
        os.makedirs(folder := f"apart-{dist.get_rank()}")
        dcp.save(small_state(5), storage_writer=Writer(f"{folder}/one"))

    def refused():
        state = small_state(5) | ({"odd": object()} if dist.get_rank() == 1 else {})
        dcp.save(state, storage_writer=Writer("refused"))

    def mixed():
        dcp.save(small_state(6), storage_writer=Writer("rows"))
        path = "columns" if dist.get_rank() == 0 else "rows"
        dcp.load({}, storage_reader=Reader(path))

    return {
        "refusal": results(2, save)[0],
        "rows_on_three": results(3, load),
        **{work.__name__: on_ranks(2, work) for work in (apart, refused, mixed)},
    }


def save_and_die(path, point, victim):
    """The victim is killed at a method of the writer, `before` or `after` it."""
    when, _, method = point.partition(" ")
    writer = Writer(path)
    original = getattr(writer, method)

    def fatal(*arguments, **keywords):
        if when == "after":
            original(*arguments, **keywords)
        os.kill(os.getpid(), signal.SIGKILL)

    state = small_state(2)
    dist.barrier()
    if dist.get_rank() == victim:
        setattr(writer, method, fatal)
    dcp.async_save(state, storage_writer=writer).result()


def value_in(path):
    if not os.path.exists(path):
        return None
    state = tierline.load(path)
    assert torch.equal(
        state["model"]["weight"].flatten() - state["value"], torch.arange(512 * 513.0)
    )
    return state["value"]


@scenario
def deaths():
    def save(path, value):
        dcp.save(small_state(value), storage_writer=Writer(path))

    found = {}
    for point, victim, old in json.loads(os.environ["DEATHS"]):
        path = Path(tempfile.mkdtemp(prefix="death-", dir="."), "one")
        if old:
            results(2, partial(save, path, 1))
        survivor = on_ranks(2, partial(save_and_die, path, point, victim))[1 - victim]
        value = results(1, partial(value_in, path))[0]
        results(2, partial(save, path, 3))
        files = sorted(str(each.relative_to(path.parent)) for each in path.parent.rglob("*"))
        listed = json.loads((path / "tierline-manifest.json").read_text())["shards"]
        kept = {"one", "one/tierline-manifest.json", *(f"one/{each['file']}" for each in listed)}
        strays = [file for file in files if file not in kept]
        found[f"{point} {victim} {old}"] = {"survivor": survivor, "value": value, "strays": strays}
    return found


if __name__ == "__main__":
    main()
