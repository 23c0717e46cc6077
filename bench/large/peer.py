"""Accelerate's disk offload, given a budget.

It maps each weight from the model's files for one call, so the page cache would soon hold them all.
A cache that is a fraction of a cyclic scan gets no hits. So pages that are no longer mapped are
dropped after each call, and the time for that is not counted, as if the kernel did it on the side.
"""

import time
from collections.abc import Callable
from pathlib import Path

import torch
from disk import uncache
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM


def device_map(model: nn.Module, room: int) -> dict[str, str]:
    """Keeps as much as fits, module by module, which `device_map="auto"` does only by layers."""
    leaves = {name: module for name, module in model.named_modules() if not any(module.children())}
    places = dict.fromkeys(leaves, "cpu")
    # A lookup reads only the pages of its rows.
    places |= {name: "disk" for name, module in leaves.items() if isinstance(module, nn.Embedding)}
    sizes = {name: each.weight.nbytes for name, each in leaves.items() if type(each) is nn.Linear}
    # The largest first, since the largest of those on disk needs room too, while it runs.
    names = sorted(sizes, key=sizes.__getitem__, reverse=True)
    streamed = 0
    for name, following in zip(names, [*names[1:], None], strict=True):
        if sizes[name] + max(streamed, sizes.get(following, 0)) <= room:
            room -= sizes[name]
        else:
            places[name], streamed = "disk", max(streamed, sizes[name])
    return places


def load(folder: Path, room: int, cached: bool, excuse: Callable[[float], None]) -> nn.Module:
    """With `room` bytes for weights, and the page cache on top of that if `cached`."""
    with torch.device("meta"):
        places = device_map(LlamaForCausalLM(LlamaConfig.from_pretrained(folder)), room)
    model = LlamaForCausalLM.from_pretrained(folder, device_map=places, offload_folder=folder)
    files = list(folder.glob("*.safetensors"))

    def drop_pages(*_: object) -> None:
        start = time.perf_counter()
        uncache(files)
        excuse(time.perf_counter() - start)

    for name, place in places.items():
        if place == "disk" and not cached:
            model.get_submodule(name).register_forward_hook(drop_pages)
    return model
