"""Trains and saves once for each trial, in a fork whose system calls this process answers.

A trial is a fault and the number of the call at which it sets in. TRIALS is about how many
each fault gets. Tierline is to be churning, so that a tiny job moves much.
"""

import errno
import gc
import itertools
import os
import random
import select
import shutil
import signal
import socket
import sys
import time
from collections import Counter
from pathlib import Path

import torch
from support import seccomp
from support.scenarios import digest, main, scenario

import tierline

PATIENCE_SECONDS = 120
MAPPING = ["mmap", "mprotect", "mremap"]
FILLING = ["pwritev", "fallocate", "ftruncate", "mkdir", "link", "linkat", "fsync", "fdatasync"]
OTHERS = ["openat", "preadv", "flock", "rename", "renameat", "renameat2", "unlink", "unlinkat"]
ERRORS = dict.fromkeys([*MAPPING, "madvise"], errno.ENOMEM)
ERRORS |= dict.fromkeys(["clone", "clone3"], errno.EAGAIN)
ERRORS |= dict.fromkeys([*FILLING, *OTHERS], errno.EIO)


def lasting(names, error):
    return lambda _child, call, _first: error if call in names else 0


def signals(*numbers):
    def send(child, _call, first):
        for number in numbers if first else ():
            os.kill(child, number)
            time.sleep(0.05)
        return 0

    return send


def slow_drive(_child, call, _first):
    time.sleep(0.01 if call in ("preadv", "pwritev", "fsync", "fdatasync") else 0)
    return 0


FAULTS = {
    "one_call_fails": lambda _child, call, first: ERRORS[call] if first else 0,
    "disk_full": lasting(FILLING, errno.ENOSPC),
    "no_mappings": lasting(MAPPING, errno.ENOMEM),
    "no_descriptors": lasting(["openat"], errno.EMFILE),
    "slow_drive": slow_drive,
    "stop_and_continue": signals(signal.SIGSTOP, signal.SIGCONT),
    "interrupt": signals(signal.SIGINT),
    "terminate": signals(signal.SIGTERM),
}


def train():
    """Yields its state after each step: a tensor of two parts, and a tiny one."""
    torch.manual_seed(0)
    weights = [torch.randn(size, requires_grad=True) for size in (9 << 16, 1)]
    optimizer = torch.optim.SGD(weights, lr=0.1)
    for _ in range(2):
        torch.mul(*weights).mean().backward()
        optimizer.step()
        yield weights


def job():
    for weights in train():
        done = tierline.save(weights, "saved")
    done.result()
    os.write(1, digest(weights).encode())


def start(folder):
    """Returns the child, and the descriptor at which its calls wait."""
    ours, theirs = socket.socketpair()
    if (child := os.fork()) == 0:
        os.chdir(folder)
        for number in (1, 2):
            os.dup2(os.open(f"../output{number}", os.O_CREAT | os.O_TRUNC | os.O_WRONLY), number)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # Or calls that never wait, such as mprotect, would fail with EINTR while they wait for us.
        signal.siginterrupt(signal.SIGINT, False)
        socket.send_fds(theirs, [b"."], [seccomp.hand_over(ERRORS)])
        raise Forked
    with ours, theirs:
        return child, socket.recv_fds(ours, 1, 1)[1][0]


class Forked(BaseException):
    """Takes a child out to where it can end as a job does."""


def supervise(folder, fault, at):
    """Returns the child's status, which is None if it hung, and how many calls it made."""
    child, listener = start(folder)
    ended, calls = os.pidfd_open(child), itertools.count(1)

    def decide(call):
        number = next(calls)
        return fault(child, call, number == at) if number >= at else 0

    waiting, deadline = select.poll(), time.monotonic() + PATIENCE_SECONDS
    for descriptor in (listener, ended):
        waiting.register(descriptor, select.POLLIN)
    while ended not in (ready := dict(waiting.poll(1000))) and time.monotonic() < deadline:
        if ready.get(listener) == select.POLLIN:
            seccomp.answer(listener, decide)
    os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.close(listener)
    os.close(ended)
    return status if ended in ready else None, next(calls) - 1


def trial(fault, at):
    folder = Path("trial")
    folder.mkdir()
    status, calls = supervise(folder, fault, at)
    seen = {"at": at, "calls": calls, "status": status, "saved": None}
    seen |= {"result": Path("output1").read_text(), "said": Path("output2").read_text()}
    try:
        if (folder / "saved").exists():
            seen["saved"] = digest(tierline.load(folder / "saved"))
        # This clears away what a killed save has left.
        tierline.save(None, folder / "saved").result()
    except tierline.TierlineError as error:
        seen["saved"] = str(error)
    seen["files"] = Counter(path.parent.name for path in folder.rglob("*"))
    shutil.rmtree(folder)
    return seen


@scenario
def trials():
    states = [digest(weights) for weights in train()]
    tierline.enable(ram="4G", spill=".", quiet=True)
    tierline.save(None, "warm").result()
    tierline.load("warm")
    gc.freeze()
    clean = trial(None, sys.maxsize)
    stride = max(clean["calls"] // int(os.environ["TRIALS"]), 1)
    seen = {"states": states, "clean": clean}
    for name, fault in FAULTS.items():
        first = random.Random(name).randint(1, stride)
        seen[name] = [trial(fault, at) for at in range(first, clean["calls"] + 1, stride)]
    return seen


if __name__ == "__main__":
    torch.set_num_threads(1)
    try:
        main()
    except Forked:
        pass
    else:
        sys.exit()
    job()
