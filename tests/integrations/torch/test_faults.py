"""A fault at any system call of a short run ends in the right result or in one clear error, with no
hang, no stray file and no damaged checkpoint.

Each fault sets in at a few evenly spaced calls, at as many as TRIALS says, or with `--full-size` at
every one. `-s` shows how the trials ended.
"""

import os
import re
import signal
from collections import Counter

import pytest

# What the job may end with, other than its result, and the status with which it may end silently.
FAULTS = {
    "one_call_fails": (r"(tierline|TierlineError): .*[.;] \w|MemoryError", None),
    "disk_full": (r"[Nn]o space (is )?left", None),
    "no_mappings": (r"vm\.max_map_count|MemoryError", None),
    "no_descriptors": (r"Too many open files", None),
    "slow_drive": (None, None),
    "stop_and_continue": (None, None),
    "interrupt": (r"KeyboardInterrupt", -signal.SIGINT),
    "terminate": (None, -signal.SIGTERM),
}


@pytest.fixture(scope="module")
def seen(runner, request):
    count = os.environ.get("TRIALS", "99999" if request.config.getoption("--full-size") else "4")
    variables = {"TIERLINE_CHURN": "1", "TRIALS": count}
    return runner.varied(variables, 600 + 60 * int(count)).stock("trials.py").result("trials")


def ending(trial, seen, message, silent_status):
    """A few words for one that is allowed, and otherwise the whole trial."""
    last = seen["states"][-1]
    if trial["saved"] not in (None, *seen["states"]) or trial["files"] != seen["clean"]["files"]:
        return trial
    if trial["status"] == 0:
        return "the right result" if trial["result"] == trial["saved"] == last else trial
    if trial["status"] is not None and trial["status"] == silent_status:
        return "ended by the signal"
    told = trial["status"] == 1 and message and re.search(message, trial["said"])
    return "a clear error" if told else trial


def test_without_a_fault_the_job_has_stocks_result(seen):
    assert ending(seen["clean"], seen, None, None) == "the right result"
    assert seen["clean"]["calls"] > 100


@pytest.mark.parametrize("fault", FAULTS)
def test_each_trial_ends_in_the_right_result_or_a_clear_error(seen, fault):
    endings = [ending(trial, seen, *FAULTS[fault]) for trial in seen[fault]]
    counts = Counter(each if isinstance(each, str) else "wrong" for each in endings)
    print(f"{fault}, of {seen['clean']['calls']} calls: {dict(counts)}")
    assert not counts["wrong"], "\n".join(str(each) for each in endings if isinstance(each, dict))
    if fault not in ("one_call_fails", "slow_drive", "stop_and_continue"):
        assert counts["the right result"] < len(endings), "the fault has never struck"
