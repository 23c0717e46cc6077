"""The saves of one of trainer.py's runs, and their times."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from checkpoints.savers import SAVERS, AsyncSave, remove


class Saving:
    """A save at the start of each step but the first. Without a saver's name, it does nothing."""

    def __init__(self, name: str | None, path: Path, clock: Callable[[], float]) -> None:
        self._path, self._clock, self._under_way = path, clock, False
        self.figures: dict[str, list[Any]] = {}
        if name is not None:
            self._saver = AsyncSave(on_device=True) if name == "async_save" else SAVERS[name]()
            self.figures = {"blocked_seconds": [0.0], "finishing_seconds": [0.0], "reports": []}

    def start(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        if self.figures and optimizer.state:
            start = self._clock()
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            self._saver.start(state, self._path)
            self.figures["blocked_seconds"].append(self._clock() - start)
            self._under_way = True

    def before_update(self) -> None:
        if self._under_way:
            start = self._clock()
            self._saver.before_update()
            self.figures["blocked_seconds"][-1] += self._clock() - start

    def finish(self) -> None:
        """Outside the step's time: no disk keeps up with a GPU, so all savers would time alike."""
        if self._under_way:
            start = self._clock()
            self.figures["reports"].append(self._saver.finish())
            self._saver.make_durable(self._path)
            self.figures["finishing_seconds"].append(self._clock() - start)
            remove(self._path)
