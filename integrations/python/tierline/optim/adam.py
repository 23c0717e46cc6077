"""Adam and AdamW."""

from __future__ import annotations

import torch

from tierline.optim.base import Group, HostOptimizer, Rule


class Adam(HostOptimizer, torch.optim.Adam):
    """Takes the options of `torch.optim.Adam`, and `max_grad_norm`."""

    __module__ = "tierline.optim"
    _slots = ("master", "exp_avg", "exp_avg_sq", "max_exp_avg_sq", "step")

    def _rule(self, group: Group) -> Rule:
        common = group["lr"], group["weight_decay"], group["maximize"]
        beta1, beta2 = group["betas"]
        own = group["eps"], group["decoupled_weight_decay"], group["amsgrad"]
        return Rule(True, *common, beta1, beta2, *own)


class AdamW(Adam, torch.optim.AdamW):
    """Takes the options of `torch.optim.AdamW`, and `max_grad_norm`."""

    __module__ = "tierline.optim"
