"""Filters this process's system calls, on x86-64. It needs no privileges.

As a command, it starts another on a host that is as unhelpful as a container can be.
"""

import ctypes
import errno
import fcntl
import os
import resource
import struct
import sys

NUMBERS = {
    "mmap": 9, "mprotect": 10, "mremap": 25, "madvise": 28, "clone": 56, "fcntl": 72, "flock": 73,
    "fsync": 74, "fdatasync": 75, "ftruncate": 77, "rename": 82, "mkdir": 83, "link": 86,
    "unlink": 87, "mbind": 237, "set_mempolicy": 238, "get_mempolicy": 239, "migrate_pages": 256,
    "openat": 257, "unlinkat": 263, "renameat": 264, "linkat": 265, "unshare": 272,
    "move_pages": 279, "fallocate": 285, "preadv": 295, "pwritev": 296, "perf_event_open": 298,
    "setns": 308, "kcmp": 312, "renameat2": 316, "seccomp": 317, "bpf": 321, "userfaultfd": 323,
    "io_uring_setup": 425, "clone3": 435, "pidfd_getfd": 438, "process_madvise": 440,
}  # fmt: skip
DENIED_BY_DOCKER = [
    "mbind", "set_mempolicy", "get_mempolicy", "migrate_pages", "move_pages", "unshare", "setns",
    "kcmp", "perf_event_open", "bpf", "userfaultfd", "io_uring_setup", "pidfd_getfd",
    "process_madvise",
]  # fmt: skip

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _FAIL, _ASK = 0x7FFF0000, 0x00050000, 0x7FC00000
_ALL_THREADS_WITH_LISTENER = 1 | 8 | 16
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_NO_NEW_PRIVILEGES, _NO_HUGE_PAGES = 38, 41
_LIBC = ctypes.CDLL(None, use_errno=True)


def _rule(name, action):
    return [(_LOAD, 0, 0, 0), (_IF_EQUAL, 0, 1, NUMBERS[name]), (_RETURN, 0, 0, action)]


def _install(code, flags=0):
    code = [*code, (_RETURN, 0, 0, _ALLOW)]
    body = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in code))
    assert _LIBC.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0) == 0
    program = struct.pack("HP", len(code), ctypes.addressof(body))
    result = _LIBC.syscall(NUMBERS["seccomp"], 1, flags, program)
    assert result >= 0, os.strerror(ctypes.get_errno())
    return result


def hand_over(names):
    """From now on these calls wait for whoever reads the descriptor that is returned."""
    code = [line for name in names for line in _rule(name, _ASK)]
    return _install(code, _ALL_THREADS_WITH_LISTENER)


def answer(listener, decide):
    """`decide` gets the name of the next call, and returns the errno to fail it with, or 0."""
    try:
        ticket, _, _, number = struct.unpack_from(
            "QIIi", fcntl.ioctl(listener, _RECEIVE, bytes(80))
        )
        error = decide(next(name for name in NUMBERS if NUMBERS[name] == number))
        fcntl.ioctl(listener, _SEND, struct.pack("QqiI", ticket, 0, -error, not error))
    except FileNotFoundError:
        pass  # A signal has come to the caller meanwhile.


def _without_direct_io():
    """`open` has its flags in the third argument, and so has `fcntl` with F_SETFL."""
    second, third = 24, 32
    refusal = [(_LOAD, 0, 0, third), (_IF_ANY_BIT, 0, 1, os.O_DIRECT)]
    refusal.append((_RETURN, 0, 0, _FAIL | errno.EINVAL))
    code = [(_LOAD, 0, 0, 0), (_IF_EQUAL, 0, 3, NUMBERS["openat"]), *refusal]
    code += [(_LOAD, 0, 0, 0), (_IF_EQUAL, 0, 5, NUMBERS["fcntl"])]
    return [*code, (_LOAD, 0, 0, second), (_IF_EQUAL, 0, 3, fcntl.F_SETFL), *refusal]


if __name__ == "__main__":
    denials = [line for name in DENIED_BY_DOCKER for line in _rule(name, _FAIL | errno.EPERM)]
    _install([*denials, *_rule("clone3", _FAIL | errno.ENOSYS), *_without_direct_io()])
    assert _LIBC.prctl(_NO_HUGE_PAGES, 1, 0, 0, 0) == 0
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))
    os.execvp(sys.argv[1], sys.argv[1:])
