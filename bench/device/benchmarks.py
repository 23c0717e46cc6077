"""Runs each model as stock, with each peer and under Tierline, and judges the runs."""

import json
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from results import FAILED, LATE, MISSED, PASSED, SKIPPED, Results, cause

from tests.integrations.device.lab import Lab
from tierline.demo.jobs import under_tierline
from tierline.demo.measure import measure

TARGETS = json.loads(Path(__file__).with_name("targets.json").read_text())
TRAINER = Path(__file__).with_name("trainer.py")

OFFLOADING_PEERS = ("save_on_cpu", "fsdp_offload")
# Gradient checkpointing, with the blocks' inputs saved on the host.
COMBINED = "checkpointing_on_cpu"
PEERS = (*OFFLOADING_PEERS, "checkpointing", COMBINED)
SHARES = {"half": 2, "fifth": 5}
LIMITED = (*SHARES, *(f"like_{peer}" for peer in PEERS))
TIERED = ("no_limit", "tierline", *LIMITED)
# The model "saving" has these modes, which save after each step.
SAVING_PEERS = ("async_save", "torch.save")
SAVERS = (*SAVING_PEERS, "tierline")
# The model "finetune" has this mode. Stock can run it only with its optimizer's state in bf16.
HOST_OPTIMIZER = "host_optimizer"
UNJUDGED = ("saving", "finetune")
# Each later model is left this long, or its even share if that is less.
_SECONDS_FOR_A_MODEL = 55

# What trainer.py is asked for, and later also what it answered.
Run = dict[str, Any]


