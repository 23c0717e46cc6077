"""What writing and reading the value tree agree on."""

from __future__ import annotations

from collections import Counter, OrderedDict

import numpy as np
import torch

MAX_DEPTH = 64
MAX_VALUES = 4_000_000
MAX_TEXT = 64 << 20

COLLECTIONS: dict[str, type] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "size": torch.Size,
}
MAPPINGS: dict[str, type] = {"dict": dict, "ordered_dict": OrderedDict, "counter": Counter}

DTYPES = {
    str(value).removeprefix("torch."): value
    for value in vars(torch).values()
    if type(value) is torch.dtype
}
# The bytes of a quantized tensor mean nothing without its scales.
DENSE_DTYPES = {
    name: dtype for name, dtype in DTYPES.items() if not name.startswith(("qint", "quint"))
}
# From NumPy's `dtype.str` to torch's name, for the types that both have.
SHARED_DTYPES = {np.dtype(code).str: np.dtype(code).name for code in "?bhilBHILefdFD"}
