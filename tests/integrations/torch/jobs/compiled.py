"""Trains a model that went through torch.compile."""

import torch
from support.models import Stack, train
from support.scenarios import main, scenario
from torch._dynamo.utils import counters

# The compiler loads much on first use, and that must count as memory without tensors.
torch.compile(torch.sin, backend="aot_eager")(torch.ones(1, requires_grad=True)).backward()


@scenario
def compiled():
    counters.clear()
    model = torch.compile(Stack(), backend="aot_eager", fullgraph=True)
    history = train(model, torch.optim.AdamW(model.parameters()), steps=4)
    return {"history": history, "graphs": counters["stats"]["unique_graphs"]}


if __name__ == "__main__":
    main()
