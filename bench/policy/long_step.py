"""Three steps of 100,000 small operators that go through 6 GiB, to time the policy with."""

import json
import time

import torch

import tierline

_ROWS = 25_000


def main() -> None:
    tables = [torch.ones(100, 1 << 16) for _ in range(_ROWS // 100)]
    state, step_seconds, spent = torch.zeros(1 << 16), [], []
    for _ in range(3):
        start = time.perf_counter()
        for row in (row for table in tables for row in table):
            state = (state * 0.5 + row).sqrt() * row
        step_seconds.append(time.perf_counter() - start)
        spent.append(tierline.stats()["policy_seconds"])
    print(json.dumps({"step_seconds": step_seconds, "policy_seconds": spent[-1] - spent[-2]}))


if __name__ == "__main__":
    main()
