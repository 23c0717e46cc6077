"""A save that is under way when its process ends."""

import json
import signal
import sys
from pathlib import Path

import pytest

import tierline
from tests.integrations.commands import output


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("endings")


@pytest.fixture(scope="module")
def statuses(folder):
    return json.loads(output(sys.executable, Path(__file__).parent / "jobs/endings.py", cwd=folder))


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("returns", 0),
        ("raises", 1),
        ("terminated", -signal.SIGTERM),
        ("saves_when_terminated", 3),
        ("saves_at_exit", 0),
    ],
)
def test_the_save_finishes_and_the_status_is_the_jobs_own(folder, statuses, ending, status):
    assert statuses[ending] == status, (folder / f"{ending}.err").read_text()
    weights = tierline.load(folder / ending)["weights"]
    assert (len(weights), weights.min(), weights.max()) == (8 << 20, 3, 3)


def test_a_failure_that_nobody_saw_is_told_and_fails_the_job(folder, statuses):
    said = (folder / "fails_unseen.err").read_text()
    assert statuses["fails_unseen"] == 1
    assert said.startswith("tierline: ")
    assert "within" in said


def test_a_failure_that_was_seen_is_left_to_the_job(folder, statuses):
    assert statuses["fails_and_is_seen"] == 0
    assert "exiting" not in (folder / "fails_and_is_seen.err").read_text()
