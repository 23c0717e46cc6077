"""Trains a small GPT on the text of Python's own manual, and prints a line of JSON per step.

An ordinary PyTorch script: it does not know whether it runs inside a budget.
"""

import argparse
import json
import time
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn

CONTEXT = 256
WIDTH = 128
HEADS = 8
SYMBOLS = 256  # A token is a byte.


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.to_heads = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.from_heads = nn.Linear(WIDTH, WIDTH)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH),
            nn.GELU(),
            nn.Linear(4 * WIDTH, WIDTH),
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        heads = self.to_heads(x).view(-1, CONTEXT, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4)
        query, key, value = heads.flatten(1, 2)
        scores = torch.baddbmm(mask, query, key.mT, alpha=(WIDTH // HEADS) ** -0.5)
        attended = (scores.softmax(-1) @ value).view(-1, HEADS, CONTEXT, WIDTH // HEADS)
        x = x + self.from_heads(attended.transpose(1, 2).flatten(2))
        result: Tensor = x + self.feed_forward(x)
        return result


class Gpt(nn.Module):
    def __init__(self, layers: int) -> None:
        super().__init__()
        self.symbols = nn.Embedding(SYMBOLS, WIDTH)
        self.positions = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.layers = nn.ModuleList(Layer() for _ in range(layers))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, SYMBOLS))
        self.mask = torch.full((CONTEXT, CONTEXT), -torch.inf).triu(1)

    def forward(self, tokens: Tensor) -> Tensor:
        """The loss of predicting each of `tokens`, but the first, from those before it."""
        x = self.symbols(tokens[:, :-1]) + self.positions
        for layer in self.layers:
            x = layer(x, self.mask)
        return nn.functional.cross_entropy(self.head(x).flatten(0, 1), tokens[:, 1:].flatten())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--steps", "--layers", "--batch"):
        parser.add_argument(name, type=int, required=True)
    args = parser.parse_args()

    torch.manual_seed(0)
    text = " ".join(" ".join(topics.values()).split())
    passages = torch.tensor(list(text.encode())).unfold(0, CONTEXT + 1, 1)
    model = Gpt(args.layers)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for _ in range(args.steps):
        start = time.perf_counter()
        loss = model(passages[torch.randint(len(passages), (args.batch,))])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(json.dumps({"loss": loss.item(), "seconds": time.perf_counter() - start}), flush=True)


if __name__ == "__main__":
    main()
