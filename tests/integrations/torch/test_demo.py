"""`tierline demo`, at a small size."""

import json
import subprocess

from tierline.demo.jobs import TIERLINE


def test_the_demo_trains_the_same_in_less_memory(runner):
    size = ["--steps=3", "--layers=8", "--batch=12"]
    done = subprocess.run(
        [TIERLINE, "demo", "--json", f"--spill={runner.folder}", *size],
        capture_output=True,
        text=True,
        check=False,
        env=runner.environment,
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    stock, tiered = result["stock"], result["tierline"]
    assert tiered["losses"] == stock["losses"]
    assert stock["losses"][2] < stock["losses"][0]
    assert tiered["peak_bytes"] <= result["budget_bytes"] < stock["peak_bytes"]
    assert tiered["stats"]["read_bytes"] > 0
    assert done.stderr.count("step 3 of 3") == 2
