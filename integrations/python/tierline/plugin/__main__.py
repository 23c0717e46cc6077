"""Builds the torch plugin ahead of the first job, and prints its path."""

import argparse
import sys

from tierline import TierlineError, plugin


def main() -> None:
    argparse.ArgumentParser(prog="python -m tierline.plugin", description=__doc__).parse_args()
    try:
        print(plugin.ensure_built(plugin.supported_torch()))
    except TierlineError as error:
        sys.exit(f"tierline: {error}")


if __name__ == "__main__":
    main()
