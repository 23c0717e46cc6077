"""From a real job's trace to predictions, to a model, and to a job that runs with that model."""

import json

import pytest
from support.runner import MIB

from tests.integrations.commands import REPOSITORY, TIERLINE, assert_refused, call, output


@pytest.fixture(scope="module")
def trace(runner):
    return runner.folder / "job.trace"


@pytest.fixture(scope="module")
def pair(runner, trace):
    return runner.pair("training.py", "adamw", trace=trace, policy="lru")


@pytest.fixture(scope="module")
def model(pair, trace):
    path = trace.with_name("job.model")
    output(TIERLINE, "policy", "train", trace, "-o", path)
    return path


def figures(*arguments):
    return json.loads(output(TIERLINE, *arguments, "--json"))


def test_the_simulator_moves_about_what_the_job_moved(pair, trace):
    stats = pair.tiered.stats()
    share = (pair.tiered.budget - stats["peak_other_bytes"]) / stats["peak_tensor_bytes"]
    ram = f"--ram={pair.tiered.budget}"
    step = figures("simulate", trace, ram, "--policy=lru")
    assert share < 0.8
    assert step["read_bytes"] == pytest.approx(stats["read_bytes"] / 6, rel=0.3)
    assert step["ideal_seconds"] <= step["bound_seconds"] <= step["step_seconds"]


def test_without_a_budget_it_finds_the_least_for_the_speed(pair, trace):
    slow = "simulate", trace, "--spill-rate=50M"
    found = figures(*slow)
    assert found["ram_bytes"] == found["least_ram_bytes"] > pair.tiered.budget
    assert found["step_seconds"] * 0.95 <= found["ideal_seconds"]
    assert f"--ram {found['least_ram_bytes'] // MIB}M" in output(TIERLINE, *slow, "--speed=95 %")


def test_training_repeats_from_its_seed(trace, model, tmp_path):
    for seed in (0, 1):
        output(TIERLINE, "policy", "train", trace, f"--seed={seed}", "-o", tmp_path / "again")
        assert ((tmp_path / "again").read_bytes() == model.read_bytes()) == (seed == 0)


def test_a_trained_model_stalls_less_than_recency(trace, model):
    [result] = figures("policy", "eval", trace, "--model", model, "--spill-rate=50G")["traces"]
    stalls = {name: each["stall_seconds"] for name, each in result["policies"].items()}
    assert list(stalls) == ["lru", "plan", "learned", "auto", "oracle"]
    assert stalls["learned"] < stalls["lru"] * 0.8


def test_a_job_with_that_model_fetches_ahead_and_gives_the_same_results(runner, pair, model):
    options = {"budget": pair.tiered.budget, "policy": "learned", "model": model}
    job = runner.tiered("training.py", "adamw", **options)
    assert job.result("adamw") == pair.stock.result("adamw")
    job.assert_kept_its_budget()
    assert job.stats()["prefetched_bytes"] > pair.tiered.stats()["prefetched_bytes"] == 0


@pytest.mark.parametrize("command", [["simulate"], ["policy", "eval"], ["policy", "train", "-o=m"]])
def test_a_cut_trace_is_read_with_a_note_and_a_corrupt_one_refused(pair, trace, tmp_path, command):
    data = bytearray(trace.read_bytes())
    (tmp_path / "cut").write_bytes(data[: len(data) * 2 // 3])
    result = call(TIERLINE, *command, "cut", cwd=tmp_path)
    assert result.returncode == 0
    assert "cut is cut short" in result.stderr

    data[len(data) // 2] ^= 1
    (tmp_path / "bad").write_bytes(data)
    assert_refused(call(TIERLINE, *command, "bad", cwd=tmp_path), "bad", "corrupt")


def test_training_never_writes_over_a_trace(pair, trace):
    before = trace.read_bytes()
    assert_refused(call(TIERLINE, "policy", "train", trace, "-o", trace), "is no model")
    assert trace.read_bytes() == before


@pytest.mark.parametrize(
    ("option", "phrase"),
    [("--ram=20M", "too small"), ("--speed=fast", "not a share"), ("--speed=0", "not a share")],
)
def test_a_question_without_an_answer_is_refused(pair, trace, option, phrase):
    assert_refused(call(TIERLINE, "simulate", trace, option), phrase)


def test_a_version_1_trace_is_simulated_for_its_tensors_alone():
    result = call(TIERLINE, "simulate", REPOSITORY / "tests/profiler/version1.trace", "--ram=1G")
    assert result.returncode == 0
    assert "for tensors alone" in result.stderr
