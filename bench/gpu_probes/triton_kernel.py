"""A kernel that overwrites a tensor without passing through the dispatcher."""

import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def _increment(pointer: tl.tensor, block: tl.constexpr) -> None:
    addresses = pointer + tl.program_id(0) * block + tl.arange(0, block)
    tl.store(addresses, tl.load(addresses) + 1)


def increment(tensor: torch.Tensor) -> None:
    _increment[(tensor.numel() // BLOCK,)](tensor, BLOCK)
