"""Compiled code, collectives and graphs. On the test device nothing is fused, and nothing sent."""

import contextlib

import torch
from nets import Stack, train
from rig import CUDA, DEVICE, digest, end_step, main, pattern, push_out, scenario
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


@scenario
def host_optimizer():
    """Whether each step gives what the same optimizer gives for copies on the CPU."""
    model = Stack().to(DEVICE, torch.bfloat16)
    twins = [nn.Parameter(each.detach().cpu()) for each in model.parameters()]
    optimizers = [
        tierline.optim.AdamW(each, max_grad_norm=1) for each in (model.parameters(), twins)
    ]
    digests = []
    for _ in range(2):
        model(model.batch().to(DEVICE, torch.bfloat16)).backward()
        for twin, parameter in zip(twins, model.parameters(), strict=True):
            twin.grad = parameter.grad.cpu()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        digests.append([digest(model.parameters()), digest(twins)])
    places = {each.device.type for state in optimizers[0].state.values() for each in state.values()}
    return [digests, sorted(places)]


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
def alone_in_a_group():
    options = {"store": distributed.HashStore(), "rank": 0, "world_size": 1}
    if CUDA:
        distributed.init_process_group("nccl", device_id=DEVICE, **options)
    else:
        distributed.Backend.register_backend(
            "unsent", lambda *_: FakeProcessGroup._create_internal(0, 1), devices=["sim"]
        )
        distributed.init_process_group("unsent", **options)
    yield
    distributed.destroy_process_group()


@scenario
def collectives():
    with alone_in_a_group():
        source, gathered = pattern(5 / 16), pattern(5 / 16, first=5)
        push_out()
        work = distributed.all_gather_into_tensor(gathered, source, async_op=True)
        address = gathered.data_ptr()
        end_step()
        others = [pattern(1 / 32, first) for first in range(64)]
        work.wait()
        distributed.all_reduce(gathered)
        return [digest([gathered, *others]), gathered.data_ptr() == address]


def reduce_at_once(_, bucket):
    """The test device's group answers with no tensor."""
    distributed.all_reduce(bucket.buffer())
    future = torch.futures.Future()
    future.set_result(bucket.buffer())
    return future


@scenario
def data_parallel():
    model = Stack()
    # DDP's buckets stay put, and are as large as the gradients.
    model.layers[4:].requires_grad_(False)
    with alone_in_a_group():
        head = nn.parallel.DistributedDataParallel(nn.Sequential(*model.layers[:4]).to(DEVICE))
        if not CUDA:
            head.register_comm_hook(None, reduce_at_once)

        def call(x):
            x = head(x)
            for layer in model.layers[4:]:
                x = x + layer(x).tanh() / 4
            return x.square().mean()

        return train(model, call=call)


@scenario
def fully_sharded():
    model = Stack()
    with alone_in_a_group():
        for module in (*model.layers, model):
            fully_shard(module)
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
        for _ in range(4):
            model(model.batch().to(DEVICE)).backward()
            optimizer.step()
            optimizer.zero_grad()
        return digest(parameter.to_local() for parameter in model.parameters())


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
