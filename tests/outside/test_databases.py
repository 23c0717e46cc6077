"""What passes in stock among PyTorch's own test databases gives the same bits under Tierline, with
every tensor evicted after every operator.

A seeded share of the cases runs in float32, and with `--full-size` all of them. `-s` shows the
counts. OUTSIDE_DTYPES lists other types, OUTSIDE_SHARE sets the share, and OUTSIDE_PATTERN picks
cases by name.
"""

import json
import os
import re
from collections import Counter
from pathlib import Path

import pytest
from support.runner import MIB, TESTS

JOB = Path(__file__).with_name("jobs") / "replay.py"
SHARE = 0.01


class Replay:
    def __init__(self, runner, device, share):
        paths = [runner.environment["PYTHONPATH"]]
        if device == "sim":
            paths.append(str(TESTS / "support" / "device" / "autoload"))
        self._runner = runner.varied({"PYTHONPATH": os.pathsep.join(paths)})
        self._order = {
            "device": device,
            "dtypes": os.environ.get("OUTSIDE_DTYPES", "float32").split(),
            "pattern": os.environ.get("OUTSIDE_PATTERN", ""),
            "share": float(os.environ.get("OUTSIDE_SHARE", share)),
            "seed": 0,
        }
        self._timeout = 600 + 4 * 3600 * self._order["share"] * len(self._order["dtypes"])

    def stock(self, variables=None, **order):
        runner = self._runner.varied(variables or {}, self._timeout)
        return self._reports(lambda path: runner.stock(JOB, path), order)

    def tiered(self, **order):
        runner = self._runner.varied({"TIERLINE_CHURN": "1"}, self._timeout)
        options = {"vram": "1G"} if self._order["device"] == "sim" else {}
        return self._reports(
            lambda path: runner.tiered(JOB, path, budget=4096 * MIB, **options), order
        )

    def _reports(self, start, order):
        """If a case ends its process, another takes up the rest."""
        path, reports = self._runner.new_folder("order") / "order.json", {}
        while True:
            skipped = [*order.get("skip", ()), *reports]
            path.write_text(json.dumps(self._order | order | {"skip": skipped}))
            job = start(path)
            reports |= job.reports
            if job.outside.status == 0:
                return reports
            last = list(job.reports.values())[-1:]
            assert last and "hashes" not in last[0], job.ending()
            last[0] |= {"hashes": [], "ending": job.ending()}


def passes(report):
    return {at: each for at, each in enumerate(report["hashes"]) if not each.startswith("!")}


def differences(stock, other):
    """For each case, the samples that pass in stock and give something else in the other run."""
    found = {
        name: {at for at, _ in passes(stock[name]).items() - passes(report).items()}
        for name, report in other.items()
    }
    return {name: samples for name, samples in found.items() if samples}


def unrepeatable(replay, stock, names):
    """Such samples return memory that nothing has written, or their threads race."""
    pattern = f"^({'|'.join(map(re.escape, names))})$"
    return differences(stock, replay.stock({"MALLOC_PERTURB_": "165"}, pattern=pattern))


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_every_case_that_passes_in_stock_gives_the_same_bits(runner, request, device):
    replay = Replay(runner, device, 1 if request.config.getoption("--full-size") else SHARE)
    stock = replay.stock()
    tiered = replay.tiered(skip=[name for name in stock if not passes(stock[name])])
    assert tiered.keys() == {name for name in stock if passes(stock[name])}
    different = differences(stock, tiered)
    excused = unrepeatable(replay, stock, different) if different else {}

    counts, faults = Counter(), []
    for name, report in stock.items():
        database, passed = name.split()[0], passes(report)
        wrong = sorted(different.get(name, set()) - excused.get(name, set()))
        counts[database, "cases"] += 1
        counts[database, "samples that fail in stock"] += len(report["hashes"]) - len(passed)
        counts[database, "samples that pass in stock"] += len(passed)
        counts[database, "of those, unrepeatable"] += len(excused.get(name, ()))
        counts[database, "of those, different"] += len(wrong)
        if wrong:
            seen = tiered[name].get("ending") or tiered[name]["hashes"][wrong[0] :][:1]
            faults.append(f"{name}, samples {wrong[:8]}: {seen}")
    for (database, what), count in counts.items():
        print(f"{device}, {database}: {count:,} {what}")
    assert not faults, "\n".join(faults)
    moved = [name for name, report in tiered.items() if report["evicted"] > 0]
    assert len(moved) > 0.95 * len(tiered)
