"""Ends a process in each way while it saves. Each is a fork, because importing torch is slow."""

import atexit
import gc
import json
import os
import signal
import sys
import time

import torch

import tierline


def save(path):
    return tierline.save({"weights": torch.full((8 << 20,), 3, dtype=torch.uint8)}, path)


def failing_save():
    return save(f"{__file__}/within")


def returns():
    save("returns")


def raises():
    save("raises")
    raise ValueError("the job's own")


def terminated():
    save("terminated")
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(600)


def saves_when_terminated():
    def handler(*_):
        save("saves_when_terminated")
        sys.exit(3)

    save("earlier").result()
    signal.signal(signal.SIGTERM, handler)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(600)


def saves_at_exit():
    atexit.register(save, "saves_at_exit")


def fails_unseen():
    failing_save()


def fails_and_is_seen():
    assert failing_save().exception()


ENDINGS = [
    returns,
    raises,
    terminated,
    saves_when_terminated,
    saves_at_exit,
    fails_unseen,
    fails_and_is_seen,
]

torch.set_num_threads(1)
gc.freeze()  # Or each child would go through all of torch's objects as it exits.
children = {}
for ending in ENDINGS:
    if (child := os.fork()) == 0:
        os.dup2(os.open(f"{ending.__name__}.err", os.O_CREAT | os.O_WRONLY, 0o644), 2)
        ending()
        sys.exit()
    children[ending.__name__] = child
statuses = {name: os.waitpid(child, 0)[1] for name, child in children.items()}
print(json.dumps({name: os.waitstatus_to_exitcode(status) for name, status in statuses.items()}))
