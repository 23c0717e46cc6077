"""Times one AdamW step beside torch's operators, DeepSpeed's CPUAdam and the memory's bandwidth.

All take turns on the same tensors, which need 16 bytes for each parameter. DeepSpeed comes with
`pip install '.[bench]'`.
"""

import argparse
import gc
import importlib.util
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import tierline

Step = Callable[[], object]

_TENSOR = 2_500_000
# Of torch.optim.AdamW by default.
_OPTIONS = {"lr": 1e-3, "eps": 1e-8, "weight_decay": 1e-2}
_BETAS = {"beta1": 0.9, "beta2": 0.999}
# In fp32, a step reads a gradient, and reads and writes a weight and two moments.
_STEP_BYTES = 28
# Above this, there is no composition by lists, since it takes 4 more bytes for each parameter.
_MOST_BY_LISTS = 500 * 10**6
# Below this, a step follows an untimed one of its own, so that no rival has arranged the caches.
_LEAST_UNCACHED = 100 * 10**6


class Model:
    """Parameters with gradients, and the state that Tierline's first step has made for them."""

    def __init__(self, count: int, dtype: torch.dtype, **options: Any) -> None:
        noise = torch.randn(min(count, _TENSOR), dtype=dtype)
        self.parameters = [noise.clone() for _ in range(count // len(noise))]
        self.gradients = [noise.flip(0) for _ in self.parameters]
        for parameter, gradient in zip(self.parameters, self.gradients, strict=True):
            parameter.grad = gradient
        self.count = len(noise) * len(self.parameters)
        self.ours = tierline.optim.AdamW(self.parameters, **_OPTIONS, **options)
        self.ours.step()
        states = [self.ours.state[parameter] for parameter in self.parameters]
        self.weights = [self.ours.state[each].get("master", each) for each in self.parameters]
        self.firsts = [state["exp_avg"] for state in states]
        self.seconds = [state["exp_avg_sq"] for state in states]


@dataclass
class Contest:
    """Each rival has its ways to take the step, of which the fastest counts."""

    count: int
    ours: Step
    rivals: dict[str, list[Step]]
    # Plain operators on the same tensors, with the bytes that they move for each parameter.
    streams: list[tuple[Step, int]] = field(default_factory=list)


def _on_state(model: Model, optimizer: Any, step: Callable[[], object]) -> Any:
    for weight, first, second in zip(model.weights, model.firsts, model.seconds, strict=True):
        optimizer.state[weight] = {"step": step(), "exp_avg": first, "exp_avg_sq": second}
    return optimizer


def _cpu_adam(model: Model) -> Any:
    """DeepSpeed's optimizer on the model's state, compiled for this processor, or None."""
    if importlib.util.find_spec("deepspeed") is None:
        return None
    os.environ.setdefault("DS_ACCELERATOR", "cpu")
    from deepspeed.ops.adam import DeepSpeedCPUAdam

    return _on_state(model, DeepSpeedCPUAdam(model.weights, **_OPTIONS), lambda: 1)


def _single(count: int) -> Contest:
    model = Model(count, torch.float32)
    fused = torch.optim.AdamW(model.weights, fused=True, **_OPTIONS)
    rivals = {"torch": [_on_state(model, fused, lambda: torch.tensor(1.0)).step]}
    if cpu_adam := _cpu_adam(model):
        rivals["DeepSpeed"] = [cpu_adam.step]
    written = model.weights + model.firsts + model.seconds
    read = model.gradients + model.seconds
    streams: list[tuple[Step, int]] = [
        (lambda: torch._foreach_mul_(written, 1.0), 24),
        (lambda: torch._foreach_add_(model.weights + model.firsts, read, alpha=0), 24),
    ]
    return Contest(model.count, model.ours.step, rivals, streams)


def _mixed(count: int) -> Contest:
    """Neither rival's kernel takes bf16 gradients for fp32 weights, so both must cast them."""
    model = Model(count, torch.bfloat16, max_grad_norm=1.0)
    cpu_adam = _cpu_adam(model)
    number = torch.tensor(10.0)

    def by_torch(which: slice, gradients: list[Tensor], norm: Tensor) -> None:
        """torch's kernel clips too, if the norm is passed as a loss scale."""
        torch._fused_adamw_(
            *(model.weights[which], gradients, model.firsts[which], model.seconds[which], []),
            [number] * len(gradients),
            **_OPTIONS | _BETAS | {"amsgrad": False, "maximize": False, "grad_scale": norm},
        )
        torch._foreach_copy_(model.parameters[which], model.weights[which])

    def by_deepspeed(which: slice, gradients: list[Tensor], norm: Tensor) -> None:
        weights, parameters = model.weights[which], model.parameters[which]
        cpu_adam.param_groups[0]["params"] = weights
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        if cpu_adam.copy_supported():
            places = iter(parameters)
            copy = 2 * _TENSOR, lambda *_: next(places), lambda *_: None
            cpu_adam.step(grad_scale=1 / norm.item(), bf16_copy=copy)
        else:
            cpu_adam.step(grad_scale=1 / norm.item())
            torch._foreach_copy_(parameters, weights)

    def composed(update: Callable[[slice, list[Tensor], Tensor], None], room: list[Tensor]) -> Step:
        """Casts as many gradients at a time as `room` takes."""

        def step() -> None:
            # By rows, since torch gives one norm only one thread.
            rows = [each.view(100, -1).norm(dim=1) for each in model.gradients]
            norm = torch.cat(rows).float().norm().clamp(min=1)
            for at in range(0, len(model.gradients), len(room)):
                which = slice(at, at + len(room))
                torch._foreach_copy_(room, model.gradients[which])
                update(which, room, norm)

        return step

    # Room for one tensor stays in the processor's cache. Trainers have room for the whole list.
    rooms = [[torch.empty_like(model.weights[0])]]
    if count <= _MOST_BY_LISTS:
        rooms.append([torch.empty_like(weight) for weight in model.weights])
    rivals = {"torch": [composed(by_torch, room) for room in rooms]}
    if cpu_adam:
        rivals["DeepSpeed"] = [composed(by_deepspeed, room) for room in rooms]
    if count <= _MOST_BY_LISTS:
        rivals["torch by lists"] = rivals["torch"][1:]
    return Contest(model.count, model.ours.step, rivals)


def _seconds(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def _run(contest: Contest, rounds: int) -> tuple[float, dict[str, float]]:
    """Tierline's seconds, and its speed over each rival's: medians, after a round to warm up."""
    ways = [way for rival in contest.rivals.values() for way in rival]
    times: dict[Step, list[float]] = {
        step: [] for step in (contest.ours, *ways, *dict(contest.streams))
    }
    for _ in range(rounds + 1):
        for step, taken in times.items():
            if contest.count < _LEAST_UNCACHED:
                step()
            taken.append(_seconds(step))

    def over(step: Step) -> float:
        pairs = zip(times[step][1:], times[contest.ours][1:], strict=True)
        return statistics.median(theirs / ours for theirs, ours in pairs)

    speeds = {name: min(map(over, rival)) for name, rival in contest.rivals.items()}
    if contest.streams:
        speeds["bandwidth"] = min(over(each) * _STEP_BYTES / size for each, size in contest.streams)
    return statistics.median(times[contest.ours][1:]), speeds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", nargs="*", type=int, default=[1, 10, 125], help="of parameters")
    parser.add_argument("--rounds", type=int, default=21)
    args = parser.parse_args()
    targets = json.loads(Path(__file__).with_name("targets.json").read_text())["optimizers"]
    tierline.enable(quiet=True)
    columns = ["torch", "torch by lists", "DeepSpeed", "bandwidth"]
    rows, missed = [], False
    for name, make in (("fp32", _single), ("bf16_clipped", _mixed)):
        for millions in args.millions:
            contest = make(millions * 10**6)
            seconds, speeds = _run(contest, args.rounds)
            if tierline.stats()["evicted_bytes"] > 0:
                sys.exit(f"{millions}M parameters do not fit in memory, so updates were put off")
            cells = [f"{speeds[column]:.2f}" if column in speeds else "" for column in columns]
            met = {"torch": max(speeds["torch"], speeds.get("bandwidth", 0)) >= targets[name]}
            if "bandwidth" in speeds:
                bandwidth = contest.count * _STEP_BYTES / seconds / speeds["bandwidth"]
                cells[-1] += f" of {bandwidth / 1e9:.0f} GB/s"
            elif "DeepSpeed" in speeds:
                met["DeepSpeed"] = speeds["DeepSpeed"] >= targets["over_deepspeed"]
            misses = ", ".join(f"MISSED over {rival}" for rival in met if not met[rival])
            missed |= bool(misses)
            rows.append([name, f"{millions}M", f"{seconds * 1e3:.2f} ms", *cells, misses or "met"])
            del contest
            gc.collect()
    head = ["step", "parameters", "Tierline", *(f"over {each}" for each in columns), "verdict"]
    for row in (head, ["---"] * len(head), *rows):
        print("|", " | ".join(row), "|")
    if "DeepSpeed" not in speeds:
        print("\nDeepSpeed is not installed, so its target is not judged.")
    sys.exit(missed)


if __name__ == "__main__":
    main()
