"""Two gloo ranks, whose tensors are larger than a rank's share of the budget."""

import os
import sys

import torch
from support.models import Stack, next_loss
from support.residency import ballast, push_out
from support.scenarios import MIB, digest, main, note, scenario
from torch import distributed, optim
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import tierline
from tierline.demo.memory import proc_sizes

RANK = int(os.environ["RANK"])
PEER = 1 - RANK
LAYERS = 10


def pattern(mebibytes, first=0):
    return torch.arange(mebibytes * MIB // 4, dtype=torch.int32).add_(first + 7 * RANK)


def train(model):
    torch.manual_seed(RANK)
    optimizer = optim.AdamW(model.parameters())
    losses = []
    for _ in range(2):
        loss = next_loss(model)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def replicated(**options):
    torch.manual_seed(RANK)  # So that the first broadcast has something to do.
    model = DistributedDataParallel(Stack(LAYERS), **options)
    return [train(model), digest(model.parameters())]


@scenario
def at_rest():
    own, parent = (proc_sizes(f"{pid}/status") for pid in (os.getpid(), os.getppid()))
    note(rank=own["RssAnon"], torchrun=parent["RssAnon"])


@scenario
def data_parallel():
    return replicated()


@scenario
def gradients_in_buckets():
    return replicated(gradient_as_bucket_view=True)


def sharded(layers):
    torch.manual_seed(0)
    model = Stack(layers)
    mesh = distributed.device_mesh.init_device_mesh("cpu", (2,))
    for module in (*model.layers, model):
        fully_shard(module, mesh=mesh)
    return model


@scenario
def fully_sharded():
    model = sharded(2 * LAYERS)
    return [train(model), digest(each.to_local() for each in model.parameters())]


@scenario
def host_optimizer():
    """Ours, which clips by the norm over all shards, beside torch's on the same gradients."""
    model, twin = sharded(LAYERS), sharded(LAYERS)
    ours = tierline.optim.AdamW(model.parameters(), max_grad_norm=0.1)
    torchs = optim.AdamW(twin.parameters())
    pairs = list(zip(model.parameters(), twin.parameters(), strict=True))
    torch.manual_seed(RANK)
    norms = []
    for _ in range(2):
        next_loss(model).backward()
        for parameter, other in pairs:
            other.grad = parameter.grad.clone()
        norm = torch.nn.utils.clip_grad_norm_(twin.parameters(), 0.1).full_tensor().item()
        for optimizer in (ours, torchs):
            optimizer.step()
            optimizer.zero_grad()
        norms.append([ours.grad_norm, norm])
    apart = max((a.to_local() - b.to_local()).abs().max().item() for a, b in pairs)
    return [norms, apart, digest(each.to_local() for each in model.parameters())]


@scenario
def larger_than_the_budget():
    whole = pattern(192)
    distributed.all_reduce(whole)
    distributed.broadcast(whole.add_(RANK), 1)
    return digest([whole])


@scenario
def unfinished():
    """The operands start on disk, and other tensors push them out again meanwhile."""
    reduced, sent, spread, shard, whole = (pattern(16, first) for first in range(5))
    received, gathered, scattered, swapped = pattern(16), pattern(32), pattern(8), pattern(16)
    push_out(reduced, sent, spread, shard, whole, received, gathered, scattered, swapped)
    works = [
        distributed.irecv(received, PEER),
        distributed.all_reduce(reduced, async_op=True),
        distributed.broadcast(spread, 0, async_op=True),
        distributed.all_gather_into_tensor(gathered, shard, async_op=True),
        distributed.reduce_scatter_tensor(scattered, whole, async_op=True),
        distributed.all_to_all_single(swapped, whole, async_op=True),
        distributed.isend(sent, PEER),
    ]
    others = ballast(96)
    for work in works:
        work.wait()
    results = reduced, received, spread, gathered, scattered, swapped, others[0]
    return [digest([each]) for each in results]


if __name__ == "__main__":
    distributed.init_process_group(
        "gloo", init_method=f"file://{os.getcwd()}/store", rank=RANK, world_size=2
    )
    with open(f"reports.{RANK}", "w") as sys.stdout:
        main()
    distributed.destroy_process_group()
