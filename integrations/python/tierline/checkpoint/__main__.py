"""Writes a checkpoint as a Hugging Face weights folder, a safetensors file or a torch.save file."""

import argparse
import os
import sys
from pathlib import Path
from typing import NoReturn

import tierline
from tierline.checkpoint.arguments import absolute_path

_PROGRAM = "tierline checkpoint export"


def _refuse(message: str) -> NoReturn:
    print("tierline:", " ".join(message.splitlines()), file=sys.stderr)
    sys.exit(2)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _refuse(f"{message}; see {_PROGRAM} --help")


def main() -> None:
    parser = _Parser(prog=_PROGRAM, description=__doc__)
    parser.add_argument("checkpoint", metavar="DIR", help="the checkpoint")
    parser.add_argument(
        "out",
        metavar="OUT",
        help="a torch.save file if it ends with .pt, .pth, .bin or .ckpt, one file of weights if "
        "it ends with .safetensors, and else a weights folder, whose other files are kept",
    )
    parser.add_argument("--key", help="the part of the state to export, such as ema.model")
    parser.add_argument("--force", action="store_true", help="replace an earlier export")
    options = parser.parse_args()
    try:
        checkpoint, out = (
            Path(os.fsdecode(absolute_path(path, f"{_PROGRAM} DIR OUT")))
            for path in (options.checkpoint, options.out)
        )
        tierline.enable(quiet=True)  # The checkpoint may be larger than memory.
        from tierline.checkpoint.export import export

        print(export(checkpoint, out, options.key, options.force))
    except (tierline.TierlineError, OSError) as error:
        _refuse(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
