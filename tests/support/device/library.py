"""Builds the test device's library, once for each torch and version of the sources."""

import atexit
import ctypes
import fcntl
import hashlib
import os
import subprocess
from ctypes import c_bool, c_char_p, c_double, c_float, c_int64, c_size_t, c_void_p
from pathlib import Path

import torch

_HERE = Path(__file__).resolve().parent
_CHECKOUT = _HERE.parents[2]
_CALLS = _CHECKOUT / "integrations" / "torch" / "device_calls.h"

# Each function's result, then its parameters.
_FUNCTIONS = {
    "sim_register": [None, c_bool, c_size_t],
    "sim_drain": [None],
    "sim_violations": [c_char_p, c_bool],
    "sim_reseed": [None, c_int64],
    "sim_set_capacity": [None, c_size_t],
    "sim_set_speeds": [None, *[c_double] * 5],
    "sim_counters": [c_char_p],
    "sim_start_log": [None],
    "sim_take_log": [c_char_p],
    "sim_take_waits": [c_char_p],
    "sim_leave_out": [None, c_char_p],
    "sim_launch_scale_add": [None, c_void_p, c_void_p, c_size_t, c_float],
    "sim_stall": [None, c_double],
}


def _compile(output):
    folder = Path(torch.__file__).parent
    command = ["g++", "-std=c++20", "-O1", "-DNDEBUG", "-shared", "-fPIC", "-pthread"]
    command += [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    command += ["-fvisibility=hidden", "-isystem", folder / "include", "-x", "c++", "-"]
    command += ["-L", folder / "lib", "-lc10", "-ltorch_cpu", "-Wl,-z,defs", "-o", output]
    # One translation unit, because torch's headers are most of the time.
    unit = "".join(f'#include "{source}"\n' for source in sorted(_HERE.glob("*.cc")))
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    subprocess.run(command, input=unit, text=True, env=environment, check=True)


def built():
    """The library's path. Of several processes that find it missing, one builds it."""
    key = hashlib.sha1(torch.version.git_version.encode())
    for source in sorted([*_HERE.glob("*.cc"), *_HERE.glob("*.h"), _CALLS, _HERE / "library.py"]):
        key.update(source.read_bytes())
    cache = Path(os.environ.get("SIM_CACHE") or _CHECKOUT / "build" / "test-device")
    path = cache / f"libsim-{torch.__version__}-{key.hexdigest()[:16]}.so"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with open(cache / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                scratch = path.with_suffix(f".{os.getpid()}")
                _compile(scratch)
                scratch.replace(path)
    return path


def _load():
    library = ctypes.CDLL(str(built()), mode=ctypes.RTLD_GLOBAL)
    for name, (result, *parameters) in _FUNCTIONS.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    # No kernel may still be running when libtorch's static objects are destroyed.
    atexit.register(library.sim_drain)
    return library


LIBRARY = _load()
