"""A training loop, with the variations that real ones have."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from models import Workload
from workloads import weights_hash

Optimizer = Callable[[list[torch.nn.Parameter]], torch.optim.Optimizer]

ADAMW = partial(torch.optim.AdamW, lr=1e-4)
FOREACH = partial(ADAMW, foreach=True)
FUSED = partial(ADAMW, fused=True)
SGD = partial(torch.optim.SGD, lr=1e-3, momentum=0.9)


@dataclass(frozen=True)
class Job:
    build: Callable[[], Workload]
    optimizer: Optimizer | None = ADAMW  # None for inference.
    batches: int = 1  # Gradients accumulate over these.
    checkpointing: bool = False
    clip: bool = False
    zero_first: bool = False  # So gradients live through the next forward pass.
    evaluate_every: int = 0

    def run(self, steps: int) -> dict[str, Any]:
        torch.manual_seed(0)
        random.seed(0)
        model: Any
        model, next_loss = self.build()
        model.train(self.optimizer is not None)
        if self.checkpointing:
            model.gradient_checkpointing_enable()
        torch.set_grad_enabled(self.optimizer is not None)
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        optimizer = self.optimizer(trained) if self.optimizer else None
        step_seconds, losses = [], []
        for step in range(1, steps + 1):
            start = time.perf_counter()
            losses.append(self._train(next_loss, optimizer) if optimizer else next_loss().item())
            if self.evaluate_every and step % self.evaluate_every == 0:
                model.eval()
                with torch.no_grad():
                    losses.append(next_loss().item())
                model.train()
            step_seconds.append(time.perf_counter() - start)
        return {"step_seconds": step_seconds, "losses": losses, "weights": weights_hash(model)}

    def _train(
        self, next_loss: Callable[[], torch.Tensor], optimizer: torch.optim.Optimizer
    ) -> float:
        for batch in range(self.batches):
            loss = next_loss()
            if self.zero_first and batch == 0:
                optimizer.zero_grad()
            torch.autograd.backward(loss)
        if self.clip:
            torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1.0)
        optimizer.step()
        if not self.zero_first:
            optimizer.zero_grad()
        return loss.item()
