"""A PyTorch job that also has large NumPy arrays."""

import json
import sys

from tests.integrations.commands import TIERLINE, call

MIB = 1 << 20

JOB = """
import os, select, time
import numpy, tierline, torch

budget = tierline.stats()["resident_bytes"] + (128 << 20)
tierline.enable(ram=budget)
array = numpy.full(192 << 20, 3, numpy.uint8)
# Larger than the whole budget, so that no code or array can make room for it.
tensor = torch.full((budget // 4096 + 1, 4096), 4, dtype=torch.uint8)
assert (array.min(), array.max(), tensor.min(), tensor.max()) == (3, 3, 4, 4)

# Looks up rows all over it, until something is said.
said, to_pipe = os.pipe()
errors = os.dup(2)
os.dup2(to_pipe, 2)
deadline = time.monotonic() + 120
while not select.select([said], [], [], 0)[0] and time.monotonic() < deadline:
    assert (tensor[torch.randint(len(tensor), (50,))] == 4).all()
os.dup2(errors, 2)
os.close(to_pipe)
print(os.read(said, 1000).decode())
"""


def test_arrays_and_tensors_share_a_budget_and_a_report_and_thrashing_is_told(
    plugin_built, programs
):
    path = programs.folder / "stats.json"
    # The first budget sets the size of parts.
    options = ("--ram", "1000M", "--spill", programs.folder, "--stats", path)
    done = call(TIERLINE, "run", *options, "--", sys.executable, "-c", JOB)
    assert done.returncode == 0, done.stderr
    assert "is thrashing" in done.stdout
    stats = json.loads(path.read_text())
    assert stats["peak_bytes"] <= stats["budget_bytes"]
    assert 0 < stats["peak_tensor_bytes"] - stats["budget_bytes"] < 8 * MIB
    assert stats["call_sites"][0]["peak_bytes"] == 192 * MIB
    assert "of tensors\ntierline:   malloc up to 192.00 MiB in 1 call from " in done.stderr
