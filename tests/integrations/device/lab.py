"""Runs the device jobs, each once, for the tests in this folder.

scripts/gpu-check calls the same tests on machines that may lack pytest. So neither they nor this
file import it, and a test's only argument is a Lab.
"""

import json
import math
import os
import threading
import time
from collections import defaultdict
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from unittest import SkipTest

from support.runner import MIB, TESTS, TIMEOUT_SECONDS, Job

from tierline.demo.jobs import as_size

JOBS = Path(__file__).with_name("jobs")
# Of the test device's delays, for each training scenario.
SEEDS = int(os.environ.get("SCENARIOS_SEEDS", "2"))


@dataclass(frozen=True)
class Profile:
    """Sizes that suit a device. The test device is CUDA at a thirty-second of the scale."""

    vram: int
    # What --ram gives beyond stock's memory without tensors: too little for what leaves the
    # device, and enough for it.
    tight: int
    roomy: int
    # A scenario that takes longer prints its stacks and ends.
    patience_seconds: int
    variables: dict[str, str]


PROFILES = {
    "sim": Profile(
        vram=8 * MIB,
        tight=96 * MIB,
        roomy=256 * MIB,
        patience_seconds=300,
        # Tierline turns expandable segments on in CUDA's allocator.
        variables={
            "SIM_EXPANDABLE": "1",
            "SIM_GRANULE": str(MIB // 16),
            "ACCELERATE_TORCH_DEVICE": "sim:0",
        },
    ),
    "cuda": Profile(
        vram=256 * MIB,
        tight=384 * MIB,
        roomy=4096 * MIB,
        patience_seconds=70,
        variables={
            "CUBLAS_WORKSPACE_CONFIG": ":16:8",
            "OMP_NUM_THREADS": "2",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        },
    ),
}


@dataclass
class Case:
    """One scenario under Tierline, and the jobs that it ran in."""

    name: str
    tiered: Job
    stock: Job | None = None

    def __post_init__(self):
        for job, kind in ((self.stock, "as stock"), (self.tiered, "under Tierline")):
            if job is not None:
                assert "result" in job.reports.get(self.name, {}), f"{kind}, {job.ending()}"
        self.report = self.tiered.report(self.name)
        self.result, self.notes = self.report["result"], self.report["notes"]

    def growth(self, figure):
        return self.tiered.growth(self.name, figure)

    def assert_sound(self):
        """Nothing raced, and both budgets held."""
        report = self.report
        assert report["violations"] == [], report["violations"]
        assert 0 < report["peak_reserved"] <= report["vram"], report
        assert report["high_water"] <= self.tiered.budget, (report, self.tiered.budget)

    def assert_same(self):
        stock = self.stock.report(self.name)
        assert stock["violations"] == [], f"the scenario races by itself: {stock['violations']}"
        assert self.result == stock["result"], f"{self.result}, but stock has {stock['result']}"
        assert self.report["differing_seeds"] == [], self.report["differing_seeds"]
        self.assert_sound()

    def assert_same_while_moving(self):
        self.assert_same()
        assert self.growth("pinned_written") > 0, "nothing left the device"
        assert self.growth("pinned_read") > 0, "nothing came back to the device"

    def assert_same_through_all_tiers(self):
        self.assert_same_while_moving()
        assert self.growth("disk_written") > 0, f"nothing went to disk: {self.report['after']}"
        assert self.growth("disk_read") > 0, f"nothing came from disk: {self.report['after']}"


class Lab:
    """Any thread may call. No job starts under Tierline before `wait_for_plugin` has returned."""

    def __init__(self, runner, device, *, deadline=math.inf, wait_for_plugin=lambda: None):
        self.device, self.profile, self.deadline = device, PROFILES[device], deadline
        self.wait_for_plugin = wait_for_plugin
        self._outcomes = defaultdict(Future)
        self._lock = threading.Lock()
        self.variables = self.profile.variables | {
            "SCENARIOS_DEVICE": device,
            "SCENARIOS_VRAM": str(self.profile.vram),
            "SCENARIOS_PATIENCE": str(self.profile.patience_seconds),
            "SCENARIOS_SEEDS": str(SEEDS),
            "HF_HUB_OFFLINE": "1",
        }
        if device == "sim":
            autoload = TESTS / "support" / "device" / "autoload"
            paths = runner.environment["PYTHONPATH"], str(autoload)
            self.variables["PYTHONPATH"] = os.pathsep.join(paths)
        self._runner = runner

    def needs(self, device):
        if self.device != device:
            raise SkipTest(f"needs {device}")

    def runner(self, **variables):
        left = min(self.deadline - time.monotonic(), TIMEOUT_SECONDS * max(SEEDS // 10, 1))
        if left <= 0:
            raise TimeoutError("the time limit came first")
        return self._runner.varied(self.variables | variables, left)

    def once(self, key, make):
        """What `make` returned or raised when it was first called for `key`."""
        with self._lock:
            first, outcome = key not in self._outcomes, self._outcomes[key]
        if first:
            try:
                outcome.set_result(make())
            except BaseException as error:
                outcome.set_exception(error)
        return outcome.result()

    def stock_jobs(self, script):
        def start(**variables):
            return self.runner(**variables).stock(JOBS / script)

        return self.once(("stock", script), lambda: _until_all_have_run(start))

    def tiered(self, script, *arguments, ram, variables=None, **options):
        """A new job under `tierline run`."""
        self.wait_for_plugin()
        options.setdefault("vram", as_size(self.profile.vram))
        runner = self.runner(**variables or {})
        return runner.tiered(JOBS / script, *arguments, budget=ram, **options)

    def other_bytes(self, script):
        """What the stock job needed of the host beside its tensors."""
        reports = [report for job in self.stock_jobs(script) for report in job.reports.values()]
        sizes = [report["settled"] for report in reports if "settled" in report]
        assert sizes, f"as stock, {self.stock_jobs(script)[-1].ending()}"
        return max(sizes)

    def tiered_jobs(self, script, room):
        def start(**variables):
            reports = [each for job in self.stock_jobs(script) for each in job.reports.items()]
            peaks = {name: report.get("peak_allocated") for name, report in reports}
            variables["SCENARIOS_PEAKS"] = json.dumps(peaks)
            ram = self.other_bytes(script) + getattr(self.profile, room)
            return self.tiered(script, ram=ram, variables=variables)

        return self.once(("tiered", script), lambda: _until_all_have_run(start))

    def case(self, script, name, room="roomy"):
        stock = _job_with(name, self.stock_jobs(script))
        return Case(name, _job_with(name, self.tiered_jobs(script, room)), stock)

    def figures(self):
        """What the jobs that tests share have reported so far."""
        with self._lock:
            outcomes = {key: made for key, made in self._outcomes.items() if made.done()}
        return {
            " ".join(key): [
                {"ram": job.budget, "peak_bytes": job.outside.peak_bytes, "reports": job.reports}
                for job in made.result()
            ]
            for key, made in outcomes.items()
            if key[0] in ("stock", "tiered") and not made.exception()
        }

    def assert_ram_held(self, script, room="roomy"):
        """Measured from outside, over the whole of the job."""
        for job in self.tiered_jobs(script, room):
            assert not job.outside.timed_out, job.ending()
            peak = job.outside.peak_bytes
            assert 0 < peak <= job.budget, f"{peak // MIB} MiB, in {job.budget // MIB} MiB"
        assert job.outside.status == 0, job.ending()


def _until_all_have_run(start):
    """A failed scenario may leave the device unusable, so a new process takes up the rest."""
    jobs = [start()]
    while jobs[-1].outside.status != 0 and jobs[-1].reports and not jobs[-1].outside.timed_out:
        if "result" in list(jobs[-1].reports.values())[-1]:
            break
        jobs.append(start(SCENARIOS_SKIP=" ".join(name for job in jobs for name in job.reports)))
    return jobs


def _job_with(name, jobs):
    return next((job for job in jobs if name in job.reports), jobs[-1])