def modes(model: str, size: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Without Tierline and with it. The virtual clock would not charge FSDP2 for its host work."""
    if model == "saving":
        return ("stock", *SAVING_PEERS), ("tierline",)
    if model == "finetune":
        return ("stock",), (HOST_OPTIMIZER,)
    if size == "eighth":
        return ("stock", COMBINED), (*SHARES, f"like_{COMBINED}")
    return ("stock", *PEERS), ("no_limit", *LIMITED)


def names(models: list[str], size: str) -> list[str]:
    targets = ("bound",) if size == "eighth" else ("overhead", "peers")
    runs = [f"bench.{model}.{mode}" for model in models for mode in sum(modes(model, size), ())]
    judged = [model for model in models if model not in UNJUDGED]
    targets += ("recomputing",)
    return runs + [f"bench.{model}.target.{name}" for model in judged for name in targets]


def steady_seconds(run: Run, figure: str = "step_seconds") -> float:
    return float(statistics.median(run[figure][TARGETS["first_steady_step"] - 1 :]))


def _saving_words(run: Run) -> str:
    blocked = f"blocked for {steady_seconds(run, 'blocked_seconds') * 1000:,.1f} ms"
    if run["emulated"]:
        return blocked
    return f"{blocked}, then {steady_seconds(run, 'finishing_seconds'):.1f} s more to be durable"


def judge_run(run: Run, stock: Run | None) -> tuple[str, str, dict[str, Any]]:
    """A finished run's status, its summary, and the figures that follow from it."""
    seconds = steady_seconds(run)
    figures: dict[str, Any] = {"steady_seconds": seconds}
    words = [f"{seconds * 1000:,.0f} ms a step of {run['items_per_step']:,} {run['item']}"]
    words.append(f"{run['peak_reserved'] >> 20:,} MiB reserved")
    if run["mode"] in SAVERS:
        words.append(_saving_words(run))
    if run.get("emulated"):
        words[0] = f"emulated: {words[0]}"
    faults = []
    if stock is not None:
        same = run["losses"] == stock["losses"][: len(run["losses"])]
        figures |= {"same_losses": same, "speed": steady_seconds(stock) / seconds}
        words.append(f"{figures['speed']:.2f}x stock, {'same' if same else 'other'} losses")
        if run["mode"] in TIERED and not same:
            faults.append("the losses differ from stock")
        if run["mode"] == HOST_OPTIMIZER and not (
            stock["losses"][0] == run["losses"][0] > run["losses"][-1]
        ):
            faults.append("the loss does not start at stock's and fall")
    if run["vram"] and run["peak_reserved"] > run["vram"]:
        faults.append(f"over its budget of {run['vram'] >> 20:,} MiB")
    if run["mode"] == "no_limit" and run["tierline"]["after"]["evicted_bytes"]:
        faults.append("tensors moved although they fit")
    faults += run["violations"][:1]
    return FAILED if faults else PASSED, "; ".join([*faults, ", ".join(words)]), figures


def judge_bound(runs: dict[str, Run]) -> Iterator[tuple[str, bool | None, str]]:
    if not {"stock", *SHARES} <= runs.keys():
        yield "bound", None, "a run is lacking"
        return
    bounds, most = runs["stock"]["bound_seconds"], TARGETS["emulated_time_over_the_bound"]
    ratios = {share: steady_seconds(runs[share]) / bounds[share] for share in SHARES}
    words = [
        f"{ratios[share]:.3f}x {bounds[share] * 1000:,.0f} ms at a {share}" for share in SHARES
    ]
    yield "bound", max(ratios.values()) <= most, f"emulated: {', '.join(words)}, to be {most}x"


def judge_recomputing(runs: dict[str, Run]) -> Iterator[tuple[str, bool | None, str]]:
    if not {COMBINED, "fifth", f"like_{COMBINED}"} <= runs.keys():
        yield "recomputing", None, "a run is lacking"
        return
    peer, least = runs[COMBINED], TARGETS["speed_at_a_fifth_over_checkpointing_on_cpu"]
    fifth, like = (
        steady_seconds(peer) / steady_seconds(runs[mode]) for mode in ("fifth", f"like_{COMBINED}")
    )
    words = f"{fifth:.2f}x {COMBINED} at a fifth, to be {least}x, and {like:.2f}x in its memory"
    yield "recomputing", fifth >= least, f"emulated: {words}" if peer["emulated"] else words


def judge_targets(runs: dict[str, Run]) -> Iterator[tuple[str, bool | None, str]]:
    """Each target of one model, whether it is met (None if a run is lacking), and the figure."""
    if {"stock", "no_limit"} <= runs.keys():
        overhead = steady_seconds(runs["no_limit"]) / steady_seconds(runs["stock"]) - 1
        most = TARGETS["overhead_when_it_fits"]
        yield "overhead", overhead < most, f"{overhead:+.1%} when it fits, to be under {most:.0%}"
    else:
        yield "overhead", None, "a run is lacking"

    speeds = {
        peer: steady_seconds(runs[peer]) / steady_seconds(runs[f"like_{peer}"])
        for peer in PEERS
        if {peer, f"like_{peer}"} <= runs.keys()
    }
    words = ", ".join(f"{speed:.2f}x {peer}" for peer, speed in speeds.items())
    if set(OFFLOADING_PEERS) <= speeds.keys():
        best = min(OFFLOADING_PEERS, key=lambda peer: steady_seconds(runs[peer]))
        least = TARGETS["speed_over_the_best_offloading_peer"]
        yield "peers", speeds[best] >= least, f"{words} in their memory, to be {least}x {best}"
    else:
        yield "peers", None, f"a run is lacking; {words}"


class _Bench:
    def __init__(self, lab: Lab, results: Results, size: str) -> None:
        self._lab, self._results, self._size = lab, results, size
        self._runs: dict[str, dict[str, Run]] = {model: {} for model in TARGETS["models"]}

    def compare(self, models: list[str], deadline: float) -> None:
        both = {model: modes(model, self._size) for model in models}
        stock = [self._ask(model, mode) for model in models for mode in both[model][0]]
        self._train(stock, deadline, tiered=False)
        # Nothing has had to move yet when the runs with no limit are timed.
        tiered = [
            self._ask(model, mode)
            for mode in (*TIERED, HOST_OPTIMIZER)
            for model in models
            if mode in both[model][1]
        ]
        self._train([run for run in tiered if run is not None], deadline, tiered=True)
        judge = judge_bound if self._size == "eighth" else judge_targets
        for model in [model for model in models if model not in UNJUDGED]:
            for target, met, summary in (
                *judge(self._runs[model]),
                *judge_recomputing(self._runs[model]),
            ):
                status = (
                    SKIPPED if met is None or self._size == "tiny" else PASSED if met else MISSED
                )
                self._results.add(f"bench.{model}.target.{target}", status, summary)

    def _ask(self, model: str, mode: str) -> Any:
        runs, vram = self._runs[model], None
        if mode in LIMITED:
            basis = "stock" if mode in SHARES else mode.removeprefix("like_")
            if basis not in runs:
                self._results.add(f"bench.{model}.{mode}", SKIPPED, f"{basis} did not finish")
                return None
            figure = "peak_allocated" if mode in SHARES else "peak_reserved"
            vram = runs[basis][figure] // SHARES.get(mode, 1)
        if mode == HOST_OPTIMIZER:
            vram = (TARGETS["finetune_vram_gib"] << 30) // (1 if self._size == "full" else 64)
        fits = model != "finetune" and self._size == "full" and mode in ("stock", "no_limit")
        steps = TARGETS["steps_when_it_fits" if fits else "steps"]
        steps = TARGETS["first_steady_step"] if self._size == "tiny" else steps
        bounded = mode == "stock" and self._size == "eighth" and model not in UNJUDGED
        run = {"model": model, "mode": mode, "vram": vram, "steps": steps}
        return run | {"bound_for": SHARES if bounded else {}, "saves": mode in SAVERS}

    def _train(self, waiting: list[Run], deadline: float, *, tiered: bool) -> None:
        """One process does all the runs. If it fails, another takes up those after that one."""

        def on_line(line: str) -> None:
            if line.startswith('{"link"'):
                link = json.loads(line)["link"]
                speeds = f"{link['to_device'] / 1e9:.1f} GB/s in, {link['to_host'] / 1e9:.1f} out"
                self._results.add("bench.link", PASSED, f"{link['device']}, {speeds}", **link)
            elif line.startswith('{"model"'):
                waiting.pop(0)
                self._record(json.loads(line))

        while waiting and time.monotonic() < deadline:
            runner = self._lab.runner()
            command = [sys.executable, str(TRAINER), json.dumps(waiting), self._size]
            command.append(str(runner.new_folder("checkpoints")))
            environment = dict(runner.environment)
            # CUDA's 2 MiB, cut like the models.
            environment["SIM_GRANULE"] = str(2**15 if self._size == "eighth" else 2**12)
            if self._lab.device == "cuda":
                # The tests' settings are for tiny budgets and shared cores.
                environment["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
                del environment["OMP_NUM_THREADS"]
            if tiered:
                environment["SCENARIOS_TIERED"] = "1"
                command = under_tierline(command, spill=runner.new_folder("spill"))
            left = deadline - time.monotonic()
            outcome = measure(command, on_line=on_line, env=environment, timeout=left)
            if waiting:
                name = "bench.{model}.{mode}".format(**waiting.pop(0))
                summary = f"status {outcome.status}, {cause(outcome.stderr)}"
                status = LATE if outcome.timed_out else FAILED
                self._results.add(name, status, summary, outcome.stderr)

    def _record(self, run: Run) -> None:
        runs = self._runs[run["model"]]
        status, summary, figures = judge_run(run, runs.get("stock"))
        runs[run["mode"]] = run
        self._results.add("bench.{model}.{mode}".format(**run), status, summary, **run, **figures)


def run(models: list[str], lab: Lab, results: Results, size: str) -> None:
    """One job at a time, since each is timed."""
    bench = _Bench(lab, results, size)
    # Tiny models share their processes, whose start would be most of the time.
    groups = [models] if size == "tiny" and models else [[model] for model in models]
    for at, group in enumerate(groups):
        later = len(groups) - at - 1
        even_share = (lab.deadline - time.monotonic()) / (later + 1)
        bench.compare(group, lab.deadline - later * min(even_share, _SECONDS_FOR_A_MODEL))
