"""Does a boxed kernel at BackendSelect see CUDA operators, on every thread?"""

import statistics
from typing import Any

import torch
from models import MODELS, train
from support import Result, attempt, native, probe, seconds
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CALLS = 20_000


class Reference(TorchDispatchMode):
    """Collects the names of the operators that take a CUDA tensor as an argument."""

    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(isinstance(x, torch.Tensor) and x.is_cuda for x in tree_leaves(args)):
            self.names.add(func._schema.name)
        return func(*args, **(kwargs or {}))


@probe(*MODELS)
def training(model: str) -> Result:
    expected = train(model)
    with Reference() as reference:
        train(model)
    observer = native("dispatch")
    registered = observer.install()
    observer.start_recording()
    identical = torch.equal(train(model), expected)
    seen = observer.take_seen()
    return {
        "registered": registered,
        "identical": identical,
        "operators_by_thread": {thread: len(names) for thread, names in seen.items()},
        "missed": sorted(reference.names.difference(*seen.values())),
    }


@probe()
def edges() -> Result:
    observer = native("dispatch")
    observer.install()
    observer.start_recording()
    x = torch.ones(8, device="cuda", requires_grad=True)
    observer.refuse("aten::tanh_backward")
    result: Result = {"error_in_backward": attempt(x.tanh().sum().backward, limit=80)}

    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph):
        x.tanh()
    storage = torch.ones(8, device="cuda").untyped_storage()
    for name, action in (("graph_replay", graph.replay), ("resize_0", lambda: storage.resize_(0))):
        observer.take_seen()
        action()
        result[f"seen_in_{name}"] = sorted(set().union(*observer.take_seen().values()))
    return result


@probe(timed=True)
def cost() -> Result:
    observer = native("dispatch")
    x = torch.ones(8, device="cuda")

    def microseconds() -> float:
        torch.cuda.synchronize()
        return seconds(lambda: [x.neg_() for _ in range(CALLS)]) * 1e6 / CALLS

    stock, observed = [], []
    for _ in range(9):
        stock.append(microseconds())
        observer.install()
        observed.append(microseconds())
        observer.uninstall()
    return {"stock_us": statistics.median(stock), "observed_us": statistics.median(observed)}
