"""What the optimizers share: options, loss scaling, the call of the plugin, and loading."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from tierline import _runtime, plugin
from tierline._runtime import TierlineError
from tierline.optim import shards

Group = dict[str, Any]
State = dict[str, Any]

_NOT_IMPLEMENTED = ("capturable", "differentiable")


class Rule(NamedTuple):
    """As in the plugin's update.h."""

    is_adam: bool
    lr: float
    weight_decay: float
    maximize: bool
    momentum: float
    beta2: float = 0
    eps: float = 0
    decoupled: bool = False
    amsgrad: bool = False
    dampening: float = 0
    nesterov: bool = False


@functools.cache
def _operators() -> Any:
    """They need the plugin to be loaded, but not Tierline to be enabled."""
    if _runtime.attached_plugin is None:
        _runtime.library()
        _runtime.load_plugin(plugin.ensure_built(plugin.supported_torch()))
    return torch.ops.tierline


class HostOptimizer(torch.optim.Optimizer):
    """Comes before the optimizer of torch that it stands in for, which checks the options."""

    # The names of a parameter's state, in the plugin's order.
    _slots: ClassVar[tuple[str, ...]]
    max_grad_norm: float | None = None
    grad_norm: float | None = None
    _fused = False

    def __init__(self, *arguments: Any, max_grad_norm: float | None = None, **options: Any) -> None:
        if max_grad_norm is not None and not max_grad_norm > 0:
            raise ValueError(f"max_grad_norm must be above 0 or None, and is {max_grad_norm}")
        self.max_grad_norm = max_grad_norm
        # Both choose among torch's own kernels.
        options.pop("foreach", None)
        self._fused = bool(options.pop("fused", None))
        super().__init__(*arguments, **options)
        _operators()

    def __getstate__(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("max_grad_norm", "grad_norm", "_fused")}
        return super().__getstate__() | own

    def _unscales(self) -> bool:
        """If so, GradScaler leaves unscaling to `step`, in `grad_scale` and `found_inf`.

        Frameworks then decline to clip, and miss skipped steps. So it is only on request, or where
        the scaler cannot do it.
        """
        parameters = (each for group in self.param_groups for each in group["params"])
        requested = self._fused or self.max_grad_norm is not None
        return requested or any(each.dtype is torch.float16 for each in parameters)

    _step_supports_amp_scaling: Any = property(_unscales)

    def add_param_group(self, param_group: Group) -> None:
        _check_options(self.defaults | param_group)
        super().add_param_group(param_group)

    def _rule(self, group: Group) -> Rule:
        raise NotImplementedError

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Leaves the gradients as they are: unscaling and clipping are part of the update."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        if getattr(self, "found_inf", None):
            self.grad_norm = None if self.max_grad_norm is None else math.inf
            return loss
        try:
            with torch.no_grad():
                self._update()
        except ValueError as refusal:
            raise TierlineError(str(refusal)) from None
        return loss

    def _update(self) -> None:
        parameters, groups, options = [], [], list[float]()
        for number, group in enumerate(self.param_groups):
            _check_options(group)
            options += map(float, self._rule(group))
            parameters += (trained := [each for each in group["params"] if each.grad is not None])
            groups += [number] * len(trained)
        weights = [shards.local(each) for each in parameters]
        gradients = [shards.gradient_of(each) for each in parameters]
        loss_scale = getattr(self, "grad_scale", None)
        unscale = 1.0 if loss_scale is None else 1 / float(loss_scale)
        if self.max_grad_norm is not None:
            squares = _operators().sum_of_squares.default
            total = shards.sum_over_ranks(gradients, lambda own: squares(own, unscale))
            self.grad_norm = math.sqrt(total)
        states = [self.state.get(each, {}) for each in parameters]
        places, made = _operators().step_.default(
            weights,
            [shards.local(each) for each in gradients],
            [shards.local(state.get(name)) for state in states for name in self._slots],
            groups,
            options,
            unscale,
            self.grad_norm or 0.0,
            self.max_grad_norm,
        )
        for place, tensor in zip(places, made, strict=True):
            at, slot = divmod(place, len(self._slots))
            parameter, name = parameters[at], self._slots[slot]
            self.state[parameter][name] = (
                tensor if name == "step" else shards.like(parameter, tensor)
            )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """torch would cast the state to each parameter's dtype, and move it to its device."""
        withheld: dict[Tensor, State] = {}

        def withhold(_: object, given: dict[str, Any]) -> dict[str, Any]:
            keys = [key for group in given["param_groups"] for key in group["params"]]
            parameters = [each for group in self.param_groups for each in group["params"]]
            for group in given["param_groups"]:
                _check_options(group)
            states = dict(given["state"])
            # If the numbers differ, torch refuses the groups.
            for key, parameter in zip(keys, parameters, strict=False):
                if key in states:
                    withheld[parameter] = {n: _loaded(n, v) for n, v in states.pop(key).items()}
            return given | {"state": states}

        with (
            self.register_load_state_dict_pre_hook(withhold),
            self.register_load_state_dict_post_hook(lambda _: self.state.update(withheld), True),
        ):
            super().load_state_dict(state_dict)


def _loaded(name: str, value: object) -> object:
    if name == "step":
        return torch.tensor(float(value), dtype=torch.float32, device="cpu")  # type: ignore[arg-type]
    return value.detach().to("cpu", torch.float32) if isinstance(value, Tensor) else value


def _check_options(group: Group) -> None:
    if group.get("max_grad_norm") is not None:
        raise TierlineError("max_grad_norm is for all groups together; give it to the optimizer")
    for name in _NOT_IMPLEMENTED:
        if group.get(name):
            raise TierlineError(
                f"tierline.optim does not implement {name}=True; leave it out, or use torch.optim"
            )
