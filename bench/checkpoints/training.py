"""Jobs that save while GPT-2 trains."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from report import TARGETS
from torch import Tensor, nn
from wide_set import LARGE, TINY
from workloads import build, weights_hash

import tierline
from checkpoints.savers import SAVERS, Saver, size_of

_SMALL_BATCH = (1, 32)
_LORA_RANK = 8


class _Training:
    def __init__(self, model: nn.Module, next_loss: Callable[[], Tensor] | None = None) -> None:
        self.model, self._next_loss = model.train(), next_loss or self._small_loss
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        self._optimizer = torch.optim.AdamW(trained, lr=1e-4)

    def _small_loss(self) -> Any:
        model: Any = self.model
        tokens = torch.randint(model.config.vocab_size, _SMALL_BATCH)
        return model(input_ids=tokens, labels=tokens).loss

    def step(self) -> float:
        loss = self._next_loss()
        loss.backward()
        self._optimizer.step()
        self._optimizer.zero_grad()
        return loss.item()

    def state(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "random": torch.get_rng_state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self._optimizer.load_state_dict(state["optimizer"])
        torch.set_rng_state(state["random"])


def _thread_seconds() -> dict[int, float]:
    """The processor time of each thread that is not Tierline's."""
    seconds = {}
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            if not (task / "comm").read_text().startswith("tierline"):
                # Linux's number for a thread's clock, as pthread_getcpuclockid makes it.
                seconds[int(task.name)] = time.clock_gettime(~int(task.name) << 3 | 6)
    return seconds


def _stats() -> dict[str, Any]:
    try:
        return tierline.stats()
    except tierline.TierlineError:
        return {"stall_seconds": 0.0}


def _turn(training: _Training, saver: Saver | None, path: Path) -> dict[str, Any]:
    """A save, the step that it overlaps with, and the wait for what is then left of the save."""
    stalled, threads, process = _stats()["stall_seconds"], _thread_seconds(), time.process_time()
    start = time.perf_counter()
    if saver:
        saver.start(training.state(), path)
    called = time.perf_counter()
    training.step()
    stepped = time.perf_counter()
    report = saver.finish() if saver else {}
    end = time.perf_counter()
    # Savers' threads last for one save, so those that were there throughout are the training's.
    own = sum(now - threads[task] for task, now in _thread_seconds().items() if task in threads)
    figures = {
        "seconds": end - start,
        "blocked_seconds": called - start + end - stepped,
        "background_seconds": time.process_time() - process - own,
        "stall_seconds": _stats()["stall_seconds"] - stalled,
        "report": report,
    }
    if saver:
        saver.make_way(path)
    return figures


def steps(folder: Path, reduced: bool, savers: list[str], turns: list[str | None]) -> Any:
    """Each of `turns` names the saver for one step, or none."""
    training = _Training(*build("gpt2", TINY if reduced else LARGE))
    for _ in range(TARGETS["first_steady_step"] - 1):
        training.step()
    stats, chosen = _stats(), {name: SAVERS[name]() for name in savers}
    for name, saver in chosen.items():
        saver.start(training.state(), folder / name)
        saver.finish()
        saver.make_way(folder / name)
    measured = [
        {"saver": name} | _turn(training, chosen[name] if name else None, folder / str(name))
        for name in turns
    ]
    return {"stats_before_saving": stats, "turns": measured}


class _LowRank(nn.Module):
    def __init__(self, base: Any) -> None:
        super().__init__()
        inputs, outputs = base.weight.shape
        self.base = base
        self.down = nn.Linear(inputs, _LORA_RANK, bias=False)
        self.up = nn.Linear(_LORA_RANK, outputs, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, values: Tensor) -> Any:
        return self.base(values) + self.up(self.down(values))


def lora(folder: Path, reduced: bool, saves: int) -> dict[str, Any]:
    """Trains adapters on the attention's inputs, and saves the frozen model with them."""
    model: Any = build("gpt2", TINY if reduced else LARGE)[0].requires_grad_(False)
    for block in model.transformer.h:
        block.attn.c_attn = _LowRank(block.attn.c_attn)
    training, series = _Training(model), tierline.Checkpoints(folder / "series", keep=1)
    reports = []
    for step in range(saves):
        training.step()
        reports.append(series.save(training.state(), step).result())
    return {"state_bytes": size_of(training.state()), "reports": reports}


def resume(folder: Path, reduced: bool, role: str, half: int) -> dict[str, Any]:
    """The "unbroken" run takes twice `half` steps. A "broken" one saves for a "resumed" one."""
    # Nothing that the resumed run starts with may be right by chance.
    torch.manual_seed(role == "resumed")
    training, path = _Training(build("gpt2", TINY if reduced else LARGE)[0]), folder / "checkpoint"
    if role == "resumed":
        training.restore(tierline.load(path))
    else:
        for _ in range(half):
            training.step()
    if role == "broken":
        tierline.save(training.state(), path)
    # The broken run goes on too, and so writes to what is being saved.
    losses = [training.step() for _ in range(half)]
    return {"losses": losses, "weights": weights_hash(training.model)}
