"""gpu-check's own logic, on the test device, so that a run on a GPU is not spent on a slip."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def gpu_check(folder, *arguments):
    path = folder / "results.json"
    command = [ROOT / "scripts" / "gpu-check", "--device=sim", "--reduced", "-o", path, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done, json.loads(path.read_text())["results"] if path.exists() else None


@pytest.fixture
def benchmarks(monkeypatch):
    before = set(sys.modules)
    for folder in (ROOT / "bench", ROOT / "bench" / "device"):
        monkeypatch.syspath_prepend(folder)
    import benchmarks

    yield benchmarks
    for name in {"benchmarks", "results", "run", "report", "disk", "ratios"} - before:
        sys.modules.pop(name, None)


def invented_run(mode, seconds, **changes):
    return {
        "mode": mode,
        # The first three steps must not count.
        "step_seconds": [50, 50, 50, seconds],
        "losses": [2.0, 1.5],
        "item": "tokens",
        "items_per_step": 8,
        "vram": 100,
        "peak_reserved": 100,
        "violations": [],
    } | changes


def test_it_calls_tests_and_runs_models_in_every_mode(plugin_built, tmp_path, request):
    models = ["llama", *(["resnet", "experts"] if request.config.getoption("--full-size") else [])]
    parts = ["saving", "finetune", *models]
    only = ["tests.limits.vram_without", "tests.features.a_cuda", *(f"bench.{p}" for p in parts)]
    done, results = gpu_check(tmp_path, "--time-limit=1200", *(f"--only={name}" for name in only))
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(f" {name}" in done.stdout for name in results)
    assert results["tests.limits.vram_without_a_device_is_refused"]["status"] == "passed"
    assert [each["status"] for name, each in results.items() if "cuda" in name] == ["skipped"]
    assert results["bench.link"]["to_device"] > 0
    for model in models:
        stock, fifth = results[f"bench.{model}.stock"], results[f"bench.{model}.fifth"]
        assert fifth["losses"] == stock["losses"]
        assert fifth["peak_reserved"] * 5 <= stock["peak_allocated"]
        for peer in ("save_on_cpu", "fsdp_offload", "checkpointing"):
            peak = results[f"bench.{model}.{peer}"]["peak_reserved"]
            assert results[f"bench.{model}.like_{peer}"]["vram"] == peak < stock["peak_reserved"]
    assert results["bench.saving.tierline"]["reports"][-1]["written_bytes"] > 0
    assert results["bench.finetune.host_optimizer"]["status"] == "passed"


def test_it_keeps_its_time_limit_and_lists_what_it_did_not_reach(plugin_built, tmp_path):
    start = time.monotonic()
    done, results = gpu_check(tmp_path, "--time-limit=4")
    assert time.monotonic() - start < 6
    assert done.returncode == 1
    assert results["tests.training.ram_holds_throughout_training"]["status"] == "OUT OF TIME"
    assert results["bench.experts.fifth"]["status"] != "passed"


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [(["--only=benhc"], "'benhc'"), (["absent.whl"], "pip wheel"), ([__file__], "cannot use")],
)
def test_a_slip_in_the_command_is_refused_at_once(tmp_path, arguments, phrase):
    done, results = gpu_check(tmp_path, *arguments)
    assert (done.returncode, results) == (2, None)
    assert phrase in done.stderr


@pytest.mark.parametrize(
    ("mode", "change", "status"),
    [
        ("half", {}, "passed"),
        ("half", {"losses": [2.0, 1.5000000000000002]}, "FAILED"),
        ("half", {"peak_reserved": 101}, "FAILED"),
        ("half", {"violations": ["a race"]}, "FAILED"),
        ("no_limit", {"tierline": {"after": {"evicted_bytes": 1}}}, "FAILED"),
        ("host_optimizer", {"losses": [2.0, 1.4]}, "passed"),
        ("host_optimizer", {"losses": [2.0, float("nan")]}, "FAILED"),
        ("fsdp_offload", {"losses": [2.0, 1.4]}, "passed"),
    ],
)
def test_only_tierline_must_repeat_stock_and_keep_a_budget(benchmarks, mode, change, status):
    run = invented_run(mode, 2, **change)
    assert benchmarks.judge_run(run, invented_run("stock", 1))[0] == status


@pytest.mark.parametrize(("no_limit", "like_best", "met"), [(1.01, 1.9, True), (1.03, 2.1, False)])
def test_targets_compare_with_stock_and_the_fastest_offloader(benchmarks, no_limit, like_best, met):
    seconds = {"stock": 1, "no_limit": no_limit, "checkpointing": 1.3, "like_checkpointing": 1.2}
    seconds |= {"save_on_cpu": 4, "like_save_on_cpu": like_best}
    seconds |= {"fsdp_offload": 9, "like_fsdp_offload": 1}
    runs = {mode: invented_run(mode, value) for mode, value in seconds.items()}
    assert [verdict for _, verdict, _ in benchmarks.judge_targets(runs)] == [met, met]


@pytest.mark.parametrize(("fifth", "met"), [(4.19, True), (4.21, False)])
def test_the_bound_is_judged_at_both_budgets(benchmarks, fifth, met):
    runs = {"stock": invented_run("stock", 1, bound_seconds={"half": 2, "fifth": 4})}
    runs |= {"half": invented_run("half", 2.05), "fifth": invented_run("fifth", fifth)}
    assert [verdict for _, verdict, _ in benchmarks.judge_bound(runs)] == [met]
