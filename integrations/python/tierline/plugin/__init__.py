"""Builds the libtorch plugin, once for each build of torch and each version of its sources.

libtorch has no stable C++ ABI for the hooks that the plugin uses, so no binary can be shipped.
"""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from tierline._layout import HEADERS, PLUGIN_SOURCES
from tierline.plugin import cache
from tierline.plugin.target import Torch, supported_torch

__all__ = ["Torch", "ensure_built", "entry_for", "supported_torch"]


def entry_for(torch: Torch) -> cache.Entry:
    """The place in the cache for this torch. Environments with the same torch share it."""
    # One home folder may serve machines of several kinds.
    machine = os.uname().machine, os.confstr("CS_GNU_LIBC_VERSION")
    digest = hashlib.sha256(repr((torch.identity, torch.flags, not torch.cuda, machine)).encode())
    for folder in (PLUGIN_SOURCES, HEADERS):
        for path in sorted(Path(folder).rglob("*")):
            if path.is_file():
                digest.update(b"%s\0%s\0" % (os.fsencode(path.name), path.read_bytes()))
    return cache.Entry(cache.root() / f"torch-{torch.release}-{digest.hexdigest()[:16]}")


def ensure_built(torch: Torch) -> str:
    """The path of the plugin for this torch, after building it if the cache has none."""
    entry = entry_for(torch)
    if not entry.is_built():
        from tierline.plugin import compiler  # Not needed when the cache has the plugin.

        command = compiler.find()
        entry.fill(lambda output: compiler.build(command, torch, output))
    return str(entry.library)
