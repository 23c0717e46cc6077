"""What the optimizers share: options, loss scaling, clipping, master weights and loading."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tierline._runtime import TierlineError
from tierline.optim.operands import laid_out_as, on_host, operators

Group = dict[str, Any]
State = dict[str, Any]

_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_NOT_IMPLEMENTED = ("capturable", "differentiable")
# As in torch.nn.utils.clip_grad_norm_.
_NORM_EPSILON = 1e-6


class HostOptimizer(torch.optim.Optimizer):
    """Comes before the optimizer of torch that it stands in for, which checks the options."""

    # GradScaler then leaves unscaling to `step`, in the attributes `grad_scale` and `found_inf`.
    _step_supports_amp_scaling = True

    def __init__(self, *arguments: Any, max_grad_norm: float | None = None, **options: Any) -> None:
        if max_grad_norm is not None and not max_grad_norm > 0:
            raise ValueError(f"max_grad_norm must be above 0 or None, and is {max_grad_norm}")
        self.max_grad_norm = max_grad_norm
        self.grad_norm: float | None = None
        # Both choose among torch's own kernels.
        options.pop("foreach", None)
        options.pop("fused", None)
        super().__init__(*arguments, **options)
        operators()

    def __getstate__(self) -> dict[str, Any]:
        clipping = {"max_grad_norm": self.max_grad_norm, "grad_norm": self.grad_norm}
        return super().__getstate__() | clipping

    def add_param_group(self, param_group: Group) -> None:
        _check_options(self.defaults | param_group)
        super().add_param_group(param_group)

    def _update(self, group: Group, state: State, weight: Tensor, *operands: Any) -> None:
        """`operands` are the gradient, the master weights or None, and the gradient's factor."""
        raise NotImplementedError

    def _check_gradient(self, gradient: Tensor) -> None:
        pass

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Leaves the gradients as they are: unscaling and clipping are part of the update."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with torch.no_grad():
            work = self._work()
            scale = self._scale([gradient for _, _, gradient in work])
            if scale is not None:
                for group, parameter, gradient in work:
                    self._step_one(
                        group, parameter, gradient, -scale if group["maximize"] else scale
                    )
        return loss

    def _work(self) -> list[tuple[Group, Tensor, Tensor]]:
        """All is checked first, so that a refusal leaves no parameter half a step ahead."""
        work = []
        for group in self.param_groups:
            _check_options(group)
            for parameter in group["params"]:
                if (gradient := parameter.grad) is not None:
                    _check_tensor(parameter)
                    _check_tensor(gradient)
                    self._check_gradient(gradient)
                    work.append((group, parameter, gradient))
        return work

    def _scale(self, gradients: list[Tensor]) -> float | None:
        """The factor that unscales and clips, or None if the scaler has found an overflow."""
        if getattr(self, "found_inf", None):
            return None
        loss_scale = getattr(self, "grad_scale", None)
        scale = 1.0 if loss_scale is None else 1 / float(loss_scale)
        if self.max_grad_norm is None:
            return scale
        squares = operators().sum_of_squares.default
        self.grad_norm = math.sqrt(sum(squares(on_host(each), scale) for each in gradients))
        # In this order, min passes on a NaN, as torch does.
        return scale * min(self.max_grad_norm / (self.grad_norm + _NORM_EPSILON), 1.0)

    def _step_one(self, group: Group, parameter: Tensor, gradient: Tensor, scale: float) -> None:
        weight, state = on_host(parameter), self.state[parameter]
        master = None
        if weight.dtype is not torch.float32:
            master = state["master"] = laid_out_as(
                weight, state.get("master", weight), torch.float32
            )
        self._update(
            group, state, weight, laid_out_as(weight, gradient, gradient.dtype), master, scale
        )
        if weight is parameter:
            torch.autograd.graph.increment_version(parameter)
        else:
            parameter.copy_(weight)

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


def moment(state: State, name: str, weight: Tensor) -> Tensor:
    """That tensor of the state, as the kernels take it. It starts as zeros."""
    if (kept := state.get(name)) is None:
        ready = torch.zeros_like(weight, dtype=torch.float32)
    else:
        ready = laid_out_as(weight, kept, torch.float32)
    state[name] = ready
    return ready


def _loaded(name: str, value: object) -> object:
    if name == "step":
        return torch.tensor(float(value), dtype=torch.float32, device="cpu")  # type: ignore[arg-type]
    return on_host(value.detach()).float() if isinstance(value, Tensor) else value


def _check_options(group: Group) -> None:
    for name in _NOT_IMPLEMENTED:
        if group.get(name):
            raise TierlineError(
                f"tierline.optim does not implement {name}=True; leave it out, or use torch.optim"
            )


def _check_tensor(tensor: Tensor) -> None:
    if tensor.dtype not in _DTYPES:
        raise TierlineError(
            f"tierline.optim takes float32, bfloat16 and float16, and not {tensor.dtype}; "
            "use torch.optim for such parameters"
        )
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise TierlineError(
            f"tierline.optim takes plain tensors, and not {type(tensor).__name__}; "
            "use torch.optim for such parameters"
        )
