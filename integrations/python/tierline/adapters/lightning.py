"""A CheckpointIO plugin for Lightning's Trainer and Fabric."""

from __future__ import annotations

import os
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from lightning.fabric.plugins import TorchCheckpointIO

import tierline
from tierline._runtime import TierlineError
from tierline.adapters.sequel import Sequel
from tierline.checkpoint.arguments import absolute_path


class CheckpointIO(TorchCheckpointIO):  # type: ignore[misc]
    """Saves in the background, each checkpoint as a folder. It also loads Lightning's own files."""

    def __init__(self) -> None:
        self._saves: list[Future[Any]] = []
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
        self._saves.append(tierline.save(checkpoint, path))
        # With save_last="link", that link is about to move, and must never lead nowhere.
        if any(each.is_symlink() for each in folder.glob(f"last*{Path(path).suffix}")):
            self.teardown()

    def load_checkpoint(
        self, path: str | Path, map_location: Any = "cpu", weights_only: bool | None = None
    ) -> Any:
        """A folder is never run as code, whatever `weights_only` is."""
        self.teardown()
        if not os.path.isdir(path):
            return super().load_checkpoint(path, map_location, weights_only)
        return tierline.load(path, map_location)

    def remove_checkpoint(self, path: str | Path) -> None:
        """Lightning calls this when it has saved a better one, which may not be durable yet."""
        path = _located(path)
        self._settle(path)
        remove = os.unlink if os.path.islink(path) else super().remove_checkpoint
        self._removals[path] = Sequel(self._saves.copy(), partial(remove, path))

    def teardown(self) -> None:
        """Waits for all that is under way, and raises what has failed."""
        while self._removals:
            self._removals.popitem()[1].wait()
        while self._saves:
            self._saves.pop(0).result()

    def _settle(self, path: str) -> None:
        """Raises what has failed so far, and lets a removal of `path` finish."""
        for each, removal in list(self._removals.items()):
            if each == path or removal.done():
                self._removals.pop(each).wait()
        while self._saves and self._saves[0].done():
            self._saves.pop(0).result()


def _located(path: str | Path) -> str:
    return os.fsdecode(absolute_path(path, "save_checkpoint(path)"))
