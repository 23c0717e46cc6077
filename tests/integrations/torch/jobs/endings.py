"""Jobs that end badly, or could. Each runs alone."""

import ctypes
import faulthandler
import resource
import time

import torch
from support.residency import ballast, push_out
from support.scenarios import MIB, main, scenario


@scenario
def crash():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    tensor = torch.ones(MIB)
    push_out(tensor)
    print("sum", int(tensor.numpy().sum()), flush=True)
    ctypes.string_at(8)


@scenario
def outgrow_the_disk():
    return len(ballast(2048))


@scenario
def grows_without_tensors():
    """As the import of a large library does."""
    held = []
    for _ in range(40):
        held += [bytes([n % 7]) * 4096 for n in range(1024)]
        time.sleep(0.1)
    return len(held)


if __name__ == "__main__":
    main()
