"""Runs a command and writes its resident high-water mark, in KiB, to a descriptor.

Usage: python -I -S waiter.py DESCRIPTOR COMMAND...

A process's `ru_maxrss` starts from that of whoever spawned it, exec or not. So the command is
spawned from this process, which stays at a few MiB, and not from the one that wants the figure.
"""

import os
import signal
import sys

if __name__ == "__main__":
    report, command = int(sys.argv[1]), sys.argv[2:]
    os.set_inheritable(report, False)
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    try:
        child = os.posix_spawnp(command[0], command, os.environ, setsigdef=ignored_by_python)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    _, status, usage = os.wait4(child, 0)
    os.write(report, f"{os.waitstatus_to_exitcode(status)} {usage.ru_maxrss}".encode())
