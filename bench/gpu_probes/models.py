"""Small models whose training repeats bit for bit."""

import os

import torch
from torch import nn

STEPS = 3


def _transformer() -> tuple[nn.Module, torch.Tensor]:
    layers = [nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(6)]
    return nn.Sequential(*layers), torch.randn(16, 256, 256)


def _convnet() -> tuple[nn.Module, torch.Tensor]:
    layers = [
        nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU())
        for _ in range(16)
    ]
    return nn.Sequential(*layers), torch.randn(16, 64, 64, 64)


MODELS = {"transformer": _transformer, "convnet": _convnet}


def train(name: str) -> torch.Tensor:
    """Trains with AdamW and returns the bits of every loss, weight and buffer."""
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    model, batch = MODELS[name]()
    model, batch = model.cuda(), batch.cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(batch), batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    tensors = [*losses, *model.state_dict().values()]
    return torch.cat([tensor.cpu().flatten().view(torch.uint8) for tensor in tensors])
