"""One checkpoint from several ranks, which share a budget that is smaller than their state."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support.runner import MIB

import tierline
from tests.integrations.checkpoint.states import damage
from tests.integrations.commands import TIERLINE, call, output
from tierline.checkpoint.export import export

JOB = Path(__file__).parent / "jobs" / "ranks.py"
RESUMED = ["ddp-2", "ddp-1", "fsdp-2", "fsdp-1"]
WEIGHT = torch.arange(512 * 513.0).reshape(512, 513) + 5
# Where a rank is killed, which one, and whether a checkpoint is there already. Rank 0 commits.
DEATHS = [
    ("before stage", 1, False),
    ("after stage", 0, True),
    ("before write_data", 1, True),
    ("after write_data", 1, False),
    ("after write_data", 1, True),
    ("before finish", 0, False),
    ("after finish", 0, True),
]


@pytest.fixture(scope="module")
def plain(runner):
    """Without a budget."""
    return runner.varied({"DEATHS": json.dumps(DEATHS)}).stock(JOB, "layouts", "deaths")


@pytest.fixture(scope="module")
def job(runner, plain):
    return runner.tiered(JOB, "resuming", budget=plain.other_bytes() + 288 * MIB)


@pytest.mark.parametrize("name", RESUMED)
def test_another_number_of_ranks_resumes_bit_for_bit(job, name):
    run = job.result("resuming")[name]
    first = run["savers"][0]
    assert first["saved"] != first["next"]
    assert len(first["saved"]["optim"]["state"]) == 14
    for rank in run["savers"] + run["loaders"]:
        assert (rank["saved"], rank["next"]) == (first["saved"], first["next"])


@pytest.mark.parametrize("name", RESUMED)
def test_load_gives_the_whole_state_of_the_moment_of_the_call(job, name):
    run = job.result("resuming")[name]
    assert run["whole"] == run["savers"][0]["saved"]


def test_the_budget_holds_while_tensors_move(job):
    job.assert_kept_its_budget()
    for name in ("ddp-2", "fsdp-2"):
        assert all(
            rank["stats"]["read_bytes"] > 0 for rank in job.result("resuming")[name]["savers"]
        )


def info(job, name):
    return json.loads(output(TIERLINE, "checkpoint", "info", job.folder / name, "--json"))


def test_ranks_share_the_writing_and_what_they_all_have_is_kept_once(job):
    job.result("resuming")
    alone, replicated, sharded = (info(job, name) for name in ("ddp-1", "ddp-2", "fsdp-2"))
    assert (alone["version"], replicated["version"], sharded["version"]) == (1, 1, 2)
    assert replicated["bytes"] == alone["bytes"] <= sharded["bytes"] < alone["bytes"] + 1024
    assert len({each["file"].split("-")[1] for each in replicated["tensors"]}) == 2
    text = output(TIERLINE, "checkpoint", "info", job.folder / "fsdp-2")
    assert "version 2" in text
    assert "in 15 tensors" in text


def test_columns_load_as_rows_and_a_rank_keeps_its_own_values(plain):
    assert plain.result("layouts")["rows_on_three"] == [True] * 3
    state = tierline.load(plain.folder / "columns")
    assert torch.equal(state["model"]["weight"], WEIGHT)
    assert state["model"]["tied"] is state["model"]["weight"]
    assert (state["rank0"], state["rank1"]) == ((0, b"own"), (1, b"own"))


def test_export_joins_the_pieces_and_verify_names_a_damaged_one(plain, tmp_path):
    plain.result("layouts")
    export(plain.folder / "columns", tmp_path / "out.safetensors", None, False)
    assert torch.equal(safetensors.torch.load_file(tmp_path / "out.safetensors")["weight"], WEIGHT)
    copy = shutil.copytree(plain.folder / "columns", tmp_path / "copy")
    assert "is whole" in output(TIERLINE, "checkpoint", "verify", copy)
    damage(copy, piece := "model.weight#at=0,257")
    assert piece in call(TIERLINE, "checkpoint", "verify", copy).stderr


def test_a_plain_save_of_a_dtensor_points_to_the_writer(plain):
    assert "tierline.distributed.Writer" in plain.result("layouts")["refusal"]


@pytest.mark.parametrize(
    ("name", "phrase"),
    [
        ("apart", "the files of rank 1 are not there"),
        ("refused", "state['odd']"),
        ("mixed", "different checkpoints"),
    ],
)
def test_one_ranks_mistake_fails_every_rank_by_name_and_leaves_nothing(plain, name, phrase):
    assert all(phrase in rank["error"] for rank in plain.result("layouts")[name])
    assert [*plain.folder.glob("apart-*/*"), *plain.folder.glob("refused")] == []
    assert [*plain.folder.glob(".tierline-*")] == []


@pytest.mark.parametrize(("point", "victim", "old"), DEATHS)
def test_when_a_rank_dies_the_other_fails_and_no_half_checkpoint_appears(plain, point, victim, old):
    found = plain.result("deaths")[f"{point} {victim} {old}"]
    is_committed = point == "after finish"
    assert found["value"] == (2 if is_committed else 1 if old else None)
    assert "error" in found["survivor"]
    assert ("one was not saved" in found["survivor"]["said"]) != is_committed
    assert found["strays"] == []
