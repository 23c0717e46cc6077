"""Models that run the same operators on the same shapes in every step."""

from itertools import pairwise
from typing import Any

import torch
from models import Workload
from torch import Tensor, nn
from torch.nn import functional

# Small, so that no one operator needs much of the peak.
WORDS = 1024
CLASSES = 10


def from_config(task: str, kind: str, **settings: Any) -> Any:
    """A Hugging Face model with random weights."""
    import transformers

    config = transformers.AutoConfig.for_model(kind, **settings)
    return getattr(transformers, f"AutoModelFor{task}").from_config(config)


def transformer(width: int, depth: int) -> dict[str, Any]:
    """The settings that most configurations share."""
    return {
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": depth,
        "num_attention_heads": width // 64,
        "vocab_size": WORDS,
    }


def on_tokens(model: nn.Module, batch: int, length: int) -> Workload:
    def loss() -> Any:
        tokens = torch.randint(WORDS, (batch, length))
        return model(input_ids=tokens, labels=tokens, use_cache=False).loss

    return model, loss


def _on_images(kind: str, batch: int, side: int, **settings: Any) -> Workload:
    model = from_config(
        "ImageClassification", kind, num_labels=CLASSES, image_size=side, **settings
    )

    def loss() -> Any:
        images = torch.randn(batch, 3, side, side)
        return model(pixel_values=images, labels=torch.randint(CLASSES, (batch,))).loss

    return model, loss


def gpt2(width: int, depth: int, batch: int, length: int) -> Workload:
    shape = transformer(width, depth) | {"bos_token_id": 0, "eos_token_id": 0}
    return on_tokens(from_config("CausalLM", "gpt2", **shape), batch, length)


def llama(width: int, depth: int, batch: int, length: int, lora: bool = False) -> Workload:
    model = from_config("CausalLM", "llama", **transformer(width, depth))
    if lora:
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(r=16))
    return on_tokens(model, batch, length)


def t5(width: int, depth: int, batch: int, length: int) -> Workload:
    shape = transformer(width, depth) | {"d_ff": 4 * width, "num_decoder_layers": depth}
    model = from_config("Seq2SeqLM", "t5", decoder_start_token_id=0, **shape)
    return on_tokens(model, batch, length)


def vit(width: int, depth: int, batch: int, side: int) -> Workload:
    return _on_images("vit", batch, side, **transformer(width, depth))


def swin(width: int, depths: list[int], batch: int, side: int) -> Workload:
    heads = [width // 32 << stage for stage in range(len(depths))]
    return _on_images(
        "swin", batch, side, embed_dim=width, depths=depths, num_heads=heads, window_size=4
    )


def resnet(width: int, depths: list[int], batch: int, side: int) -> Workload:
    widths = [width << stage for stage in range(len(depths))]
    shape = {"embedding_size": width // 4, "hidden_sizes": widths, "depths": depths}
    return _on_images("resnet", batch, side, **shape)


def convnext(width: int, depths: list[int], batch: int, side: int) -> Workload:
    widths = [width << stage for stage in range(len(depths))]
    return _on_images("convnext", batch, side, hidden_sizes=widths, depths=depths)


def _convolutions(widths: list[int]) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.SiLU()]
    return nn.Sequential(*layers)


class _UNet(nn.Module):
    """One level, around the levels below it."""

    def __init__(self, outer: int, width: int, levels: int, depth: int) -> None:
        super().__init__()
        inner = _UNet(width, 2 * width, levels - 1, depth) if levels > 1 else nn.Identity()
        self.down = _convolutions([outer, *[width] * depth])
        self.below = nn.Sequential(nn.MaxPool2d(2), inner, nn.Upsample(scale_factor=2))
        self.up = _convolutions([*[width] * depth, outer])

    def forward(self, images: Tensor) -> Any:
        skip = self.down(images)
        return self.up(skip + self.below(skip))


def unet(width: int, levels: int, depth: int, batch: int, side: int) -> Workload:
    """Denoising."""
    model = _UNet(4, width, levels, depth)

    def loss() -> Tensor:
        images = torch.rand(batch, 4, side, side)
        return functional.mse_loss(model(images + torch.randn_like(images)), images)

    return model, loss


def lstm(width: int, depth: int, batch: int, length: int) -> Workload:
    """Unrolled in Python, so that each weight is used once for every token."""
    embed, head = nn.Embedding(WORDS, width), nn.Linear(width, WORDS)
    cells = [nn.LSTMCell(width, width) for _ in range(depth)]

    def loss() -> Tensor:
        states: list[tuple[Tensor, Tensor] | None] = [None] * depth
        losses = []
        for tokens in torch.randint(WORDS, (length, batch)):
            hidden = embed(tokens)
            for layer, cell in enumerate(cells):
                hidden, _ = states[layer] = cell(hidden, states[layer])
            losses.append(functional.cross_entropy(head(hidden), tokens))
        return torch.stack(losses).mean()

    return nn.ModuleList([embed, *cells, head]), loss
