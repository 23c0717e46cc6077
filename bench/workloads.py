"""Runs a model of the wide set for a few steps, and prints what happened as JSON.

An ordinary PyTorch script. Models come from configurations and data from a seeded generator, so
it downloads nothing and repeats itself bit for bit. The large gpt2, resnet50 and bert are the
reference workloads.
"""

import argparse
import hashlib
import json
import time
from collections.abc import Callable
from typing import Any

import models
import numpy as np
import torch
from models import Workload
from torch import Tensor, nn
from wide_set import LARGE, PYTHON, SIZES, WIDE_SET

# Takes one step, and returns its loss.
Step = Callable[[], Tensor]
# Is told of each phase as it ends.
Mark = Callable[[str], None]

LEARNING_RATE = 1e-4


def seed() -> None:
    torch.manual_seed(0)
    np.random.seed(0)  # SpecAugment draws from it.


def build(name: str, size: str = LARGE) -> Workload:
    entry = WIDE_SET[name]
    model, next_loss = getattr(models, entry.model)(**entry.shape(size))
    return model.train(entry.trains), next_loss


def stepper(model: nn.Module, next_loss: Step, mark: Mark = lambda _: None) -> Step:
    """Trains with AdamW, or only infers if the model is in evaluation mode."""

    @torch.no_grad()
    def infer() -> Tensor:
        score = next_loss()
        mark("forward")
        return score

    if not model.training:
        return infer
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=LEARNING_RATE)

    def train() -> Tensor:
        loss = next_loss()
        mark("forward")
        torch.autograd.backward(loss)
        mark("backward")
        optimizer.step()
        optimizer.zero_grad()
        mark("update")
        return loss

    return train


def timed(step: Step, count: int, clock: Callable[[], float] = time.perf_counter) -> dict[str, Any]:
    step_seconds, losses = [], []
    for _ in range(count):
        start = clock()
        losses.append(step().item())
        step_seconds.append(clock() - start)
    return {"step_seconds": step_seconds, "losses": losses}


def weights_hash(model: nn.Module) -> str:
    """Hashes each tensor where it lies, so that the check adds nothing to the peak."""
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.contiguous().numpy())
    return digest.hexdigest()


def job_parser(description: str | None) -> argparse.ArgumentParser:
    names = [name for name, entry in WIDE_SET.items() if entry.interface == PYTHON]
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("name", choices=names)
    parser.add_argument("--size", choices=SIZES, default=LARGE)
    parser.add_argument("--steps", type=int, default=5)
    return parser


def main() -> None:
    parser = job_parser(__doc__)
    parser.add_argument("--account", action="store_true", help="tierline.stats() after each phase")
    args = parser.parse_args()
    marks: list[tuple[str, Any]] = []

    def mark(phase: str) -> None:
        if args.account:
            import tierline

            marks.append((phase, tierline.stats()))

    seed()
    model, next_loss = build(args.name, args.size)
    result = timed(stepper(model, next_loss, mark), args.steps)
    print(json.dumps(result | {"weights": weights_hash(model), "marks": marks}))


if __name__ == "__main__":
    main()
