"""Threads make, change and check tensors of random shapes, while the job forks and saves.

Each tensor counts up from a number that is kept beside it. It runs for SOAK_SECONDS.
"""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from support.residency import spill_files
from support.scenarios import MIB, main, note, scenario, stats

import tierline

THREADS, SLOTS = 3, 24


class Shelf:
    def __init__(self, seed):
        self.chance, self.lock = random.Random(seed), threading.Lock()
        self.slots = [self.new() for _ in range(SLOTS)]

    def new(self):
        size = self.chance.choice([MIB // 8, 4 * MIB, 24 * MIB])
        rows, first = self.chance.randint(1, 64), self.chance.randrange(1 << 40)
        columns = self.chance.randint(1, size // 8 // rows)
        return [first, torch.arange(first, first + rows * columns).view(rows, columns)]

    def move(self):
        at, kind = self.chance.randrange(SLOTS), self.chance.randrange(5)
        first, tensor = self.slots[at]
        if kind == 0:
            self.slots[at] = self.new()
        elif kind == 1:
            self.slots[at] = [first + 1, tensor + 1]
        elif kind == 2:
            self.slots[at] = [first + 2, tensor.add_(2)]
        elif kind == 3:
            tensor.numpy()[:] += 3
            self.slots[at] = [first + 3, tensor]
        else:
            assert is_right(first, tensor)

    def work(self, deadline):
        while time.monotonic() < deadline:
            with self.lock:
                self.move()
            time.sleep(0.001)


def is_right(first, tensor):
    return torch.equal(tensor.view(-1), torch.arange(first, first + tensor.numel()))


def fork(shelf):
    with shelf.lock:
        if (child := os.fork()) == 0:
            os._exit(not all(is_right(*slot) for slot in shelf.slots[:3]))
    assert os.waitpid(child, 0)[1] == 0


def save(shelf):
    with shelf.lock:
        done = tierline.save(shelf.slots[:6], "saved")
    done.result()
    assert all(is_right(*slot) for slot in tierline.load("saved"))


def gauges():
    return {
        "other MiB": stats()["other_bytes"] / MIB,
        "spilled MiB": sum(path.stat().st_blocks * 512 for path in spill_files()) / MIB,
        "mappings": Path("/proc/self/maps").read_text().count("\n"),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": len(os.listdir("/proc/self/task")),
    }


@scenario
def idle():
    """Shows what the process needs without tensors."""


@scenario
def soak():
    torch.set_num_threads(1)  # OpenMP does not survive a fork.
    seconds, start = float(os.environ["SOAK_SECONDS"]), time.monotonic()
    shelves, chance, samples = list(map(Shelf, range(THREADS))), random.Random(0), []
    with ThreadPoolExecutor(THREADS) as pool:
        workers = [pool.submit(shelf.work, start + seconds) for shelf in shelves]
        while not any(worker.done() for worker in workers):
            for event in (fork, save):
                event(chance.choice(shelves))
            samples.append(gauges())
        for worker in workers:
            worker.result()
    note(samples=samples)
    return all(is_right(*slot) for shelf in shelves for slot in shelf.slots)


if __name__ == "__main__":
    main()
