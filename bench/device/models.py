"""The benchmark models. They come from configurations and their data from a seeded generator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass
class Workload:
    model: nn.Module
    # What gradient checkpointing recomputes and FSDP gathers, one at a time.
    blocks: list[nn.Module]
    # Keyword arguments for the model, on the host.
    next_batch: Callable[[], dict[str, Tensor]]
    item: str
    items_per_step: int


def _language_model(model: Any, shape: tuple[int, int]) -> Workload:
    generator = torch.Generator().manual_seed(0)

    def next_batch() -> dict[str, Tensor]:
        tokens = torch.randint(model.config.vocab_size, shape, generator=generator)
        return {"input_ids": tokens, "labels": tokens}

    return Workload(model, list(model.model.layers), next_batch, "tokens", shape[0] * shape[1])


def _decoder(reduced: bool, width: int, inner: int, layers: int) -> dict[str, Any]:
    return {
        "vocab_size": 128 if reduced else 32000,
        "hidden_size": 64 if reduced else width,
        "intermediate_size": 64 if reduced else inner,
        "num_hidden_layers": 3 if reduced else layers,
        "num_attention_heads": 4 if reduced else width // 64,
        "num_key_value_heads": 4,
        "use_cache": False,
    }


def llama(reduced: bool) -> Workload:
    """Llama with 1.1B parameters, on 4 x 2,048 tokens."""
    from transformers import LlamaConfig, LlamaForCausalLM

    model = LlamaForCausalLM(LlamaConfig(**_decoder(reduced, 2048, 5632, 22)))
    return _language_model(model, (8, 32) if reduced else (4, 2048))


def experts(reduced: bool) -> Workload:
    """Mixtral with 0.6B parameters and two of eight experts to a token, on 8 x 2,048 tokens."""
    from transformers import MixtralConfig, MixtralForCausalLM

    config = MixtralConfig(
        **_decoder(reduced, 1024, 2048, 10),
        num_local_experts=2 if reduced else 8,
        num_experts_per_tok=1 if reduced else 2,
        # Each expert's batch then has a size of its own, which changes from step to step.
        experts_implementation="eager",
    )
    return _language_model(MixtralForCausalLM(config), (8, 32) if reduced else (8, 2048))


def resnet(reduced: bool) -> Workload:
    """ResNet-152 on 256 images of 224 x 224."""
    from transformers import ResNetConfig, ResNetForImageClassification

    config: dict[str, Any] = {"depths": [3, 8, 36, 3], "num_labels": 1000}
    if reduced:
        config = {"depths": [5], "hidden_sizes": [32], "embedding_size": 8, "num_labels": 10}
    model = ResNetForImageClassification(ResNetConfig(**config))
    batch, side = (4, 64) if reduced else (256, 224)
    generator = torch.Generator().manual_seed(0)
    # To draw this many images would take longer than a step.
    images = torch.randn((batch, 3, side, side), generator=generator, device="cpu").pin_memory()

    def next_batch() -> dict[str, Tensor]:
        labels = torch.randint(config["num_labels"], (batch,), generator=generator)
        return {"pixel_values": images, "labels": labels}

    blocks = [layer for stage in model.resnet.encoder.stages for layer in stage.layers]
    return Workload(model, blocks, next_batch, "images", batch)


MODELS = {model.__name__: model for model in (llama, resnet, experts)}
