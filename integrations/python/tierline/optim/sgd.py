"""Stochastic gradient descent."""

from __future__ import annotations

import torch

from tierline.optim.base import Group, HostOptimizer, Rule


class SGD(HostOptimizer, torch.optim.SGD):
    """Takes the options of `torch.optim.SGD`, and `max_grad_norm`."""

    __module__ = "tierline.optim"
    _slots = ("master", "momentum_buffer", "", "", "")

    def _rule(self, group: Group) -> Rule:
        common = group["lr"], group["weight_decay"], group["maximize"], group["momentum"]
        return Rule(False, *common, dampening=group["dampening"], nesterov=group["nesterov"])
