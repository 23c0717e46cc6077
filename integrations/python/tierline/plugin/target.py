"""What the plugin has to know about the torch that this Python imports."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from tierline._runtime import TierlineError

OLDEST = (2, 11)
_FIX = f"run: pip install 'torch>={OLDEST[0]}.{OLDEST[1]}'"


class Cuda(NamedTuple):
    headers: Path
    runtime: Path  # The libcudart that torch has loaded.


class Torch(NamedTuple):
    version: str
    release: str  # Such as "2.11".
    folder: Path
    identity: tuple[object, ...]  # Tells builds apart, wherever they are installed.
    flags: tuple[str, ...]  # What the compiler needs to agree with this build on class layouts.
    cuda: Cuda | None = None  # For a CUDA build, if its headers are to be found.


def _cuda(folder: Path) -> Cuda | None:
    if not (folder / "lib/libc10_cuda.so").exists():
        return None
    loaded = re.search(r"/.*/libcudart\.so.*", Path("/proc/self/maps").read_text(errors="replace"))
    if loaded is None:
        return None
    runtime = Path(loaded[0])
    # PyPI's runtime package lacks some of the headers, and Triton, which torch needs, has them all.
    places = [runtime.parents[1], folder.parent / "triton/backends/nvidia"]
    places += [Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")]
    for headers in (place / "include" for place in places):
        if (headers / "cuda_runtime_api.h").exists() and (headers / "crt").is_dir():
            return Cuda(headers, runtime)
    return None


def supported_torch() -> Torch:
    """Imports torch. Raises TierlineError if it is absent, or the plugin cannot serve it."""
    try:
        import torch
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise TierlineError(f"torch is not installed for this Python; {_FIX}") from None

    version = str(getattr(torch, "__version__", "without a version"))
    release = re.match(r"(\d+)\.(\d+)", version)
    if release is None or (int(release[1]), int(release[2])) < OLDEST:
        raise TierlineError(
            f"torch {version} is not supported: the oldest is {OLDEST[0]}.{OLDEST[1]}; {_FIX}"
        )

    folder = Path(torch.__file__).parent
    try:
        sizes = [
            (folder / "lib" / name).stat().st_size for name in ("libc10.so", "libtorch_cpu.so")
        ]
    except OSError as error:
        raise TierlineError(
            f"torch {version} is not supported: it has no {error.filename}; install a torch wheel"
        ) from None
    abi = int(torch.compiled_with_cxx11_abi())
    return Torch(
        version=version,
        release=release[0],
        folder=folder,
        identity=(version, torch.version.git_version, *sizes),
        flags=("-DNDEBUG", f"-D_GLIBCXX_USE_CXX11_ABI={abi}"),
        cuda=_cuda(folder),
    )
