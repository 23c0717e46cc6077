"""Models that are heavy in bytes and light in arithmetic, and a loop that trains them."""

import torch
from rig import CUDA, DEVICE, VRAM, digest
from torch import nn
from torch.nn import functional

WIDTH = 640 if CUDA else 128
TOKENS = (4, 256) if CUDA else (2, 32)
SYMBOLS = 256
# The second step is the first with optimizer state, and the third is the first to be foreseen.
STEPS = 4


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.to_heads = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH, bias=False))
        self.from_heads = nn.Linear(WIDTH, WIDTH, bias=False)
        self.feed_forward = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH, bias=False), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x):
        heads = self.to_heads(x).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.from_heads(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Transformer(nn.Module):
    """`wrap` may put something round each block."""

    def __init__(self, wrap=lambda block: block, depth=12):
        super().__init__()
        self.symbols = nn.Embedding(SYMBOLS, WIDTH)
        self.blocks = nn.Sequential(*(wrap(Block()) for _ in range(depth)))
        self.head = nn.Linear(WIDTH, SYMBOLS)

    def forward(self, tokens):
        scores = self.head(self.blocks(self.symbols(tokens)))
        return functional.cross_entropy(scores.flatten(0, 1), tokens.roll(-1, 1).flatten())

    @staticmethod
    def batch():
        return torch.randint(SYMBOLS, TOKENS)


class ConvNet(nn.Module):
    CHANNELS = 384 if CUDA else 96

    def __init__(self):
        super().__init__()
        wide = self.CHANNELS
        self.stem = nn.Sequential(nn.Conv2d(3, wide, 3, padding=1), nn.MaxPool2d(2))
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(wide, wide, 3, padding=1, bias=False), nn.BatchNorm2d(wide), nn.ReLU()
            )
            for _ in range(28)
        )
        self.head = nn.Linear(wide, 3)

    def forward(self, images):
        x = self.stem(images)
        for block in self.blocks:
            x = x + block(x)
        return functional.mse_loss(self.head(x.mean((2, 3))), images.mean((2, 3)))

    @staticmethod
    def batch():
        return torch.randn((16, 3, 48, 48) if CUDA else (2, 3, 8, 8))


class Stack(nn.Module):
    """Its weights alone are as large as --vram."""

    def __init__(self):
        super().__init__()
        self.width = int((VRAM / 32 / 4) ** 0.5) // 64 * 64
        depth = -(-VRAM // (4 * self.width**2))
        self.layers = nn.ModuleList(nn.Linear(self.width, self.width) for _ in range(depth))

    def forward(self, x):
        target = x.flip(1)
        for layer in self.layers:
            x = x + layer(x).tanh() / 4
        return (x - target).square().mean()

    def batch(self):
        return torch.randn(8, self.width)


def train(model, *, call=None, batches=None, steps=STEPS, **options):
    """Returns each step's loss and a hash of the last weights and buffers.

    Nothing is read back until the end, since a wait for the device would hide races.
    """
    model.to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, **options)
    losses = []
    for batch in batches or [model.batch().to(DEVICE)] * steps:
        loss = (call or model)(batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    weights = digest(model.state_dict().values())
    return {"losses": [loss.item() for loss in losses], "weights": weights}
