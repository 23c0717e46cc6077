"""Does the same things before a trace is recorded and while it is, and prints both results."""

import copy
import gc
import json
import pickle
import traceback

import torch
import torch._dynamo
from torch import nn
from torch.utils.checkpoint import checkpoint

import tierline

WIDTH = 512


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(WIDTH, WIDTH)

    def forward(self, x, fail=False):
        if fail:
            raise ValueError([frame.name for frame in traceback.extract_stack()[-4:]])
        return self.up(x).tanh()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.h = nn.ModuleList(Mlp() for _ in range(3))

    def forward(self, x):
        x = self.h[1](self.h[0](x))
        try:
            self.h[2](x, fail=True)
        except ValueError as error:
            self.stack = error.args
        return checkpoint(self.h[2], x.sin(), use_reentrant=False)


def train():
    torch.manual_seed(0)
    model = copy.deepcopy(pickle.loads(pickle.dumps(Net())))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        loss = model(torch.randn(256, WIDTH)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return loss.item(), model.stack, list(vars(copy.deepcopy(model))), len(pickle.dumps(model))


def compile_around_a_module():
    class Late(nn.Module):
        def forward(self, x):
            return x.cos()

    graphs = []

    def backend(graph, _inputs):
        graphs.append([node.op for node in graph.graph.nodes])
        return graph

    def function(x, module):
        # The class is made, and the module is called, in the middle of compiled code.
        torch._dynamo.graph_break()
        other = type("Later", (Late,), {})()
        return next(map(other, [module(x + 1)])) * 2

    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    result = torch.compile(function, backend=backend)(torch.ones(WIDTH, WIDTH), Late())
    return result.sum().item(), graphs, torch._dynamo.utils.counters["frames"]


def after_fx():
    class Tail(nn.Module):
        def forward(self, x):
            return x.exp()

    model = nn.Sequential(Tail())
    code = torch.fx.symbolic_trace(model).code
    gc.collect(0)
    return code, model(torch.ones(WIDTH, WIDTH)).sum().item()


def scripted():
    model = torch.jit._script.script(nn.Sequential(nn.ReLU(), nn.Tanh()))
    return model(torch.ones(WIDTH, WIDTH)).sum().item()


def everything():
    return copy.deepcopy([train(), compile_around_a_module(), after_fx(), scripted()])


before = everything()
tierline.enable(trace="job.trace", quiet=True)
during = everything()
tierline.enable(quiet=True)
print(json.dumps([before, during, "__init_subclass__" in vars(nn.Module)]))
