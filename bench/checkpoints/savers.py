"""Tierline's checkpoints and those of its peers behind one interface, each set up for speed."""

import os
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import tierline


def tensors_in(state: Any, path: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(state, torch.Tensor):
        yield path, state
    elif isinstance(state, dict | list):
        for key, value in state.items() if isinstance(state, dict) else enumerate(state):
            yield from tensors_in(value, f"{path}/{key}")


def distinct_tensors(state: Any) -> dict[str, torch.Tensor]:
    """Tied weights count once."""
    return dict({each.data_ptr(): (name, each) for name, each in tensors_in(state)}.values())


def size_of(state: Any) -> int:
    return sum(tensor.nbytes for tensor in distinct_tensors(state).values())


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    """Also has the file system free the blocks now, and not during the next measurement."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
    _sync(path.parent)


class Saver:
    """One save at a time: `start` is the call that the training loop waits for."""

    # If so, a finished save is durable too.
    in_background = False

    def start(self, state: Any, path: Path) -> None:
        raise NotImplementedError

    def before_update(self) -> None:
        """Returns when the optimizer may change the state."""

    def finish(self) -> dict[str, Any]:
        """Returns when the save has ended, with its own report if it has one."""
        return {}

    def make_durable(self, path: Path) -> None:
        if not self.in_background:
            _sync(path)
            _sync(path.parent)

    def make_way(self, path: Path) -> None:
        """For the next save to `path`. Peers are spared the cost of replacing a checkpoint."""
        remove(path)

    def load(self, path: Path) -> Any:
        raise NotImplementedError


class Tierline(Saver):
    in_background = True

    def start(self, state: Any, path: Path) -> None:
        self._future = tierline.save(state, path)

    def finish(self) -> dict[str, Any]:
        return self._future.result()

    def make_way(self, path: Path) -> None:
        pass

    def load(self, path: Path) -> Any:
        return tierline.load(path)


class TorchSave(Saver):
    def __init__(self) -> None:
        # torch.load never checks them.
        torch.serialization.set_crc32_options(False)

    def start(self, state: Any, path: Path) -> None:
        from torch.utils.serialization import config

        with config.patch("save.use_pinned_memory_for_d2h", True):
            torch.save(state, path)

    def load(self, path: Path) -> Any:
        return torch.load(path)


class Safetensors(Saver):
    """It takes a flat table of tensors, so other values are left out."""

    def __init__(self) -> None:
        import safetensors.torch

        self._library = safetensors.torch

    def start(self, state: Any, path: Path) -> None:
        self._library.save_file(distinct_tensors(state), path)

    def load(self, path: Path) -> Any:
        return self._library.load_file(path)


class AsyncSave(Saver):
    """Keeps its staging copy between saves. On a device it also stages in the background."""

    in_background = True

    def __init__(self, on_device: bool = False) -> None:
        from torch.distributed import checkpoint
        from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

        warnings.filterwarnings("ignore", "torch.distributed is disabled")
        torch.serialization.set_crc32_options(False)
        options = StagingOptions(
            use_pinned_memory=on_device and torch.cuda.is_available(),
            use_shared_memory=False,
            use_async_staging=on_device,
            use_non_blocking_copy=on_device,
        )
        self._library, self._stager, self._on_device = checkpoint, DefaultStager(options), on_device

    def start(self, state: Any, path: Path) -> None:
        self._response: Any = self._library.async_save(
            state, checkpoint_id=path, async_stager=self._stager, no_dist=True
        )

    def before_update(self) -> None:
        if self._on_device:
            self._response.staging_completion.result()

    def finish(self) -> dict[str, Any]:
        (self._response.upload_completion if self._on_device else self._response).result()
        return {}


SAVERS: dict[str, type[Saver]] = {
    "tierline": Tierline,
    "torch.save": TorchSave,
    "safetensors": Safetensors,
    "async_save": AsyncSave,
}
