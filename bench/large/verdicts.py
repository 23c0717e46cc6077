"""Turns the runs of each part into a table, and checks them against targets.json."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import fmean

from ratios import Ratio
from report import STOCK, TARGETS, Check, Findings, Run, mib, named

from large.parts import CACHED_PEER, OURS, PEER

_TARGETS = TARGETS["large"]


def _steady(runs: Sequence[Run], figure: str) -> float:
    return fmean(each for run in runs for each in run[figure][TARGETS["first_steady_step"] - 1 :])


def _room(run: Run) -> int:
    """All of the budget that the process does not need for itself, Tierline's headroom included."""
    return int(run["budget_bytes"] - run["stats"]["other_bytes"])


def _token_bytes(run: Run) -> int:
    """A token needs every weight but the table of embeddings."""
    return max(run["weight_bytes"] - run["table_bytes"] - _room(run), 1)


def _step_bytes(run: Run) -> dict[str, int]:
    """With full credit for the room in each of two phases.

    Backward reads the weights and writes as many bytes of gradients. The update reads those and two
    moments, and writes all but the gradients. The forward pass can share its reads.
    """
    size, room = run["weight_bytes"], _room(run)
    return {
        "read": max(size - run["table_bytes"] - room, 0) + max(4 * size - room, 1),
        "write": max(size - room, 0) + max(3 * size - room, 1),
    }


def _within_budget(runs: Sequence[Run]) -> list[Check]:
    peak, budget = max(run["peak_bytes"] for run in runs), runs[0]["budget_bytes"]
    cache = max(run["page_cache_growth_bytes"] for run in runs)
    most = TARGETS["page_cache_growth_per_spilled_byte"] * runs[0]["weight_bytes"]
    return [
        Check("peak memory", f"{mib(budget)} or less", mib(peak), peak <= budget),
        Check("page cache growth", f"{mib(most)} or less", mib(cache), cache <= most),
    ]


def _at_least(subject: str, target: float, value: float, form: str = "{:.2f}x") -> Check:
    return Check(subject, f"{form.format(target)} or more", form.format(value), value >= target)


def _token_row(runs: Sequence[Run]) -> list[str]:
    return [
        runs[0]["name"],
        f"{1 / _steady(runs, 'step_seconds'):.2f}",
        mib(_steady(runs, "step_read_bytes")),
        mib(_steady(runs, "step_written_bytes")),
        mib(max(run["peak_bytes"] for run in runs)),
        mib(max(run["page_cache_growth_bytes"] for run in runs)),
    ]


def generate(runs: Sequence[Run]) -> Findings:
    ours, peers = named(runs, OURS), named(runs, PEER)
    seconds = [_steady([run], "step_seconds") for run in ours]
    speed = Ratio.of(
        [_steady([peer], "step_seconds") / own for peer, own in zip(peers, seconds, strict=True)]
    )
    bounds = [_token_bytes(run) / run["disk"]["read"] for run in ours]
    time = Ratio.of([own / bound for own, bound in zip(seconds, bounds, strict=True)])
    faster, nearer = _TARGETS["speed_over_accelerate"], _TARGETS["time_over_the_bound"]
    results = {run["logits"] for run in (*named(runs, STOCK), *ours)}
    size, budget = ours[0]["weight_bytes"], ours[0]["budget_bytes"]
    return Findings(
        f"{mib(size)} of weights in {mib(budget)}. A token must read "
        f"{mib(fmean(map(_token_bytes, ours)))}, from a disk that gave "
        f"{mib(fmean(run['disk']['read'] for run in ours))}/s: "
        f"the bound is {fmean(bounds):.2f} s.",
        ["", "tokens per second", "read per token", "written", "peak", "page cache growth"],
        [_token_row(named(runs, name)) for name in (OURS, PEER, CACHED_PEER, STOCK)],
        [
            _at_least(
                "weights over the budget", _TARGETS["weights_over_the_budget"], size / budget
            ),
            Check("logits", "bit-identical", f"{len(results)} distinct", len(results) == 1),
            *_within_budget(ours),
            Check(
                "speed",
                f"{faster}x Accelerate's, or {nearer}x the bound's time",
                f"{speed} Accelerate's, and {time} the bound's time",
                speed.mean >= faster or time.mean <= nearer,
            ),
        ],
    )


def train(runs: Sequence[Run]) -> Findings:
    [run] = runs
    stats, losses, least = run["stats"], run["losses"], _step_bytes(run)
    bound = sum(size / run["disk"][way] for way, size in least.items())
    needed = 4 * run["weight_bytes"] + stats["other_bytes"]
    steps = zip(run["step_seconds"], run["step_read_bytes"], run["step_written_bytes"], strict=True)
    falling = all(map(math.isfinite, losses)) and all(b < a for a, b in pairwise(losses))
    return Findings(
        f"{run['tokens']} tokens a step with {run['optimizer']}'s AdamW. "
        f"Weights, gradients, moments and the process need {mib(needed)}. "
        f"A step must read {mib(least['read'])} at "
        f"{mib(run['disk']['read'])}/s and write {mib(least['write'])} at "
        f"{mib(run['disk']['write'])}/s: the bound is {bound:.1f} s. The job stalled for "
        f"{stats['stall_seconds']:.0f} s of {stats['elapsed_seconds']:.0f}.",
        ["step", "time", "against the bound", "read", "written", "loss after it"],
        [
            [str(n), f"{time:.1f} s", f"{time / bound:.2f}x", *map(mib, moved), f"{losses[n]:.3f}"]
            for n, (time, *moved) in enumerate(steps, 1)
        ],
        [
            _at_least("parameters", _TARGETS["trained_parameters"], run["parameters"], "{:,}"),
            *_within_budget(runs),
            _at_least(
                "memory needed over memory used",
                _TARGETS["needed_over_used_memory"],
                needed / run["peak_bytes"],
            ),
            Check("losses", "finite and falling", f"{losses[0]:.3f} to {losses[-1]:.3f}", falling),
        ],
    )


JUDGES: dict[str, Callable[[Sequence[Run]], Findings]] = {"generate": generate, "train": train}
