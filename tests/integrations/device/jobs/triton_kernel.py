"""The test device's extension kernel, for a GPU."""

import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def _scale_add(target, source, count, factor, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    inside = at < count
    value = tl.load(target + at, mask=inside) * factor + tl.load(source + at, mask=inside)
    tl.store(target + at, value, mask=inside)


def scale_add(target, source, factor):
    _scale_add[(triton.cdiv(target.numel(), BLOCK),)](target, source, target.numel(), factor, BLOCK)
