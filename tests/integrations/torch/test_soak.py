"""Random shapes, threads, forks and saves stay correct and within the budget: for seconds, with
`--full-size` for an hour, or for SOAK_SECONDS. From four minutes on, gauges must stay flat too, and
`-s` shows them."""

import os
from statistics import fmean

from support.runner import MIB, ROOM

# What each may rise by between the second quarter and the last, since the tensors' sizes vary.
NOISE = {"other MiB": 16, "spilled MiB": 160, "mappings": 160, "descriptors": 4, "threads": 4}


def test_a_long_random_job_stays_correct(runner, request):
    usual = 3600 if request.config.getoption("--full-size") else 8
    seconds = float(os.environ.get("SOAK_SECONDS", usual))
    budget = runner.stock("soak.py", "idle").other_bytes() + ROOM + 64 * MIB
    patient = runner.varied({"SOAK_SECONDS": str(seconds)}, seconds + 600)
    job = patient.tiered("soak.py", "soak", budget=budget)
    assert job.result("soak")
    assert job.growth("soak", "read_bytes") > ROOM
    job.assert_kept_its_budget()

    samples = job.notes("soak")["samples"]
    quarter = len(samples) // 4
    # In its first minute the job is still starting threads and filling the spill file.
    for gauge, noise in NOISE.items() if seconds >= 240 else ():
        values = [sample[gauge] for sample in samples]
        early, late = fmean(values[quarter : 2 * quarter]), fmean(values[-quarter:])
        print(f"{gauge}, over {len(samples)} forks and saves: {early:,.0f}, then {late:,.0f}")
        assert late < early + noise, gauge
