"""The test device itself. It runs in a job, because a process cannot unload an accelerator."""

import os
import re

import pytest

from support.runner import TESTS, Runner

DEVICE = TESTS / "support" / "device"
SCRIPT = DEVICE / "self_check.py"


@pytest.fixture(scope="module", params=["0", "1"], ids=["segments", "expandable"])
def job(request):
    with Runner.in_new_folder() as runner:
        runner.environment["PYTHONPATH"] += f"{os.pathsep}{DEVICE / 'autoload'}"
        runner.environment["SIM_EXPANDABLE"] = request.param
        yield runner.stock(SCRIPT)


@pytest.mark.parametrize("behaviour", re.findall(r"@scenario\ndef (\w+)", SCRIPT.read_text()))
def test_device(job, behaviour):
    assert "result" in job.report(behaviour)


def test_a_job_on_the_device_exits_cleanly(job):
    assert job.outside.status == 0, job.ending()
