"""Writes a checkpoint in the formats of other tools. Files get their names only when whole."""

from __future__ import annotations

import contextlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import safetensors.torch
import torch

import tierline
from tierline._runtime import TierlineError
from tierline.checkpoint.weights import Weights, part_of, weights_of

SHARD_BYTES = 5 * 10**9

_TORCH_SUFFIXES = {".pt", ".pth", ".bin", ".ckpt"}
_SINGLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_WEIGHT_FILE = re.compile(r"model(-\d{5}-of-\d{5})?\.safetensors|model\.safetensors\.index\.json")


def export(checkpoint: Path, out: Path, key: str | None, force: bool) -> str:
    """Returns a line that says what was written."""
    suffix = out.suffix.lower()
    is_file = suffix in _TORCH_SUFFIXES or suffix == ".safetensors"
    replaced = _in_the_way(checkpoint, out, is_file)
    if replaced and not force:
        raise TierlineError(f"{replaced[0]} exists; pass --force to replace it")
    state = tierline.load(checkpoint, map_location="cpu")

    if suffix in _TORCH_SUFFIXES:
        part = state if key is None else part_of(state, key)
        with _staged(out.parent, out) as staging, (staging / out.name).open("wb") as file:
            try:
                torch.save(part, file)
            except KeyError as error:  # For the dtypes that it does not know.
                raise TierlineError(f"torch.save refuses it: {error.args[0]}") from None
        return f"Wrote {out}."

    weights = weights_of(state, key)
    del state  # The optimizer's share of memory is free for the rest.
    for name, tensor in weights.items():
        _check_fit(name, tensor.dtype)
    if is_file:
        with _staged(out.parent, out) as staging:
            _write_shard(weights, staging / out.name)
        return f"Wrote {len(weights)} tensors to {out}."

    with _staged(out, out) as staging:
        written = _write_folder(weights, staging)
    for path in replaced:
        if path.name not in written:
            path.unlink()
    hint = "" if (out / "config.json").exists() else " For from_pretrained, add its config.json."
    return f"Wrote {len(weights)} tensors to {out}.{hint}"


def _in_the_way(checkpoint: Path, out: Path, is_file: bool) -> list[Path]:
    if Path(os.path.realpath(out)).is_relative_to(os.path.realpath(checkpoint)):
        raise TierlineError(f"{out} is within the checkpoint; export to somewhere else")
    if not os.path.lexists(out):
        return []
    if is_file:
        if out.exists() and not out.is_file():
            raise TierlineError(f"{out} exists and is not a plain file; choose another name")
        return [out]
    if not out.is_dir():
        raise TierlineError(f"{out} is not a folder; for a torch.save file, end its name with .pt")
    return sorted(path for path in out.iterdir() if _WEIGHT_FILE.fullmatch(path.name))


@contextlib.contextmanager
def _staged(folder: Path, out: Path) -> Iterator[Path]:
    """A temporary folder, whose files move to `folder` once all of them are durable."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tierline-export-", dir=folder) as name:
            yield Path(name)
            # The index comes last, so that it never names a shard that is missing.
            files = sorted(Path(name).iterdir(), key=lambda path: path.name == _INDEX)
            for path in files:
                _sync(path)
            for path in files:
                path.replace(folder / path.name)
        _sync(folder)
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        # torch.save covers the system's error with one of its own.
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise TierlineError(f"cannot write {out}: {getattr(cause, 'strerror', cause)}") from None


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _write_folder(weights: Weights, folder: Path) -> set[str]:
    shards: list[Weights] = [{}]
    filled = 0
    for name, tensor in weights.items():
        if shards[-1] and filled + tensor.nbytes > SHARD_BYTES:
            shards.append({})
            filled = 0
        shards[-1][name] = tensor
        filled += tensor.nbytes
    if len(shards) == 1:
        _write_shard(weights, folder / _SINGLE)
        return {_SINGLE}

    places: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors"
        _write_shard(shard, folder / file)
        places |= dict.fromkeys(shard, file)
    total = sum(tensor.nbytes for tensor in weights.values())
    index = {"metadata": {"total_size": total}, "weight_map": places}
    (folder / _INDEX).write_text(json.dumps(index, indent=2) + "\n")
    return {_INDEX, *places.values()}


def _write_shard(weights: Weights, path: Path) -> None:
    """Tied weights are written under each name: only the model knows which name it could spare."""
    separate, seen = {}, set()
    for name, tensor in weights.items():
        storage, plain = tensor.untyped_storage()._cdata, tensor.detach()
        copied = storage in seen or not plain.is_contiguous()
        separate[name] = plain.clone(memory_format=torch.contiguous_format) if copied else plain
        seen.add(storage)
    # safetensors makes its file private, whatever the umask.
    path.touch()
    mode = path.stat().st_mode
    safetensors.torch.save_file(separate, path, metadata={"format": "pt"})
    path.chmod(mode)


def _check_fit(name: str, dtype: torch.dtype) -> None:
    if name == "__metadata__":  # The library would write a file that it cannot read.
        raise TierlineError(f"safetensors cannot hold {name!r} as a name; export to a .pt file")
    try:
        safetensors.torch.save({name: torch.empty(1, dtype=dtype)})
    except (KeyError, UnicodeError, safetensors.SafetensorError):
        raise TierlineError(
            f"safetensors cannot hold {name!r}, a tensor of {dtype}; export to a .pt file"
        ) from None
