"""What only a real GPU offers: compiled kernels, collectives and graphs."""

import contextlib

import torch
from nets import Stack, train
from rig import DEVICE, digest, main, pattern, push_out, scenario
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard


@scenario
def compiled():
    model = Stack()
    # The layers share one graph, whose operands fit.
    layer_function = torch.compile(lambda x, weight, bias: x + (x @ weight + bias).tanh() / 4)

    def call(x):
        for layer in model.layers:
            x = layer_function(x, layer.weight, layer.bias)
        return x.square().mean()

    return train(model, call=call)


@contextlib.contextmanager
def alone_in_a_group():
    store = distributed.HashStore()
    distributed.init_process_group("nccl", store=store, rank=0, world_size=1, device_id=DEVICE)
    yield
    distributed.destroy_process_group()


@scenario
def collectives():
    with alone_in_a_group():
        source, gathered = pattern(5 / 16), pattern(5 / 16, first=5)
        push_out()
        work = distributed.all_gather_into_tensor(gathered, source, async_op=True)
        others = [pattern(1 / 32, first) for first in range(64)]
        work.wait()
        distributed.all_reduce(gathered)
        return digest([gathered, *others])


@scenario
def data_parallel():
    model = Stack()
    # DDP's buckets stay put, and are as large as the gradients.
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
