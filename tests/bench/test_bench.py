"""The benchmark driver measures real runs, and its report fails what misses a target."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).parents[2] / "bench"
MIB = 1 << 20


def bench(script, *arguments, env=None):
    command = [sys.executable, BENCH / script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, env=env)


def invented_run(mode, number, seconds):
    figures = ["peak_tensor_bytes", "stall_seconds", "mover_cpu_seconds", "read_bytes"]
    tiers = [{"name": "dram", "peak_bytes": 4000 * MIB}, {"name": "/disk", "peak_bytes": 400 * MIB}]
    return {
        "workload": "gpt2",
        "mode": mode,
        "round": number,
        "budget_bytes": 900 * MIB,
        "peak_bytes": 900 * MIB,
        "page_cache_growth_bytes": MIB,
        # The first two steps must not count.
        "step_seconds": [50, 50, seconds, seconds],
        "losses": [2.0, 1.5],
        "weights": "abc",
        "disk": {"read": MIB, "write": MIB},
        "stats": dict.fromkeys([*figures, "written_bytes"], 1) | {"tiers": tiers},
    }


def report(folder, **change_to_last_run):
    runs = [
        invented_run(mode, number, seconds)
        for number, at_a_fifth in enumerate([10, 8, 12.5])
        for mode, seconds in [("stock", 10), ("no limit", 8), ("a fifth", at_a_fifth)]
    ]
    runs[-1] |= change_to_last_run
    path = folder / "results.json"
    path.write_text(json.dumps({"machine": {}, "reduced": False, "runs": runs}))
    return bench("report.py", path)


def test_speed_is_the_geometric_mean_of_paired_steady_steps_with_a_t_interval(tmp_path):
    done = report(tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    # Ratios of 1, 1.25 and 0.8: exp(4.303 * ln(1.25) / sqrt(3)) is 1.74.
    assert "| 1.00x (0.57 to 1.74) | met, within noise |" in done.stdout
    assert "| 1.25x (1.25 to 1.25) | met |" in done.stdout


@pytest.mark.parametrize(
    ("change", "subject"),
    [
        ({"losses": [2.0, 1.5000000000000002]}, "losses and weights"),
        ({"weights": "abd"}, "losses and weights"),
        ({"peak_bytes": 900 * MIB + 1}, "peak at a fifth"),
        ({"page_cache_growth_bytes": 100 * MIB}, "page cache growth"),
        ({"step_seconds": [1, 1, 40, 40]}, "speed, a fifth"),
    ],
)
def test_one_bad_run_misses_its_target_and_no_other(tmp_path, change, subject):
    done = report(tmp_path, **change)
    assert done.returncode == 1
    [missed] = [line for line in done.stdout.splitlines() if "MISSED" in line]
    assert subject in missed


def test_the_driver_runs_all_three_modes_and_keeps_the_results(runner):
    path = runner.folder / "results.json"
    size = ["gpt2", "--reduced", "--rounds=1", "--steps=3"]
    done = bench("run.py", *size, f"--spill={runner.folder}", "-o", path, env=runner.environment)
    assert "| verdict |" in done.stdout, done.stderr  # Speed is not judged here.
    stock, unlimited, fifth = json.loads(path.read_text())["runs"]
    assert stock["weights"] == unlimited["weights"] == fifth["weights"]
    assert fifth["peak_bytes"] <= fifth["budget_bytes"] < stock["peak_bytes"]
    assert unlimited["stats"]["written_bytes"] == 0 < fifth["stats"]["read_bytes"]
    assert done.stdout == bench("report.py", path).stdout
