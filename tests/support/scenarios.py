"""Runs several scenarios in one job, because importing torch costs seconds.

A scenario is a function. What it returns must be the same with and without Tierline; what may
differ goes to `note`. Each prints one line of JSON, which support.runner reads.
"""

import gc
import hashlib
import json
import os
import sys
import traceback

import torch

from tierline.demo.memory import proc_sizes

MIB = 1 << 20
TIERED = "SCENARIOS_TIERED" in os.environ

if TIERED:
    import tierline

    if "SCENARIOS_ENABLE" in os.environ:
        tierline.enable(**json.loads(os.environ["SCENARIOS_ENABLE"]))

_scenarios = {}
_notes = {}


def scenario(function):
    _scenarios[function.__name__] = function
    return function


def note(**facts):
    _notes.update(facts)


def stats():
    return tierline.stats() if TIERED else None


def digest(tensors):
    """A hash of the tensors' bits. An operator reads them, so they stay resizable."""
    summary = hashlib.sha1()
    for tensor in tensors:
        for piece in tensor.detach().reshape(-1).view(torch.uint8).split(4 * MIB):
            summary.update(piece.clone().numpy())
    return summary.hexdigest()


def _print(name, **report):
    high_water = proc_sizes("self/status")["VmHWM"]
    print(json.dumps({"scenario": name, "high_water": high_water, **report}), flush=True)


def main():
    """Runs the scenarios named on the command line, or else all, in order."""
    after_imports = proc_sizes("self/status")["RssAnon"]
    # Or each collection would go through all that has been imported.
    gc.collect()
    gc.freeze()
    for name in sys.argv[1:] or _scenarios:
        gc.collect()
        _notes.clear()
        torch.manual_seed(0)
        before = stats()
        try:
            result = _scenarios[name]()
        except Exception:
            _print(name, error=traceback.format_exc())
        else:
            _print(name, result=result, notes=_notes, before=before, after=stats())
    gc.collect()
    # Code is paged in as it is first used, so libraries are counted at the end.
    _print("other_bytes", result=after_imports + proc_sizes("self/status")["RssFile"])
