"""A CheckpointIO plugin for Lightning's Trainer and Fabric."""

from __future__ import annotations

import os
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.plugins import TorchCheckpointIO
from lightning.pytorch.callbacks import ModelCheckpoint

import tierline
from tierline._runtime import TierlineError
from tierline.adapters.sequel import Sequel
from tierline.checkpoint.arguments import absolute_path


class CheckpointIO(TorchCheckpointIO):  # type: ignore[misc]
    """Saves in the background, each checkpoint as a folder. It also loads Lightning's own files."""

    def __init__(self) -> None:
        self._saves: list[tuple[str, Future[Any]]] = []
        self._removals: dict[str, Sequel] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned worker gets a plugin that has nothing under way."""
        self.teardown()
        return type(self), ()

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        if storage_options is not None:
            raise TierlineError("Tierline's CheckpointIO takes no storage_options; leave them out")
        path = _located(path)
        self._settle(path)
        folder = Path(path).parent
        folder.mkdir(parents=True, exist_ok=True)
        self._saves.append((path, tierline.save(checkpoint, path)))
        states = [
            each for each in checkpoint.get("callbacks", {}).values() if isinstance(each, dict)
        ]
        lasts = [each.get("last_model_path") or "" for each in states]
        lasts += folder.glob(f"last*{Path(path).suffix}")
        # With save_last="link", that link is about to move, and must never lead nowhere. And Slurm
        # is told to end the job right after a checkpoint of the other name.
        if any(map(os.path.islink, lasts)) or Path(path).name.startswith("hpc_ckpt_"):
            self.teardown()

    def load_checkpoint(
        self, path: str | Path, map_location: Any = "cpu", weights_only: bool | None = None
    ) -> Any:
        """A folder is never run as code, whatever `weights_only` is."""
        self.teardown()
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.barrier()  # Only the first rank knows of a save that is under way.
        if not os.path.isdir(path):
            return super().load_checkpoint(path, map_location, weights_only)
        return tierline.load(path, map_location)

    def remove_checkpoint(self, path: str | Path) -> None:
        """Lightning calls this when it has saved a better one, which may not be durable yet."""
        path = _located(path)
        self._settle(path)
        remove = os.unlink if os.path.islink(path) else super().remove_checkpoint
        self._removals[path] = Sequel([save for _, save in self._saves], partial(remove, path))

    def teardown(self) -> None:
        """Waits for all that is under way, and raises what has failed."""
        while self._removals:
            self._removals.popitem()[1].wait()
        while self._saves:
            self._saves.pop(0)[1].result()

    def _reveal(self, path: str) -> None:
        """Waits until the file system shows whether that name is taken."""
        self._settle(path)
        if not os.path.exists(path) and any(each == path for each, _ in self._saves):
            self.teardown()

    def _settle(self, path: str) -> None:
        """Raises what has failed so far, and lets a removal of `path` finish."""
        for each, removal in list(self._removals.items()):
            if each == path or removal.done():
                self._removals.pop(each).wait()
        while self._saves and self._saves[0][1].done():
            self._saves.pop(0)[1].result()


def _located(path: str | Path) -> str:
    return os.fsdecode(absolute_path(path, "save_checkpoint(path)"))


def _file_exists(callback: Any, filepath: str | Path, trainer: Any) -> Any:
    """Otherwise a name whose save is under way is given out again, and one checkpoint is lost."""
    if isinstance(plugin := trainer.strategy.checkpoint_io, CheckpointIO):
        plugin._reveal(_located(filepath))
    return _stock_file_exists(callback, filepath, trainer)


_stock_file_exists, ModelCheckpoint.file_exists = ModelCheckpoint.file_exists, _file_exists
