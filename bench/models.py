"""The models of the wide set, from configurations and with seeded data.

Each function takes a shape of wide_set.py. Libraries are imported where they are needed, since what
a job imports is part of its memory.
"""

import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# A model, and a function that draws a batch and returns its loss.
Workload = tuple[nn.Module, Callable[[], Tensor]]

_TOKENS_PER_STEP = 8


def _transformer(width: int, depth: int, inner: int | None = None) -> dict[str, Any]:
    return {
        "hidden_size": width,
        "intermediate_size": inner or 4 * width,
        "num_hidden_layers": depth,
        "num_attention_heads": width // 64,
    }


def _next_token(model: Any, batch: int, length: int) -> Workload:
    def loss() -> Any:
        tokens = torch.randint(model.config.vocab_size, (batch, length))
        return model(input_ids=tokens, labels=tokens).loss

    return model, loss


def _classify_images(model: Any, batch: int, side: int) -> Workload:
    def loss() -> Any:
        images = torch.randn(batch, 3, side, side)
        return model(pixel_values=images, labels=torch.randint(1000, (batch,))).loss

    return model, loss


def gpt2(width: int, depth: int, words: int, batch: int, length: int) -> Workload:
    from transformers import GPT2Config, GPT2LMHeadModel

    ends = {"bos_token_id": words - 1, "eos_token_id": words - 1}
    config = GPT2Config(n_embd=width, n_layer=depth, n_head=width // 64, vocab_size=words, **ends)
    return _next_token(GPT2LMHeadModel(config), batch, length)


def resnet50(batch: int, side: int) -> Workload:
    from transformers import ResNetConfig, ResNetForImageClassification

    model = ResNetForImageClassification(ResNetConfig(num_labels=1000))
    return _classify_images(model, batch, side)


def bert(width: int, depth: int, batch: int, length: int) -> Workload:
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(**_transformer(width, depth))
    model = BertForSequenceClassification(config)

    def loss() -> Any:
        tokens = torch.randint(config.vocab_size, (batch, length))
        return model(input_ids=tokens, labels=torch.randint(2, (batch,))).loss

    return model, loss


def llama_model(width: int, depth: int, inner: int, words: int) -> Any:
    """With tied embeddings, and three query heads to each key head."""
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        **_transformer(width, depth, inner),
        num_key_value_heads=width // 192,
        vocab_size=words,
        max_position_embeddings=16384,
        tie_word_embeddings=True,
        use_cache=False,
    )
    return LlamaForCausalLM(config)


def llama(batch: int, length: int, **shape: int) -> Workload:
    return _next_token(llama_model(**shape), batch, length)


def lora(batch: int, length: int, **shape: int) -> Workload:
    import peft

    config = peft.LoraConfig(r=16, lora_alpha=32, task_type="CAUSAL_LM")
    return _next_token(peft.get_peft_model(llama_model(**shape), config), batch, length)


def autocast(**shape: int) -> Workload:
    model, loss = llama(**shape)
    return model, torch.autocast("cpu", torch.bfloat16)(loss)


def compiled(**shape: int) -> Workload:
    """The whole model as one graph, which leaves Tierline the fewest calls to see."""
    # Otherwise threads add up the embedding's gradient atomically, in any order.
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    model, loss = llama(**shape)
    model.compile()
    return model, loss


def decoding(model: Any, batch: int, length: int) -> Workload:
    """Each step decodes a few more tokens greedily, and returns the mean of their best logits.

    The context's keys and values are drawn at random, since reading a prompt this long takes a few
    cores several minutes.
    """
    from transformers import DynamicCache

    torch.manual_seed(1)
    config, cache = model.config, DynamicCache()
    for layer in range(config.num_hidden_layers):
        extent = (batch, config.num_key_value_heads, length, config.head_dim)
        cache.update(torch.randn(extent), torch.randn(extent), layer)
    tokens = torch.randint(config.vocab_size, (batch, 1))

    def score() -> Tensor:
        nonlocal tokens
        best = []
        for _ in range(_TOKENS_PER_STEP):
            logits = model(input_ids=tokens, past_key_values=cache, use_cache=True).logits
            values, tokens = logits.max(dim=-1)
            best.append(values)
        return torch.cat(best).mean()

    return model, score


def generation(batch: int, length: int, **shape: int) -> Workload:
    return decoding(llama_model(**shape), batch, length)


