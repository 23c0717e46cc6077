"""The benchmark models. They come from configurations and their data from a seeded generator.

Each has three sizes. An "eighth" has an eighth of the width and of the batch's length, and so 1/64
of the bytes and 1/512 of the arithmetic: at speeds that are cut alike it takes the same time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

CUTS = {"full": 1, "eighth": 8, "tiny": 8}


@dataclass
class Workload:
    model: nn.Module
    # What gradient checkpointing recomputes and FSDP gathers, one at a time.
    blocks: list[nn.Module]
    # Keyword arguments for the model, on the host.
    next_batch: Callable[[], dict[str, Tensor]]
    item: str
    items_per_step: int


def _language_model(model: Any, shape: tuple[int, int], repeated: bool = False) -> Workload:
    generator = torch.Generator().manual_seed(0)

    def next_batch() -> dict[str, Tensor]:
        if repeated:
            generator.manual_seed(0)
        tokens = torch.randint(model.config.vocab_size, shape, generator=generator)
        return {"input_ids": tokens, "labels": tokens}

    return Workload(model, list(model.model.layers), next_batch, "tokens", shape[0] * shape[1])


def _decoder(size: str, words: int, width: int, inner: int, layers: int) -> dict[str, Any]:
    tiny, cut = size == "tiny", CUTS[size]
    return {
        "vocab_size": 128 if tiny else words // cut,
        "hidden_size": 64 if tiny else width // cut,
        "intermediate_size": 64 if tiny else inner // cut,
        "num_hidden_layers": 3 if tiny else layers,
        "num_attention_heads": 4 if tiny else width // 64 // min(cut, 4),
        "num_key_value_heads": 4 if tiny else 4 // min(cut, 4),
        "use_cache": False,
    }


def _tokens(size: str, rows: int) -> tuple[int, int]:
    return (32, 32) if size == "tiny" else (rows, 2048 // CUTS[size])


def llama(size: str) -> Workload:
    """Llama with 1.1B parameters, on 4 x 2,048 tokens."""
    from transformers import LlamaConfig, LlamaForCausalLM

    model = LlamaForCausalLM(LlamaConfig(**_decoder(size, 32000, 2048, 5632, 22)))
    return _language_model(model, _tokens(size, 4))


def finetune(size: str) -> Workload:
    """Llama with 6.7B parameters in bf16 and gradient checkpointing, on one batch of 4 x 2,048."""
    from transformers import AutoModelForCausalLM, LlamaConfig

    options = _decoder(size, 32000, 4096, 11008, 32)
    if size != "tiny":
        options["num_attention_heads"] = options["num_key_value_heads"] = 32 // CUTS[size]
    model = AutoModelForCausalLM.from_config(LlamaConfig(**options), dtype=torch.bfloat16)
    model.gradient_checkpointing_enable()
    return _language_model(model, _tokens(size, 4), repeated=True)


def experts(size: str) -> Workload:
    """Mixtral with 0.5B parameters and two of eight experts to a token, on 8 x 2,048 tokens."""
    from transformers import MixtralConfig, MixtralForCausalLM

    config = MixtralConfig(
        **_decoder(size, 8000, 1024, 2048, 10),
        num_local_experts=2 if size == "tiny" else 8,
        num_experts_per_tok=1 if size == "tiny" else 2,
        # Each expert's batch then has a size of its own, which changes from step to step.
        experts_implementation="eager",
    )
    return _language_model(MixtralForCausalLM(config), _tokens(size, 8))


def resnet(size: str) -> Workload:
    """ResNet-152 on 256 images of 224 x 224."""
    from transformers import ResNetConfig, ResNetForImageClassification

    cut = CUTS[size]
    config: dict[str, Any] = {
        "depths": [3, 8, 36, 3],
        "hidden_sizes": [width // cut for width in (256, 512, 1024, 2048)],
        "embedding_size": 64 // cut,
        "num_labels": 1000 // cut,
    }
    if size == "tiny":
        config = {"depths": [6], "hidden_sizes": [32], "embedding_size": 8, "num_labels": 10}
    # One colour is the nearest to an eighth of three.
    colours = 1 if size == "eighth" else 3
    model = ResNetForImageClassification(ResNetConfig(**config, num_channels=colours))
    batch, side = (28, 64) if size == "tiny" else (256 // cut, 224)
    generator = torch.Generator().manual_seed(0)
    # To draw this many images would take longer than a step.
    images = torch.randn((batch, colours, side, side), generator=generator, device="cpu")
    images = images.pin_memory()

    def next_batch() -> dict[str, Tensor]:
        labels = torch.randint(config["num_labels"], (batch,), generator=generator)
        return {"pixel_values": images, "labels": labels}

    blocks = [layer for stage in model.resnet.encoder.stages for layer in stage.layers]
    return Workload(model, blocks, next_batch, "images", batch)


MODELS = {model.__name__: model for model in (llama, resnet, experts, finetune)}
# For the comparison of checkpoints.
MODELS["saving"] = llama
