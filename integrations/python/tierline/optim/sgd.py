"""Stochastic gradient descent."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tierline.optim.base import Group, HostOptimizer, State, moment
from tierline.optim.operands import operators


class SGD(HostOptimizer, torch.optim.SGD):
    """Takes the options of `torch.optim.SGD`, and `max_grad_norm`."""

    __module__ = "tierline.optim"

    def _update(self, group: Group, state: State, weight: Tensor, *operands: Any) -> None:
        gradient, master, scale = operands
        # The first gradient is taken whole.
        dampening = 0 if state.get("momentum_buffer") is None else group["dampening"]
        buffer = moment(state, "momentum_buffer", weight) if group["momentum"] else None
        numbers = map(float, (group["lr"], group["momentum"], dampening, group["weight_decay"]))
        operators().sgd_.default(
            weight, gradient, master, buffer, scale, *numbers, group["nesterov"]
        )
