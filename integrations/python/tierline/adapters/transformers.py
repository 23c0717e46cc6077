"""The Hugging Face Trainer, with checkpoints that are saved in the background.

The Trainer still writes and reads its small files, such as trainer_state.json, but in a temporary
folder. Their bytes are part of the state, so that one commit covers everything.
"""

from __future__ import annotations

import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import transformers
from accelerate.utils import gather_object
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import (
    PREFIX_CHECKPOINT_DIR,
    get_last_checkpoint,
    rotate_checkpoints,
)

import tierline
from tierline._runtime import TierlineError
from tierline.adapters.sequel import Sequel

# For type checkers, the mixin has the Trainer's members.
_Base: Any = object

_MANIFEST = "tierline-manifest.json"
# What the stock Trainer has in place of our shards.
_STOCK_FILES = (
    "model*.safetensors*",
    "adapter_model.*",
    "pytorch_model*.bin*",
    "optimizer.pt",
    "scheduler.pt",
)
# The mixin does their work itself, so what a class behind it keeps there would be lost.
_REPLACED = (
    "save_model",
    "_save_optimizer_and_scheduler",
    "_load_from_checkpoint",
    "_load_optimizer_and_scheduler",
    "_load_best_model",
)


class BackgroundCheckpoints(_Base):  # type: ignore[misc]
    """Goes before any subclass of Trainer: `class Mine(BackgroundCheckpoints, SFTTrainer)`."""

    _saving: Sequel | None = None
    _drafting: tuple[str, dict[str, Any]] | None = None  # A folder for files, and the state.
    _resuming: tuple[str, dict[str, Any]] | None = None  # A checkpoint, and what is left to load.

    def train(
        self, resume_from_checkpoint: Any = None, trial: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        self._refuse_unsupported(trial)
        path = resume_from_checkpoint
        if path is True:
            path = get_last_checkpoint(self.args.output_dir) or True
        with tempfile.TemporaryDirectory(prefix="tierline-") as folder:
            try:
                if _is_ours(path):
                    self._resuming = os.fspath(path), tierline.load(path, "cpu")
                    _write_files(self._resumed("files"), folder)
                    path = folder
                return super().train(path, trial, *args, **kwargs)
            finally:
                self._resuming = None
                self.wait_for_checkpoint()

    def wait_for_checkpoint(self) -> None:
        """Returns once this process's last checkpoint is durable, and raises if it has failed."""
        saving, self._saving = self._saving, None
        if saving is not None:
            saving.wait()

    def _refuse_unsupported(self, trial: Any) -> None:
        unsupported = {
            "deepspeed": self.is_deepspeed_enabled,
            "fsdp": self.is_fsdp_enabled or self.is_fsdp_xla_enabled,
            "a model that from_pretrained has sharded": getattr(
                self, "is_distributed_loading_by_transformers", False
            ),
            "push_to_hub": self.args.push_to_hub,
            "hyperparameter_search": trial is not None,
            "several PEFT adapters": _is_peft(self.model) and len(self.model.peft_config) > 1,
        }
        order = type(self).__mro__
        for kind in order[: order.index(transformers.Trainer)]:
            behind = order.index(kind) > order.index(BackgroundCheckpoints)
            for hook in ("_save", *(_REPLACED if behind else ())):
                unsupported[f"{kind.__name__}.{hook}"] = hook in vars(kind)
        for name, is_used in unsupported.items():
            if is_used:
                raise TierlineError(
                    f"Tierline's checkpoints for the Trainer do not work with {name}; use "
                    "transformers.Trainer, which runs under Tierline as it is"
                )

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        self.wait_for_checkpoint()
        run, name = self._get_output_dir(trial), f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"
        state: dict[str, Any] = {}
        with tempfile.TemporaryDirectory(prefix="tierline-") as draft:
            self._drafting = draft, state
            try:
                super()._save_checkpoint(model, trial)
            finally:
                self._drafting = None
            self._note_best(run)
            if self.args.should_save:
                self.state.save_to_json(os.path.join(draft, name, TRAINER_STATE_NAME))
            folder = Path(draft, name)
            own = [(str(file.relative_to(folder)), file.read_bytes()) for file in _files(folder)]
        state["files"] = files = dict(gather_object(own))  # Each rank has its random state.
        if self.args.should_save:
            path, best = os.path.join(run, name), self.state.best_model_checkpoint
            work = partial(_after_save, files, path, self.args.save_total_limit, best)
            self._saving = Sequel([tierline.save(state, path)], work)
        if self.control.should_training_stop:  # Perhaps the job is about to be killed.
            self.wait_for_checkpoint()

    def _note_best(self, run: str) -> None:
        if step := self.state.best_global_step:
            best = os.path.join(run, f"{PREFIX_CHECKPOINT_DIR}-{step}")
            if step == self.state.global_step or os.path.exists(best):
                self.state.best_model_checkpoint = best

    def _get_output_dir(self, trial: Any) -> Any:
        return super()._get_output_dir(trial) if self._drafting is None else self._drafting[0]

    def save_model(self, output_dir: Any = None, _internal_call: bool = False) -> None:
        if self._drafting is None:
            return super().save_model(output_dir, _internal_call)  # type: ignore[no-any-return]
        os.makedirs(output_dir, exist_ok=True)
        if not self.args.should_save:
            return
        model = self._plain_model()
        if _is_peft(model):
            from peft import get_peft_model_state_dict

            self._drafting[1]["model"] = get_peft_model_state_dict(
                model, adapter_name=model.active_adapter
            )
            described = [model.active_peft_config]
        else:
            self._drafting[1]["model"] = model.state_dict()
            described = [getattr(model, name, None) for name in ("config", "generation_config")]
        for each in (*described, self.processing_class):
            if hasattr(each, "save_pretrained"):
                each.save_pretrained(output_dir)

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        if self._drafting is None:
            super()._save_optimizer_and_scheduler(output_dir)
        elif self.args.should_save:
            self._drafting[1]["optimizer"] = self.optimizer.state_dict()
            self._drafting[1]["scheduler"] = self.lr_scheduler.state_dict()

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        if self._resuming is None:
            super()._load_from_checkpoint(resume_from_checkpoint, model)
        else:
            self._load_weights(self._resumed("model"))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if self._resuming is None:
            super()._load_optimizer_and_scheduler(checkpoint)
        elif (optimizer := self._resumed("optimizer")) is not None:  # Not with save_only_model.
            self.optimizer.load_state_dict(optimizer)
            self.lr_scheduler.load_state_dict(self._resumed("scheduler"))

    def _finalize_training(self, *args: Any, **kwargs: Any) -> Any:
        self.wait_for_checkpoint()
        self.accelerator.wait_for_everyone()
        return super()._finalize_training(*args, **kwargs)

    def _load_best_model(self) -> None:
        if _is_ours(best := self.state.best_model_checkpoint):
            self._load_weights(tierline.load(best, "cpu")["model"])
        else:
            super()._load_best_model()

    def _resumed(self, key: str) -> Any:
        """Gives a part away, to free its memory. auto_find_batch_size may ask for it again."""
        assert self._resuming is not None
        path, state = self._resuming
        if key in state:
            value, state[key] = state[key], None
            return tierline.load(path, "cpu")[key] if value is None else value
        if key == "optimizer":
            return None
        raise TierlineError(f"{path} has no {key!r}, so the Trainer did not save it; name another")

    def _load_weights(self, weights: dict[str, Any]) -> None:
        model = self._plain_model()
        if _is_peft(model):
            from peft import set_peft_model_state_dict

            result = set_peft_model_state_dict(model, weights, model.active_adapter)
            result.missing_keys.clear()  # Those of the base model.
        else:
            result = model.load_state_dict(weights, strict=False)
        self._issue_warnings_after_load(result)

    def _plain_model(self) -> Any:
        return self.accelerator.unwrap_model(self.model, keep_torch_compile=False)


class Trainer(BackgroundCheckpoints, transformers.Trainer):  # type: ignore[misc]
    """transformers.Trainer, with each checkpoint-N a checkpoint of Tierline's."""


def _is_ours(path: Any) -> bool:
    """False too if the stock Trainer has saved there since."""
    if not isinstance(path, str | os.PathLike) or not (ours := Path(path, _MANIFEST)).exists():
        return False
    return all(file.stat().st_mtime <= ours.stat().st_mtime for file in _stock_files(path))


def _stock_files(folder: Any) -> list[Path]:
    return [file for pattern in _STOCK_FILES for file in Path(folder).glob(pattern)]


def _is_peft(model: Any) -> bool:
    return hasattr(model, "active_peft_config")


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _write_files(files: dict[str, bytes], folder: str) -> None:
    for name, data in files.items():
        path = Path(folder, name)
        if not path.resolve().is_relative_to(Path(folder).resolve()):
            raise TierlineError(f"the checkpoint names a file outside its folder, {name!r}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def _after_save(files: dict[str, bytes], path: str, limit: int | None, best: str | None) -> None:
    for file in _stock_files(path):  # Of an earlier run, whose weights would pass for this one's.
        file.unlink()
    _write_files(files, path)  # For people and tools. Resuming does not need them.
    rotate_checkpoints(os.path.dirname(path), limit, best, use_mtime=True)
