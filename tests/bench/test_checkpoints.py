"""The checkpoint benchmark's verdicts, on invented figures."""

import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).parents[2] / "bench"


@pytest.fixture
def judges(monkeypatch):
    before = set(sys.modules)
    monkeypatch.syspath_prepend(BENCH)
    from checkpoints.verdicts import JUDGES

    yield JUDGES
    for name in set(sys.modules) - before:
        if name.partition(".")[0] in ("checkpoints", "report", "ratios"):
            del sys.modules[name]


def calls(blocked=0.09, extra=19, durable=1.14):
    def run(name, *blocked_seconds):
        save = {"durable_seconds": durable, "disk_seconds": 1}
        save |= {"extra_bytes_at_call": extra, "extra_bytes": 500}
        saves = [save | {"blocked_seconds": seconds} for seconds in blocked_seconds]
        sizes = dict.fromkeys(["state_bytes", "room_bytes", "page_cache_growth_bytes"], 1000)
        return {"name": name, "saves": saves, **sizes}

    # async_save has run out of memory.
    peers = [run("torch.save", 5), run("safetensors", 1), run("async_save")]
    return [run("tierline", blocked), *peers]


def steps(background=0.16, best_peer=0.4, clock=(9, 12)):
    def turn(saver, seconds=10, blocked=0, cpu=0):
        # The movers' work and stalls are there without a save too.
        figures = {"background_seconds": 1 + cpu, "stall_seconds": 1.01 if saver else 1}
        return {"saver": saver, "seconds": seconds, "blocked_seconds": blocked, **figures}

    ours = [turn("tierline", seconds, 0.02, background) for seconds in clock]
    peers = [turn("safetensors", blocked=2), turn("async_save", cpu=best_peer)]
    return [{"turns": [turn(None), *ours, turn(None)]}, {"turns": [turn(None), *peers]}]


def loads(torch_load, disk):
    seconds = {"tierline": 1, "torch.save": torch_load}
    common = {"disk_seconds": disk, "state_bytes": 1000}
    return [{"name": name, "seconds": value, **common} for name, value in seconds.items()]


def lora(*written):
    reports = [{"written_bytes": size, "linked_bytes": 100 - size} for size in written]
    return [{"state_bytes": 100, "reports": reports}]


def resumed(*weights):
    return [{"name": "run", "losses": [1.5], "weights": each} for each in weights]


def test_a_figure_past_its_target_misses_that_target_and_no_other(judges):
    for part, runs, missed in [
        ("call", calls(), []),
        ("call", calls(blocked=0.11), ["safetensors blocks longer by"]),
        ("call", calls(extra=21), ["extra memory at the call"]),
        ("call", calls(durable=1.16), ["time to durable"]),
        ("steps", steps(), []),
        ("steps", steps(background=0.18, best_peer=1), ["cost, by the account"]),
        ("steps", steps(best_peer=0.36), ["cost over that of async_save"]),
        ("steps", steps(clock=(11, 11.01)), ["step, by the clock"]),
        ("lora", lora(100, 4, 4), []),
        ("lora", lora(100, 6, 4), ["later saves write"]),
        ("load", loads(torch_load=2.1, disk=0.5), []),
        ("load", loads(torch_load=1.1, disk=0.9), []),
        ("load", loads(torch_load=1.9, disk=0.8), ["tierline"]),
        ("resume", resumed("abc", "abc"), []),
        ("resume", resumed("abc", "abd"), ["losses and weights"]),
    ]:
        findings = judges[part](runs)
        assert [check.subject for check in findings.checks if not check.met] == missed, runs
        assert findings.markdown().count("MISSED") == len(missed)
