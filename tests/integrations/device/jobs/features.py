"""Compiled code, collectives and graphs. On the test device nothing is fused, and nothing sent."""

import contextlib

import torch
from nets import Stack, train
from rig import (
    CUDA,
    DEVICE,
    VRAM,
    digest,
    end_step,
    figures,
    main,
    note,
    pattern,
    push_out,
    scenario,
)
from support.scenarios import MIB, TIERED
from torch import distributed, nn
from torch._C._distributed_c10d import FakeProcessGroup
from torch.distributed.fsdp import fully_shard

import tierline

COMPILER = "inductor" if CUDA else "aot_eager"


@scenario
def compiled():
    model = Stack()
    # The layers share one graph, whose operands fit.
    layer_function = torch.compile(
        lambda x, weight, bias: x + (x @ weight + bias).tanh() / 4, backend=COMPILER
    )

    def call(x):
        for layer in model.layers:
            x = layer_function(x, layer.weight, layer.bias)
        return x.square().mean()

    return train(model, call=call)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return 3 * gradient * ctx.saved_tensors[0] ** 2


@scenario
def compiled_function():
    model = Stack()
    finish = torch.compile(lambda loss: Cube.apply(loss) / 2, backend=COMPILER, fullgraph=True)
    return train(model, call=lambda x: finish(model(x)))


@contextlib.contextmanager
def alone_in_a_group(like_nccl=True):
    options = {"store": distributed.HashStore(), "rank": 0, "world_size": 1}
    if CUDA:
        distributed.init_process_group("nccl", device_id=DEVICE, **options)
    else:
        distributed.Backend.register_backend(
            "unsent", lambda *_: FakeProcessGroup._create_internal(0, 1), devices=["sim"]
        )
        distributed.init_process_group("unsent", **options)
        if like_nccl:
            torch.sim.LIBRARY.sim_serve_group(distributed.group.WORLD.group_name.encode())
    yield
    distributed.destroy_process_group()


@scenario
def collectives():
    with alone_in_a_group(like_nccl=False):
        source, gathered = pattern(5 / 16), pattern(5 / 16, first=5)
        push_out()
        work = distributed.all_gather_into_tensor(gathered, source, async_op=True)
        address = gathered.data_ptr()
        end_step()
        others = [pattern(1 / 32, first) for first in range(64)]
        work.wait()
        distributed.all_reduce(gathered)
        note(stayed=gathered.data_ptr() == address)
        return digest([gathered, *others])


@scenario
def collectives_above_the_budget():
    """Nothing waits for them until all have been started."""
    with alone_in_a_group():
        tensors = [pattern(5 / 16, first) for first in range(6)]
        works = [distributed.all_reduce(each, async_op=True) for each in tensors]
        for work in works:
            work.wait()
        for each in tensors:
            distributed.all_reduce(each)
        return digest(tensors)


@scenario
def batched_collective():
    """Its kernel is launched at the end of the batch, when other tensors have filled the device."""
    with alone_in_a_group():
        tensor = pattern(5 / 16)
        with distributed._coalescing_manager(device=DEVICE, async_ops=True) as batch:
            distributed.broadcast(tensor, 0, async_op=True)
            others = [pattern(1 / 32, first) for first in range(64)]
        batch.wait()
        return digest([tensor, *others])


@scenario
def data_parallel():
    model = Stack()
    # DDP starts with one bucket for all gradients.
    model.layers[4:].requires_grad_(False)
    with alone_in_a_group():
        head = nn.parallel.DistributedDataParallel(nn.Sequential(*model.layers[:4]).to(DEVICE))

        def call(x):
            x = head(x)
            for layer in model.layers[4:]:
                x = x + layer(x).tanh() / 4
            return x.square().mean()

        return train(model, call=call)


@scenario
def buckets_above_the_budget():
    with alone_in_a_group():
        model = Stack().to(DEVICE)
        replica = nn.parallel.DistributedDataParallel(
            model, init_sync=False, find_unused_parameters=True, bucket_cap_mb=VRAM / 8 / (1 << 20)
        )
        return train(model, call=replica)


@scenario
def fully_sharded():
    model = Stack()
    with alone_in_a_group(like_nccl=False):
        for module in (*model.layers, model):
            fully_shard(module)
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
        for _ in range(4):
            model(model.batch().to(DEVICE)).backward()
            optimizer.step()
            optimizer.zero_grad()
        return digest(parameter.to_local() for parameter in model.parameters())


@scenario
def beside_a_full_arena():
    """The arena is no reason to refuse a pin or new options, since it gives way."""
    if CUDA:
        return None
    tensors = [pattern(1 / 8, first) for first in range(320)]
    on_host = torch.empty(128 * MIB, dtype=torch.uint8)
    if TIERED:
        note(full=figures())
        tierline.pin(on_host)
        tierline.enable(vram=VRAM)
    return digest([on_host.fill_(1)[::4096].clone(), *tensors[::32]])


@scenario
def captured_graph():
    if not CUDA:
        return None
    source = pattern(5 / 16)
    push_out()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = source[::64] * 2
    trained = train(Stack())
    source.neg_()
    graph.replay()
    return [trained, digest([output]), torch.equal(output, source[::64] * 2)]


if __name__ == "__main__":
    main()
