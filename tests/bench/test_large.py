"""The verdicts of the benchmark of large models, on invented figures."""

import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).parents[2] / "bench"
GIB = 1 << 30


@pytest.fixture(scope="module")
def missed():
    before = set(sys.modules)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(BENCH)
        from large.verdicts import JUDGES

    yield lambda part, runs: [each.subject for each in JUDGES[part](runs).checks if not each.met]
    for name in set(sys.modules) - before:
        if name.partition(".")[0] in ("large", "checkpoints", "report", "ratios", "disk"):
            del sys.modules[name]


def run(name, seconds, **changes):
    """A token must read 6 GiB, which takes 6 s."""
    return {
        "name": name,
        "parameters": 2 * GIB,
        "weight_bytes": 8 * GIB,
        "table_bytes": GIB,
        "budget_bytes": 2 * GIB,
        "peak_bytes": 2 * GIB,
        "page_cache_growth_bytes": 0,
        "step_seconds": [99, 99, seconds],
        "step_read_bytes": [0, 0, 0],
        "step_written_bytes": [0, 0, 0],
        "disk": {"read": GIB, "write": GIB},
        "stats": {"other_bytes": GIB, "stall_seconds": 1, "elapsed_seconds": 2},
        "logits": "abc",
        "losses": [4, 3, 2, 1],
        "tokens": 1,
        "optimizer": "torch",
    } | changes


@pytest.mark.parametrize(
    ("seconds", "peer", "changes", "expected"),
    [
        (6.5, 7, {}, []),
        (9, 18.1, {}, []),
        (6.7, 13.3, {}, ["speed"]),
        (6, 99, {"logits": "abd"}, ["logits"]),
        (6, 99, {"peak_bytes": 2 * GIB + 1}, ["peak memory"]),
        (6, 99, {"page_cache_growth_bytes": GIB}, ["page cache growth"]),
    ],
)
def test_generation_must_beat_the_peer_or_near_the_bound(missed, seconds, peer, changes, expected):
    others = [run("stock", 1), run("Accelerate", peer), run("Accelerate, with the page cache", 1)]
    assert missed("generate", [run("Tierline", seconds, **changes), *others]) == expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"losses": [4, 3, float("nan"), 1]}, ["losses"]),
        ({"losses": [4, 3, 3, 1]}, ["losses"]),
        ({"weight_bytes": 3 * GIB}, ["memory needed over memory used"]),
    ],
)
def test_training_must_learn_in_an_eighth_of_its_memory(missed, changes, expected):
    assert missed("train", [run("Tierline", 1, **changes)]) == expected
