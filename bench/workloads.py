"""Trains one of the benchmark models for a few steps, and prints what happened as JSON.

An ordinary PyTorch script. Models come from configurations and data from a seeded generator, so
it downloads nothing and repeats itself bit for bit.
"""

import argparse
import hashlib
import json
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

# A model, and a function that draws a batch and returns its loss.
Workload = tuple[nn.Module, Callable[[], Tensor]]


def gpt2(reduced: bool) -> Workload:
    """GPT-2 124M on 4 x 512 tokens."""
    from transformers import GPT2Config, GPT2LMHeadModel

    changes: dict[str, Any] = {"n_embd": 192, "vocab_size": 4096} if reduced else {}
    config = GPT2Config(**changes)
    model = GPT2LMHeadModel(config)

    def loss() -> Any:
        tokens = torch.randint(config.vocab_size, (4, 256 if reduced else 512))
        return model(input_ids=tokens, labels=tokens).loss

    return model, loss


def resnet50(reduced: bool) -> Workload:
    """ResNet-50 on 32 images of 224 x 224."""
    from transformers import ResNetConfig, ResNetForImageClassification

    changes: dict[str, Any] = {"num_labels": 1000}
    model = ResNetForImageClassification(ResNetConfig(**changes))
    batch = 8 if reduced else 32

    def loss() -> Any:
        images = torch.randn(batch, 3, 224, 224)
        return model(pixel_values=images, labels=torch.randint(1000, (batch,))).loss

    return model, loss


def bert(reduced: bool) -> Workload:
    """BERT-base, classifying 16 x 128 tokens."""
    from transformers import BertConfig, BertForSequenceClassification

    changes: dict[str, Any] = {"num_hidden_layers": 3} if reduced else {}
    config = BertConfig(**changes)
    model = BertForSequenceClassification(config)
    batch = 4 if reduced else 16

    def loss() -> Any:
        tokens = torch.randint(config.vocab_size, (batch, 128))
        return model(input_ids=tokens, labels=torch.randint(2, (batch,))).loss

    return model, loss


def small(reduced: bool) -> Workload:
    """A recurrent cell unrolled in Python. Its tensors are 1 KiB, so dispatch is all the cost."""
    cell = nn.GRUCell(32, 32)

    def loss() -> Tensor:
        state = torch.zeros(8, 32)
        for value in torch.randn(20 if reduced else 200, 8, 32):
            state = cell(value, state)
        return state.square().mean()

    return cell, loss


WORKLOADS = {workload.__name__: workload for workload in (gpt2, resnet50, bert, small)}


def weights_hash(model: nn.Module) -> str:
    """Hashes each tensor where it lies, so that the check adds nothing to the peak."""
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.contiguous().numpy())
    return digest.hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=WORKLOADS)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--reduced", action="store_true", help="a smaller size, for a quick look")
    args = parser.parse_args()

    torch.manual_seed(0)
    model, next_loss = WORKLOADS[args.name](args.reduced)
    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    step_seconds, losses = [], []
    for _ in range(args.steps):
        start = time.perf_counter()
        loss = next_loss()
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        step_seconds.append(time.perf_counter() - start)
    result = {"step_seconds": step_seconds, "losses": losses, "weights": weights_hash(model)}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
