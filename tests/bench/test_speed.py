"""The speed benchmark measures real runs, and its verdicts fail what misses a target."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).parents[2] / "bench"
MIB = 1 << 20
LINK = "954M"
COUNTERS = ["stall_seconds", "mover_cpu_seconds", "policy_seconds", "zeroed_bytes", "faults"]
STARTS = itertools.count()


@pytest.fixture(scope="module")
def speed():
    before = set(sys.modules)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(BENCH)
        import speed.spilling
        import speed.summary
        import speed.wide

    yield speed
    for name in set(sys.modules) - before:
        if str(getattr(sys.modules[name], "__file__", "")).startswith(str(BENCH)):
            del sys.modules[name]


def bench(*arguments, env=None):
    command = [sys.executable, BENCH / "speed", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, env=env)


def steps(seconds):
    # The second step must not count.
    return {"step_seconds": [seconds, 500, seconds, seconds]}


def stats(**changes):
    tiers = [{"name": "dram", "peak_bytes": 4000 * MIB}, {"name": "/disk", "peak_bytes": 400 * MIB}]
    moved = {"read_bytes": 100, "written_bytes": 100}
    return {"stats": dict.fromkeys(COUNTERS, 1) | moved | {"tiers": tiers} | changes}


def run(mode, seconds, number=0, **changes):
    oracle = {"read_bytes": 90, "written_bytes": 90}
    return {
        "part": "wide",
        "name": "gpt2",
        "size": "small",
        "mode": mode,
        "link": None,
        "peer": None,
        "round": number,
        "started": next(STARTS),
        "budget_bytes": None if mode in ("stock", "no limit", "peer") else 900 * MIB,
        "peak_bytes": 900 * MIB,
        "page_cache_growth_bytes": MIB,
        "losses": [2.0, 1.5],
        "weights": "abc",
        "simulated": {"steps": 2, "bound_seconds": 12, "whole": {"oracle": oracle}},
        **steps(seconds),
        **stats(),
        **changes,
    }


def good_round():
    return {
        "stock": run("stock", 10),
        "no limit": run("no limit", 8),
        "fifth": run("a fifth", 8.2),
        "slow fifth": run("a fifth", 12.5, link=LINK),
        "slow tenth": run("a tenth", 13, link=LINK),
        "peer": run("peer", 12, peer="hooks", losses=[3.0]),
        "same": run("its peak", 8, peer="hooks"),
        "half": run("half its peak", 11, peer="hooks"),
    }


def checks(speed, runs):
    return [check for each in speed.summary.findings(list(runs)).values() for check in each.checks]


def missed(speed, runs):
    return [check.subject for check in checks(speed, runs) if not check.met]


def status(speed, runs):
    return speed.summary.conclude({"machine": {}, "runs": list(runs)})


def test_speed_is_the_geometric_mean_of_paired_steady_steps_over_ideal(speed):
    runs = [
        run(mode, seconds, number)
        for number, at_a_fifth in enumerate([8, 6.4, 10])
        for mode, seconds in [("stock", 10), ("no limit", 8), ("a fifth", at_a_fifth)]
    ]
    fifth = checks(speed, runs)[0]
    # Ratios of 1, 1.25 and 0.8: exp(4.303 * ln(1.25) / sqrt(3)) is 1.74.
    assert (fifth.measured, fifth.verdict()) == ("1.00x (0.57 to 1.74)", "met, within noise")


@pytest.mark.parametrize(
    ("which", "change", "subject"),
    [
        ("fifth", {"losses": [2.0, 1.5000000000000002]}, "losses and weights"),
        ("half", {"weights": "abd"}, "losses and weights"),
        ("half", {"peak_bytes": 900 * MIB + 1}, "peak memory"),
        ("fifth", {"page_cache_growth_bytes": 100 * MIB}, "page cache growth"),
        ("fifth", steps(8.4), "a fifth: speed over ideal"),
        ("fifth", {"failure": "status -11"}, "a fifth: speed over ideal"),
        ("slow fifth", steps(12.7), "a fifth, 954M/s: time over the bound, geometric"),
        ("slow tenth", steps(13.3), "a tenth, 954M/s: time over the bound"),
        ("half", steps(12.1), "over hooks"),
        ("half", {"failure": "the budget is too small"}, "over hooks"),
        ("fifth", stats(read_bytes=110), "bytes over the oracle's"),
        ("no limit", {"step_seconds": [12.1, 8, 8, 8]}, "first step"),
    ],
)
def test_one_bad_run_misses_its_target_and_no_other(speed, which, change, subject):
    runs = good_round()
    assert status(speed, runs.values()) == 0
    runs[which] |= change
    [only] = missed(speed, runs.values())
    assert subject in only


def test_one_slow_workload_is_not_hidden_by_the_mean(speed):
    runs = [run("stock", 10), run("no limit", 8)]
    runs += [run("stock", 10, name="bert"), run("no limit", 10.2, name="bert")]
    assert missed(speed, runs) == ["no limit: time over stock, at worst (bert, small)"]


def test_twice_a_peers_speed_makes_up_for_needing_its_memory(speed):
    runs = good_round()
    runs["same"] |= steps(6)
    runs["half"] |= {"failure": "the budget is too small"}
    assert status(speed, runs.values()) == 0


def test_a_crash_fails_the_benchmark_unless_it_is_a_peers(speed, capsys):
    crash = {"failure": "status 1\nno such device"}
    assert status(speed, [run("peer", 1, peer="hooks", **crash)]) == 0
    assert "| gpt2, small, hooks | no such device |" in capsys.readouterr().out
    assert status(speed, [run("half its peak", 1, peer="hooks", **crash)]) == 2


@pytest.mark.parametrize("gauge", ["resident", "other", "mappings", "spilled"])
def test_creep_is_told_from_warming_up(speed, gauge):
    def long_run(values):
        level = dict.fromkeys(["resident", "other", "mappings", "spilled"], 100)
        return [run("a half", 1, part="long", samples=[level | {gauge: n} for n in values])]

    assert not missed(speed, long_run([10, 50, *[100] * 6]))
    assert len(missed(speed, long_run(range(100, 140, 5)))) == 1


def test_a_cost_that_grows_with_the_job_is_missed(speed):
    def job(name, tensors, policy_seconds):
        shape = {"part": "tenfold", "name": name, "tensors": tensors, "operators": 4 * tensors}
        figures = stats(policy_seconds=policy_seconds, peak_other_bytes=MIB + 500 * tensors)
        return [run(mode, 1, **shape, **figures) for mode in ("stock", "no limit", "a half")]

    others = [*job("no tensors", 0, 0), *job("base", 1000, 1), *job("steps", 1000, 1)]
    assert not missed(speed, [*others, *job("tensors and operators", 10_000, 11)])
    [only] = missed(speed, [*others, *job("tensors and operators", 10_000, 14)])
    assert "tensors and operators: policy" in only


@pytest.mark.parametrize(("seconds", "count"), [(2.25, 0), (2.35, 1)])
def test_a_slow_start_is_missed(speed, seconds, count):
    times = {"stock": 2, "no limit": seconds}
    runs = [run(mode, 1, part="start", job_seconds=time) for mode, time in times.items()]
    assert len(missed(speed, runs)) == count


def test_stalls_are_charged_to_the_phases_of_steady_steps(speed):
    totals = itertools.accumulate([50, 50, 50, 50, 1, 10, 3, 20])
    marks = [
        (phase, dict.fromkeys(speed.wide.COUNTERS, total))
        for phase, total in zip(["forward", "backward"] * 4, totals, strict=True)
    ]
    phases = speed.wide.steady_phases(marks, steps=4)
    assert [phase["stall_seconds"] for phase in phases.values()] == [2, 15]


def test_merged_rounds_follow_the_others_once_and_only_from_the_same_machine(speed):
    ours, theirs = ({"machine": {}, "steps": None, "runs": [run("stock", n)]} for n in (1, 2))
    for _ in range(2):
        speed.results.merge(ours, theirs)
    assert [each["round"] for each in ours["runs"]] == [0, 1]
    with pytest.raises(ValueError, match="differ in machine"):
        speed.results.merge(ours, theirs | {"machine": {"cores": 64}})


def test_the_hooks_free_activations_and_give_the_same_gradients(speed, runner):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh(), torch.nn.Linear(64, 64))
    inputs, storages = torch.randn(8192, 64), []

    def loss():
        hidden = model[:2](inputs)
        storages.append(torch.multiprocessing.reductions.StorageWeakRef(hidden.untyped_storage()))
        return model[2](hidden[5:]).t().square().mean()

    spiller = speed.spilling.Spiller(model, runner.folder)
    spilled = spiller.forward(loss)
    gradients = torch.autograd.grad(spilled, model.parameters(), retain_graph=True)
    assert storages[0].expired()
    assert all(map(torch.equal, gradients, torch.autograd.grad(loss(), model.parameters())))


def test_the_command_measures_a_workload_and_goes_on_from_its_results(runner):
    path = runner.folder / "results.json"
    options = ["unet", "--sizes=tiny", "--rounds=1", "--steps=3", "--links=disk", "--peers"]
    options += [f"--spill={runner.folder}", "-o", path]
    bench(*options, "--budgets", env=runner.environment)
    first = json.loads(path.read_text())["runs"]
    done = bench(*options, "--budgets=half", env=runner.environment)
    assert "| verdict |" in done.stdout, done.stderr  # Speed is not judged here.
    stock, unlimited, half = json.loads(path.read_text())["runs"]
    assert [stock, unlimited] == first
    assert stock["weights"] == unlimited["weights"] == half["weights"]
    assert half["peak_bytes"] <= half["budget_bytes"] < stock["peak_bytes"]
    assert unlimited["stats"]["written_bytes"] == 0 < half["stats"]["read_bytes"]
    assert half["simulated"]["whole"]["oracle"]["read_bytes"] > 0
    assert list(half["phases"]) == ["forward", "backward", "update"]
    assert done.stdout == bench("--show", path).stdout
