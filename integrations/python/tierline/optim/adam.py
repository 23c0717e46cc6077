"""Adam and AdamW."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tierline._runtime import TierlineError
from tierline.optim.base import Group, HostOptimizer, State, moment
from tierline.optim.operands import operators


class Adam(HostOptimizer, torch.optim.Adam):
    """Takes the options of `torch.optim.Adam`, and `max_grad_norm`."""

    __module__ = "tierline.optim"

    def _check_gradient(self, gradient: Tensor) -> None:
        if gradient.layout is not torch.strided:
            raise TierlineError("Adam does not support sparse gradients; use SparseAdam or SGD")

    def _update(self, group: Group, state: State, weight: Tensor, *operands: Any) -> None:
        gradient, master, scale = operands
        if "step" not in state:
            state["step"] = torch.zeros((), dtype=torch.float32, device="cpu")
        moments = (
            moment(state, "exp_avg", weight),
            moment(state, "exp_avg_sq", weight),
            moment(state, "max_exp_avg_sq", weight) if group["amsgrad"] else None,
        )
        step = float(state["step"].add_(1))
        numbers = map(float, (group["lr"], *group["betas"], group["eps"], group["weight_decay"]))
        operators().adam_.default(
            weight,
            gradient,
            master,
            *moments,
            scale,
            step,
            *numbers,
            group["decoupled_weight_decay"],
        )


class AdamW(Adam, torch.optim.AdamW):
    """Takes the options of `torch.optim.AdamW`, and `max_grad_norm`."""

    __module__ = "tierline.optim"