def mixtral(width: int, depth: int, inner: int, words: int, batch: int, length: int) -> Workload:
    """Two of eight experts for each token."""
    from transformers import MixtralConfig, MixtralForCausalLM

    shape = _transformer(width, depth, inner) | {"num_key_value_heads": 2, "vocab_size": words}
    return _next_token(MixtralForCausalLM(MixtralConfig(**shape, use_cache=False)), batch, length)


def vit(width: int, batch: int) -> Workload:
    """ViT-Ti/16 at a width of 192, and ViT-S/16 at 384."""
    from transformers import ViTConfig, ViTForImageClassification

    config = ViTConfig(**_transformer(width, 12), num_labels=1000)
    return _classify_images(ViTForImageClassification(config), batch, 224)


def wav2vec2(width: int, depth: int, channels: int, batch: int, seconds: int) -> Workload:
    """Transcribes 16 kHz audio, with a CTC loss and SpecAugment."""
    from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

    config = Wav2Vec2Config(**_transformer(width, depth), conv_dim=[channels] * 7, layerdrop=0.0)
    model = Wav2Vec2ForCTC(config)

    def loss() -> Any:
        letters = torch.randint(1, config.vocab_size, (batch, 12 * seconds))
        return model(torch.randn(batch, 16000 * seconds), labels=letters).loss

    return model, loss


class UNetStage(nn.Sequential):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        for width in (inputs, outputs):
            self.append(nn.Conv2d(width, outputs, 3, padding=1, bias=False))
            self.extend([nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])


class UNet(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        widths = [width << level for level in range(5)]
        rising = list(pairwise(reversed(widths)))
        self.down = nn.ModuleList(UNetStage(*pair) for pair in pairwise([3, *widths]))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, stride=2) for pair in rising)
        self.up = nn.ModuleList(UNetStage(*pair) for pair in rising)
        self.head = nn.Conv2d(width, classes, 1)

    def forward(self, images: Tensor) -> Any:
        skips = [self.down[0](images)]
        for stage in self.down[1:]:
            skips.append(stage(functional.max_pool2d(skips[-1], 2)))
        values = skips.pop()
        for enlarge, stage in zip(self.enlarge, self.up, strict=True):
            values = stage(torch.cat([skips.pop(), enlarge(values)], dim=1))
        return self.head(values)


def unet(width: int, batch: int, side: int) -> Workload:
    """Segments images into four classes."""
    model = UNet(width, classes=4)

    def loss() -> Tensor:
        scores = model(torch.randn(batch, 3, side, side))
        return functional.cross_entropy(scores, torch.randint(4, (batch, side, side)))

    return model, loss


class SageLayer(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.own = nn.Linear(inputs, outputs)
        self.neighbours = nn.Linear(inputs, outputs, bias=False)
        self.finish = nn.Sequential(nn.BatchNorm1d(outputs), nn.ReLU(), nn.Dropout(0.5))

    def forward(self, states: Tensor, means: Tensor) -> Any:
        return self.finish(self.own(states) + self.neighbours(means @ states))


class GraphSage(nn.Module):
    def __init__(self, widths: list[int], classes: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(SageLayer(*pair) for pair in pairwise(widths))
        self.head = nn.Linear(widths[-1], classes)

    def forward(self, states: Tensor, means: Tensor) -> Any:
        for layer in self.layers:
            states = layer(states, means)
        return self.head(states)


def graph_sage(nodes: int) -> Workload:
    """Classifies every node of one random graph in each step."""
    degree, classes = 14, 40
    model = GraphSage([128, 256, 256, 256, 256], classes)
    rows = torch.arange(nodes).repeat_interleave(degree)
    edges = torch.stack([rows, torch.randint(nodes, rows.shape)])
    weights = torch.full(rows.shape, 1 / degree)
    with warnings.catch_warnings(action="ignore"):  # That sparse tensors are in beta.
        means = torch.sparse_coo_tensor(edges, weights, (nodes, nodes)).to_sparse_csr()
    features, labels = torch.randn(nodes, 128), torch.randint(classes, (nodes,))
    return model, lambda: functional.cross_entropy(model(features, means), labels)


def cell(length: int) -> Workload:
    """A recurrent cell unrolled in Python. Its tensors are 1 KiB, so dispatch is all the cost."""
    model = nn.GRUCell(32, 32)

    def loss() -> Tensor:
        state = torch.zeros(8, 32)
        for value in torch.randn(length, 8, 32):
            state = model(value, state)
        return state.square().mean()

    return model, loss
