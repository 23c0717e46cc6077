"""Times one AdamW step beside the best that torch's operators do, in alternation."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

import tierline

Step = Callable[[], object]

_TENSOR = 2_500_000


def _parameters(count: int, dtype: torch.dtype) -> list[torch.Tensor]:
    noise = torch.randn(min(count, _TENSOR), dtype=dtype)
    parameters = [torch.nn.Parameter(noise.clone()) for _ in range(count // len(noise))]
    for parameter in parameters:
        parameter.grad = noise.flip(0)
    return parameters


def _single(count: int) -> tuple[Step, Step]:
    parameters = _parameters(count, torch.float32)
    return torch.optim.AdamW(parameters, fused=True).step, tierline.optim.AdamW(parameters).step


def _mixed(count: int) -> tuple[Step, Step]:
    """torch's fused kernel clips too, if the factor is passed as a loss scale."""
    parameters = _parameters(count, torch.bfloat16)
    masters = [parameter.detach().float() for parameter in parameters]
    for master in masters:
        master.grad = torch.empty_like(master)
    fused = torch.optim.AdamW(masters, fused=True)

    @torch.no_grad()
    def composed() -> None:
        gradients = [master.grad for master in masters]
        torch._foreach_copy_(gradients, [parameter.grad for parameter in parameters])
        fused.grad_scale = torch.nn.utils.get_total_norm(gradients, foreach=True).clamp(min=1)
        fused.step()
        torch._foreach_copy_(parameters, masters)

    return composed, tierline.optim.AdamW(parameters, max_grad_norm=1.0).step


def _seconds(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", nargs="*", type=int, default=[1, 10, 125], help="of parameters")
    parser.add_argument("--rounds", type=int, default=21)
    args = parser.parse_args()
    targets = json.loads(Path(__file__).with_name("targets.json").read_text())["optimizers"]
    tierline.enable(quiet=True)
    missed = False
    print("| step | parameters | torch | Tierline | speed | target |\n|---|---|---|---|---|---|")
    for name, make in (("fp32", _single), ("bf16_clipped", _mixed)):
        for millions in args.millions:
            steps = make(millions * 10**6)
            # The first round makes the state.
            rounds = [[_seconds(step) for step in steps] for _ in range(args.rounds + 1)][1:]
            del steps
            theirs, ours = (statistics.median(times) * 1e3 for times in zip(*rounds, strict=True))
            speed = statistics.median(first / second for first, second in rounds)
            missed |= speed < targets[name]
            times = f"{theirs:.2f} ms | {ours:.2f} ms"
            print(f"| {name} | {millions}M | {times} | {speed:.2f} | {targets[name]} |")
    sys.exit(missed)


if __name__ == "__main__":
    main()
