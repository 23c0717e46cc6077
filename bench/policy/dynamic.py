"""Models whose operators or shapes depend on the batch."""

import random
from typing import Any

import torch
from models import Workload
from torch import Tensor, nn
from torch.nn import functional

from policy.static import CLASSES, WORDS, from_config, transformer


def _on_topics(model: nn.Module, batch: int, length: int) -> Workload:
    """Each batch has a few words of its own, so routing is skewed and some experts stay idle."""

    def loss() -> Any:
        words = torch.randint(WORDS, (random.randint(3, 12),))
        tokens = words[torch.randint(len(words), (batch, length))]
        return model(input_ids=tokens, labels=tokens, use_cache=False).loss

    return model, loss


def mixtral(width: int, depth: int, experts: int, batch: int, length: int) -> Workload:
    """Two experts for each token. The weights of a layer's experts are slices of two tensors."""
    shape = transformer(width, depth) | {"intermediate_size": 2 * width, "num_key_value_heads": 2}
    model = from_config("CausalLM", "mixtral", num_local_experts=experts, **shape)
    model.set_experts_implementation("eager")
    return _on_topics(model, batch, length)


def switch(width: int, depth: int, experts: int, batch: int, length: int) -> Workload:
    """One expert for each token. Each has its own weights, and no gradient if it stays idle."""
    model = from_config(
        "Seq2SeqLM",
        "switch_transformers",
        vocab_size=WORDS,
        d_model=width,
        d_ff=4 * width,
        num_heads=width // 64,
        num_layers=depth,
        num_decoder_layers=depth,
        num_sparse_encoder_layers=depth // 2,
        num_sparse_decoder_layers=depth // 2,
        num_experts=experts,
        expert_capacity=length,
        decoder_start_token_id=0,
    )
    return _on_topics(model, batch, length)


def bert(width: int, depth: int, batch: int, longest: int) -> Workload:
    """Each batch is padded to its own longest row, which varies fourfold."""
    model = from_config("SequenceClassification", "bert", **transformer(width, depth))

    def loss() -> Any:
        length = random.randint(longest // 4, longest)
        mask = torch.arange(length) < torch.randint(length // 2, length + 1, (batch, 1))
        tokens, labels = torch.randint(WORDS, (batch, length)), torch.randint(2, (batch,))
        return model(input_ids=tokens, attention_mask=mask, labels=labels).loss

    return model, loss


def layerdrop(width: int, depth: int, batch: int, length: int) -> Workload:
    """OPT, which skips a random quarter of its layers in each step."""
    shape = transformer(width, depth) | {"ffn_dim": 4 * width, "word_embed_proj_dim": width}
    model = from_config("CausalLM", "opt", layerdrop=0.25, **shape)

    def loss() -> Any:
        tokens = torch.randint(WORDS, (batch, length))
        return model(input_ids=tokens, labels=tokens, use_cache=False).loss

    return model, loss


def gnn(width: int, depth: int, most_nodes: int, degree: int) -> Workload:
    """Message passing, on graphs whose size varies threefold."""
    messages = [nn.Linear(width, width) for _ in range(depth)]
    updates = [nn.GRUCell(width, width) for _ in range(depth)]
    head = nn.Linear(width, CLASSES)

    def loss() -> Tensor:
        nodes = random.randint(most_nodes // 3, most_nodes)
        sources, targets = torch.randint(nodes, (2, nodes * degree))
        state = torch.randn(nodes, width)
        for message, update in zip(messages, updates, strict=True):
            sent = message(state)
            edges = functional.silu(sent.index_select(0, sources) - sent.index_select(0, targets))
            state = update(torch.zeros_like(state).index_add(0, targets, edges), state)
        return functional.cross_entropy(head(state), torch.randint(CLASSES, (nodes,)))

    return nn.ModuleList([*messages, *updates, head]), loss


def generation(width: int, depth: int, batch: int, longest: int, tokens: int) -> Workload:
    """Sampling with a key-value cache, after prompts of varying length. Nothing is trained."""
    model = from_config("CausalLM", "gpt_neox", eos_token_id=None, **transformer(width, depth))

    def score() -> Any:
        prompts = torch.randint(WORDS, (batch, random.randint(longest // 4, longest)))
        count = random.randint(tokens // 2, tokens)
        return model.generate(prompts, max_new_tokens=count, do_sample=True).float().mean()

    return model, score
