"""Runs a model of the wide set as workloads.py does, but with a peer's way of saving memory."""

import json
import os
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn
from torch.utils.checkpoint import checkpoint

sys.path.insert(0, str(Path(__file__).parents[1]))
import models
from wide_set import WIDE_SET
from workloads import build, job_parser, seed, stepper, timed

from speed import zero_infinity
from speed.spilling import Spiller

# What gradient checkpointing recomputes where transformers has no setting for it.
_BLOCKS = ("ResNetBottleNeckLayer", "UNetStage", "SageLayer")


def _recompute(model: Any) -> None:
    if blocks := [each for each in model.modules() if type(each).__name__ in _BLOCKS]:
        for block in blocks:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)
    else:
        model.gradient_checkpointing_enable({"use_reentrant": False})


def _save(model: Any, folder: Path) -> None:
    from disk import uncache

    model.save_pretrained(folder)
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
    uncache(list(folder.iterdir()))


def _accelerate(folder: Path, shape: dict[str, int], steps: int) -> dict[str, Any]:
    """With every large weight on disk, which is the least memory that it can reach."""
    from large import peer

    excused: list[float] = []
    model: nn.Module = peer.load(folder, room=0, cached=False, excuse=excused.append)
    step = stepper(*models.decoding(model, shape["batch"], shape["length"]))
    return timed(step, steps, lambda: time.perf_counter() - sum(excused))


def main() -> None:
    parser = job_parser(__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="for the peer's files")
    parser.add_argument("--checkpointing", action="store_true")
    ways = ["hooks", "zero-infinity", "accelerate", "save"]
    parser.add_argument("--offload", choices=ways, help="accelerate reads what save wrote")
    args = parser.parse_args()

    if args.offload == "accelerate":
        print(
            json.dumps(_accelerate(args.folder, WIDE_SET[args.name].shape(args.size), args.steps))
        )
        return
    seed()
    model, next_loss = build(args.name, args.size)
    if args.offload == "save":
        _save(model, args.folder)
        return
    if args.checkpointing:
        _recompute(model)
    if args.offload == "hooks":
        next_loss = partial(Spiller(model, args.folder).forward, next_loss)
    if args.offload == "zero-infinity":
        step = zero_infinity.stepper(model, next_loss, args.folder)
    else:
        step = stepper(model, next_loss)
    print(json.dumps(timed(step, args.steps)))


if __name__ == "__main__":
    main()
