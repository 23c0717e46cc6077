"""Runs cases of PyTorch's databases, and prints a hash of each sample's results.

Its argument is a JSON file: the `device`, the `dtypes`, a `pattern` for the cases' names, the
`share` of them that a `seed` picks, and the names to `skip`. A sample that raises gets "!" and the
error instead of a hash. A line without hashes says that a case has begun.
"""

import contextlib
import faulthandler
import hashlib
import json
import random
import re
import sys
import warnings
from pathlib import Path

import torch
from databases import cases
from support.scenarios import stats
from torch.utils._pytree import tree_leaves

PATIENCE_SECONDS = 300
ORDER = json.loads(Path(sys.argv[1]).read_text())
DEVICE = ORDER["device"]


def bits(value):
    if not torch.is_tensor(value):
        plain = isinstance(value, int | float | complex | str | torch.dtype | None)
        return repr(value if plain else type(value)).encode()
    if value.is_nested:
        return b"".join(map(bits, value.unbind()))
    if value.is_quantized:
        return bits(value.int_repr())
    dense = value.detach().to_dense()
    copy = torch.empty(dense.shape, dtype=dense.dtype).copy_(dense).reshape(-1)
    facts = value.dtype, value.layout, dense.shape, dense.stride()
    return repr(facts).encode() + copy.view(torch.uint8).numpy().tobytes()


def check_device():
    if DEVICE == "sim":
        from support import device

        torch.sim.synchronize()
        found = device.violations(clear=True)
        assert not found.messages, found.messages[0]


def outcome(sample):
    torch.manual_seed(0)
    try:
        made = hashlib.sha1(b"".join(map(bits, tree_leaves(sample()))))
        check_device()
    except Exception as error:
        with contextlib.suppress(AssertionError):
            check_device()
        return failure(error)
    return made.hexdigest()[:12]


def failure(error):
    return f"!{type(error).__name__}: {str(error)[:200]}"


def outcomes(samples):
    torch.manual_seed(0)
    random.seed(0)
    try:
        yield from map(outcome, samples())
    except Exception as error:
        yield failure(error)


def evicted():
    figures = stats() or {"evicted_bytes": 0, "devices": []}
    return sum(each["evicted_bytes"] for each in figures["devices"] or [figures])


def is_wanted(name):
    # Each database gets about as many draws, whatever its length.
    weight = {"operators": 1, "modules": 4, "optimizers": 12}[name.split()[0]]
    drawn = random.Random(f"{ORDER['seed']} {name}").random() < ORDER["share"] * weight
    return drawn and re.search(ORDER["pattern"], name)


def main():
    warnings.simplefilter("ignore")
    # This fills what `empty` returns.
    torch.use_deterministic_algorithms(True, warn_only=True)
    skipped = set(ORDER["skip"])
    for dtype in ORDER["dtypes"]:
        for case, samples in cases(DEVICE, getattr(torch, dtype)):
            name = f"{case} {dtype}"
            if name not in skipped and is_wanted(name):
                print(json.dumps({"scenario": name}), flush=True)
                faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True)
                before = evicted()
                report = {"hashes": list(outcomes(samples)), "evicted": evicted() - before}
                print(json.dumps({"scenario": name, **report}), flush=True)


if __name__ == "__main__":
    faulthandler.enable()
    main()
