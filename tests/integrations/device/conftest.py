"""The tests run on the test device, or on a GPU with SCENARIOS_DEVICE=cuda."""

import os
import subprocess
import sys

import pytest
from support.runner import Runner

from tests.integrations.device.lab import Lab


@pytest.fixture(scope="session")
def lab(plugin_built):
    device = os.environ.get("SCENARIOS_DEVICE", "sim")
    with Runner.in_new_folder() as runner:
        if device == "sim":
            # The compiler must not run inside a job whose memory is being measured.
            build = [sys.executable, "-m", "support.device"]
            subprocess.run(build, env=runner.environment, check=True)
        yield Lab(runner, device)
