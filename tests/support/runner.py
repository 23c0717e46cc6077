"""Runs a job script as stock or under Tierline, measures it from outside, and compares the two."""

import contextlib
import copy
import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tierline.demo.jobs import as_size, under_tierline
from tierline.demo.measure import Measurement, clean_environment, measure
from tierline.plugin import cache

MIB = 1 << 20
# Added to a job's memory without tensors to make its budget. The runtime keeps about 40 MiB free.
ROOM = 160 * MIB
TESTS = Path(__file__).parents[1]
JOBS = TESTS / "integrations" / "torch" / "jobs"
# Only there to turn a hang into a failure.
TIMEOUT_SECONDS = 600


@dataclass
class Job:
    """A finished job. `reports` holds what support.scenarios printed, by scenario."""

    outside: Measurement
    folder: Path
    budget: int | None

    def __post_init__(self):
        lines = [
            line for line in self.outside.stdout.splitlines() if line.startswith('{"scenario"')
        ]
        self.reports = {report["scenario"]: report for report in map(json.loads, lines)}

    def __repr__(self):
        return f"<job in {self.folder}>"

    def ending(self):
        how = "hung" if self.outside.timed_out else f"ended with status {self.outside.status}"
        return f"the job {how} after {list(self.reports)[-1:]}:\n{self.outside.stderr[-4000:]}"

    def report(self, scenario):
        assert scenario in self.reports, self.ending()
        assert "error" not in self.reports[scenario], self.reports[scenario]["error"]
        return self.reports[scenario]

    def result(self, scenario):
        return self.report(scenario)["result"]

    def notes(self, scenario):
        return self.report(scenario)["notes"]

    def growth(self, scenario, figure):
        """How much one of the runtime's figures rose during a scenario."""
        report = self.report(scenario)
        return report["after"][figure] - report["before"][figure]

    def stats(self):
        assert self.outside.status == 0, self.ending()
        return json.loads((self.folder / "stats.json").read_text())

    def other_bytes(self):
        """What a stock job needed beside its tensors."""
        return self.result("other_bytes")

    def assert_kept_its_budget(self):
        assert self.outside.status == 0, self.ending()
        peaks = {name: report["high_water"] // MIB for name, report in self.reports.items()}
        assert self.outside.peak_bytes <= self.budget, f"{self.budget // MIB} MiB, but {peaks}"


@dataclass
class Pair:
    stock: Job
    tiered: Job

    def assert_same_while_moving(self, scenario):
        """The scenario gave stock's result, although its tensors left DRAM and came back."""
        assert self.tiered.result(scenario) == self.stock.result(scenario)
        assert self.tiered.growth(scenario, "evicted_bytes") > 0
        assert self.tiered.growth(scenario, "read_bytes") > 0


class Runner:
    """Gives each job a working folder of its own, with a spill folder in it."""

    def __init__(self, folder):
        self.folder = folder
        self._prefix = []
        self._owner = None
        self._timeout = TIMEOUT_SECONDS
        # Spinning OpenMP threads make a job many times slower on a busy machine.
        self.environment = clean_environment() | {"OMP_WAIT_POLICY": "PASSIVE"}
        # Budgets leave tensors a known room, and scenarios count on having to move them.
        self.environment["TIERLINE_KEEP_CODE"] = "1"
        paths = [str(TESTS), self.environment.get("PYTHONPATH")]
        self.environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))

    @classmethod
    @contextlib.contextmanager
    def in_new_folder(cls):
        # Not pytest's own folder: that is often on tmpfs, and closed to other users.
        with tempfile.TemporaryDirectory(prefix="tierline-test-", dir="/var/tmp") as folder:
            yield cls(Path(folder))

    def drop_privileges(self):
        """Has later jobs run with no capabilities, and as `nobody` if the tests run as root."""
        if os.geteuid() != 0:
            return
        nobody = pwd.getpwnam("nobody")
        self._prefix = ["setpriv", "--inh-caps=-all", "--bounding-set=-all", "--no-new-privs"]
        switch = [f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
        probe = [*self._prefix, *switch, "test", "-r", __file__, "-a", "-x", sys.executable]
        if subprocess.run(probe, check=False).returncode != 0:
            return  # A checkout in root's home: the user stays, though its privileges go.
        self._prefix += switch
        self._owner = nobody.pw_uid, nobody.pw_gid
        # The plugin cache is private to its user, so `nobody` gets a copy.
        shutil.copytree(cache.root(), self.folder / "cache")
        self.environment |= {"HOME": str(self.folder), "TIERLINE_CACHE": f"{self.folder}/cache"}
        for path in (self.folder, *self.folder.rglob("*")):
            os.chown(path, *self._owner)

    def varied(self, variables, timeout=TIMEOUT_SECONDS):
        """A runner in the same folder, whose jobs get other variables and a time limit."""
        other = copy.copy(self)
        merged = self.environment | variables
        other.environment = {name: value for name, value in merged.items() if value is not None}
        other._timeout = timeout
        return other

    def behind(self, launcher, folder):
        """A runner whose jobs are started by this command, and work in a folder of that name."""
        other = copy.copy(self)
        other._prefix = [*self._prefix, *launcher]
        other.folder = self.new_folder(folder)
        return other

    def new_folder(self, prefix):
        folder = Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=self.folder))
        if self._owner:
            os.chown(folder, *self._owner)
        return folder

    def stock(self, script, *arguments):
        return self._run(self._command(script, arguments), self.new_folder("stock"), None, {})

    def tiered(self, script, *arguments, budget, route="run", **options):
        """Runs under `tierline run`, or has support.scenarios call `tierline.enable`."""
        folder = self.new_folder(route)
        options = {"ram": as_size(budget), "stats": folder / "stats.json", **options}
        options.setdefault("spill", self.new_folder("spill"))
        command, variables = self._command(script, arguments), {"SCENARIOS_TIERED": "1"}
        if route == "run":
            command = under_tierline(command, **options)
        else:
            variables["SCENARIOS_ENABLE"] = json.dumps(options, default=str)
        return self._run(command, folder, budget, variables)

    def pair(self, script, *arguments, room=ROOM, **options):
        """Runs as stock, and then with `room` more than stock needed beside its tensors."""
        stock = self.stock(script, *arguments)
        budget = stock.other_bytes() + room
        return Pair(stock, self.tiered(script, *arguments, budget=budget, **options))

    @staticmethod
    def _command(script, arguments):
        return [sys.executable, str(JOBS / script), *map(str, arguments)]

    def _run(self, command, folder, budget, variables):
        environment = self.environment | variables
        outside = measure(
            [*self._prefix, *command], env=environment, cwd=folder, timeout=self._timeout
        )
        return Job(outside, folder, budget)
