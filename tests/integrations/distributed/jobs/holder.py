"""holder.py RANKS: holds 96 MiB until every rank does, and checks it. It does not import torch."""

import os
import sys
import time
from pathlib import Path


def meet(name):
    Path(f"{name}.{os.getpid()}").touch()
    while len(list(Path().glob(f"{name}.*"))) < int(sys.argv[1]):
        time.sleep(0.01)


held = [bytearray([value]) * (8 << 20) for value in range(12)]
meet("filled")
assert all(each.count(value) == len(each) for value, each in enumerate(held))
meet("checked")
