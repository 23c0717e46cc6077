"""A kernel that the dispatcher never sees, and a layer that uses it the way Liger's do."""

import torch
from rig import CUDA
from torch import nn

if CUDA:
    from triton_kernel import scale_add
else:
    from support.device import launch_scale_add

    def scale_add(target, source, factor):
        launch_scale_add(target.data_ptr(), source.data_ptr(), target.numel(), factor)


class Address:
    """A pointer that an extension has kept, which `scale_add` takes as it would a tensor."""

    def __init__(self, tensor, take=None):
        address, count = (take or tensor.data_ptr)(), tensor.numel()
        self.dtype, self.data_ptr, self.numel = tensor.dtype, lambda: address, lambda: count


class _Overwrite(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, average):
        scale_add(average, x, 0.5)
        ctx.save_for_backward(x.sin(), x.cos())
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        first, second = ctx.saved_tensors
        scale_add(first, second, 0.5)
        scale_add(first, gradient.contiguous(), 1e-6)
        return first, None


class Unannounced(nn.Module):
    """Its kernel reads and overwrites saved tensors, and a buffer that no operator writes."""

    def __init__(self, shape):
        super().__init__()
        self.register_buffer("average", torch.zeros(shape))

    def forward(self, x):
        return _Overwrite.apply(x.contiguous(), self.average)
