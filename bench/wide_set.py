"""The workloads that speed is judged on. They were chosen before any tuning, and stay as they are.

A small one has about 1 GiB of live tensors, and a large one 3 to 6.5 GiB. Tiny ones are for tests.
Nothing here imports torch, so a driver can read it without becoming a load on the machine.
"""

from dataclasses import dataclass
from typing import Any

TINY, SMALL, LARGE = SIZES = ("tiny", "small", "large")
PYTHON, CPP, SHIM = "python", "cpp", "shim"

Shape = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    """`model` is a function of models.py, or for the shim a job of programs/jobs.py."""

    model: str
    tiny: Shape
    small: Shape
    large: Shape
    interface: str = PYTHON
    trains: bool = True
    # Whether it has tensors that a budget could move.
    spills: bool = True
    compiles: bool = False
    steps: int = 5

    def shape(self, size: str) -> Shape:
        return dict(getattr(self, size))


def _llama(width: int, depth: int, inner: int, words: int) -> Shape:
    return {"width": width, "depth": depth, "inner": inner, "words": words}


def _tokens(batch: int, length: int) -> Shape:
    return {"batch": batch, "length": length}


_LLAMA_3M = _llama(192, 6, 512, 2048)
_LLAMA_16M = _llama(384, 8, 1024, 8192)
_LLAMA_100M = _llama(768, 12, 2048, 32000)
# The two smaller shapes of SmolLM.
_LLAMA_135M = _llama(576, 30, 1536, 49152)
_LLAMA_360M = _llama(960, 32, 2560, 49152)

WIDE_SET = {
    "gpt2": Entry(
        "gpt2",
        {"width": 192, "depth": 12, "words": 4096} | _tokens(4, 128),
        {"width": 384, "depth": 6, "words": 8192} | _tokens(4, 384),
        {"width": 768, "depth": 12, "words": 50257} | _tokens(4, 512),
    ),
    "resnet50": Entry(
        "resnet50",
        {"batch": 2, "side": 64},
        {"batch": 8, "side": 224},
        {"batch": 32, "side": 224},
    ),
    "bert": Entry(
        "bert",
        {"width": 128, "depth": 4} | _tokens(8, 128),
        {"width": 512, "depth": 8} | _tokens(8, 128),
        {"width": 768, "depth": 12} | _tokens(16, 128),
    ),
    "llama": Entry(
        "llama",
        _LLAMA_3M | _tokens(4, 256),
        _LLAMA_16M | _tokens(4, 512),
        _LLAMA_135M | _tokens(3, 512),
    ),
    "vit": Entry(
        "vit",
        {"width": 192, "batch": 4},
        {"width": 192, "batch": 32},
        {"width": 384, "batch": 64},
    ),
    "unet": Entry(
        "unet",
        {"width": 16, "batch": 6, "side": 128},
        {"width": 16, "batch": 12, "side": 256},
        {"width": 32, "batch": 20, "side": 256},
    ),
    "speech": Entry(
        "wav2vec2",
        {"width": 128, "depth": 4, "channels": 128, "batch": 4, "seconds": 2},
        {"width": 256, "depth": 6, "channels": 256, "batch": 8, "seconds": 4},
        {"width": 768, "depth": 12, "channels": 512, "batch": 8, "seconds": 4},
    ),
    "experts": Entry(
        "mixtral",
        _llama(128, 4, 384, 2048) | _tokens(4, 256),
        _llama(256, 6, 768, 8192) | _tokens(4, 512),
        _llama(512, 8, 1536, 32000) | _tokens(4, 512),
    ),
    # The large graph has the size of ogbn-arxiv.
    "graph": Entry("graph_sage", {"nodes": 6000}, {"nodes": 45_000}, {"nodes": 169_343}),
    "lora": Entry(
        "lora",
        _LLAMA_16M | _tokens(2, 128),
        _LLAMA_135M | _tokens(1, 384),
        _LLAMA_360M | _tokens(2, 512),
    ),
    "generation": Entry(
        "generation",
        _LLAMA_16M | _tokens(4, 1024),
        _LLAMA_135M | _tokens(2, 4096),
        _LLAMA_135M | _tokens(8, 8192),
        trains=False,
    ),
    "bf16": Entry(
        "autocast",
        _LLAMA_3M | _tokens(4, 256),
        _LLAMA_16M | _tokens(6, 512),
        _LLAMA_135M | _tokens(3, 512),
    ),
    "compile": Entry(
        "compiled",
        _llama(192, 2, 512, 2048) | _tokens(8, 256),
        _LLAMA_16M | _tokens(6, 512),
        _LLAMA_100M | _tokens(4, 512),
        compiles=True,
    ),
    # The perceptron of examples/cpp, whose batch is what it takes to make a step this long.
    "cpp": Entry(
        "perceptron",
        {"width": 1024, "depth": 20, "batch": 64},
        {"width": 1024, "depth": 48, "batch": 1024},
        {"width": 2048, "depth": 56, "batch": 1024},
        interface=CPP,
    ),
    "shim": Entry(
        "numpy", {"scale": 0.15}, {"scale": 1}, {"scale": 4}, interface=SHIM, trains=False
    ),
    "dispatch": Entry(
        "cell", {"length": 20}, {"length": 200}, {"length": 2000}, spills=False, steps=50
    ),
}
