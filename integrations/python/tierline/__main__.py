"""The `tierline` command: hands over to the native program, with Python's traces undone."""

import os
import signal
import sys

from tierline._layout import COMMAND


def main() -> None:
    # Python ignores these two, and an ignored signal stays ignored across exec.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    # In the C locale Python sets LC_CTYPE. The kernel's copy is the environment as it was given.
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    environment = {name: value for name, equals, value in entries if name and equals}
    os.execve(COMMAND, ["tierline", "--python", sys.executable, *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
