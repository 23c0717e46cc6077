"""Jobs whose costs must not grow: `growth_job.py many TENSORS STEPS` or `growth_job.py long STEPS`.

The last line of output is JSON, as for workloads.py.
"""

import json
import os
import sys
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).parents[1]))
from workloads import seed, stepper, timed, weights_hash

_ELEMENTS = 1 << 16
_SAMPLES = 40


def many(tensors: int, steps: int) -> dict[str, Any]:
    """Four operators on each tensor of 256 KiB. They compute little, so Tierline's cost shows."""
    blocks = [torch.ones(_ELEMENTS) for _ in range(tensors)]
    total = torch.zeros(8)

    def step() -> Tensor:
        for block in blocks:
            total.add_(block[:8].mul_(0.5).add_(1))
        return total.sum()

    return timed(step, steps) | {"tensors": tensors, "operators": 4 * tensors}


def long(steps: int) -> dict[str, Any]:
    """Trains on batches of many sizes, and now and then asks to be looked at from outside."""
    width = 1024
    model = nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(8)))
    numbers = count()

    def loss() -> Tensor:
        if next(numbers) % max(1, steps // _SAMPLES) == 0 and "TIERLINE_STATS" in os.environ:
            import tierline

            print("sample", os.getpid(), tierline.stats()["other_bytes"], flush=True)
        inputs = torch.randn(int(torch.randint(64, 129, ())), width)
        return functional.mse_loss(model(inputs), inputs.sin())

    return timed(stepper(model, loss), steps) | {"weights": weights_hash(model)}


if __name__ == "__main__":
    seed()
    name, *counts = sys.argv[1:]
    print(json.dumps({"many": many, "long": long}[name](*map(int, counts))))
