"""The per-user store of built plugins. A plugin in it is whole, whoever was killed when."""

from __future__ import annotations

import fcntl
import os
import stat
import sys
from collections.abc import Callable
from pathlib import Path

from tierline._runtime import TierlineError

_FIX = "set TIERLINE_CACHE to a writable folder of your own"


def _open_to_all(folder: Path) -> Path | None:
    """A folder on the way to this one in which anybody may rename what is there."""
    real = Path(os.path.realpath(folder))
    for path in filter(os.path.exists, (folder, *folder.parents, *real.parents)):
        if path.stat().st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH:
            return path
    return None


def root() -> Path:
    if chosen := os.environ.get("TIERLINE_CACHE"):
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tierline")
    nearest = next((path for path in (usual, *usual.parents) if os.path.exists(path)), usual)
    if usual.is_absolute() and os.access(nearest, os.W_OK) and not _open_to_all(usual):
        return usual
    # Containers and service accounts often have no home to write to.
    return Path(f"/var/tmp/tierline-{os.geteuid()}")


class Entry:
    """The folder of one plugin."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.library = folder / "libtierline_torch.so"

    def is_built(self) -> bool:
        if not os.path.exists(self.library):
            return False
        self._require_trust()
        return True

    def fill(self, build: Callable[[Path], None]) -> None:
        """Has `build` write the plugin to a path in a scratch folder, unless a rival is first."""
        try:
            # One by one, or the umask would decide who can change those on the way.
            for folder in (*reversed(self.folder.parents), self.folder):
                folder.mkdir(mode=0o700, exist_ok=True)
            self._require_trust()
            # The kernel drops the lock when its holder dies.
            with open(self.folder / "lock", "w") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    sys.stderr.write("tierline: waiting for another process to build the plugin\n")
                    fcntl.flock(lock, fcntl.LOCK_EX)
                if not self.is_built():
                    self._build(build)
        except OSError as error:
            raise TierlineError(
                f"cannot write to the plugin cache {self.folder} ({error.strerror}); {_FIX}"
            ) from None

    def _build(self, build: Callable[[Path], None]) -> None:
        import shutil
        import tempfile

        # The compilers of a killed builder may still be running, so scratch is never reused.
        for abandoned in self.folder.glob("scratch-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        with tempfile.TemporaryDirectory(
            prefix="scratch-", dir=self.folder, ignore_cleanup_errors=True
        ) as scratch:
            output = Path(scratch, self.library.name)
            build(output)
            output.chmod(0o700)
            with output.open("rb") as file:
                os.fsync(file.fileno())
            output.replace(self.library)

    def _require_trust(self) -> None:
        """What lies here is run as this user, so nobody else may be able to replace it."""
        if folder := _open_to_all(self.folder):
            raise TierlineError(
                f"another user can write to {folder}, and so replace the plugin; "
                f"run chmod o-w on it, or {_FIX}"
            )
        for path in filter(os.path.exists, (self.folder.parent, self.folder, self.library)):
            status = path.stat()
            strangers = {status.st_uid, path.lstat().st_uid} - {0, os.geteuid()}
            shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
            if strangers or (shared and path != self.folder.parent):
                raise TierlineError(
                    f"another user can write to the plugin cache {path}; delete it, or {_FIX}"
                )
