"""Jobs that end badly. Each runs alone."""

import ctypes
import faulthandler
import resource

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


if __name__ == "__main__":
    main()
