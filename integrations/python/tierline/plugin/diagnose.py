"""The findings of `tierline doctor` that only Python can make, as JSON on standard output."""

from __future__ import annotations

import json
import shlex
import sys
from collections.abc import Iterator

from tierline import TierlineError, plugin
from tierline.plugin import compiler


def _finding(name: str, status: str, detail: object) -> dict[str, str]:
    return {"name": name, "status": status, "detail": str(detail)}


def findings() -> Iterator[dict[str, str]]:
    built = False
    subject = "torch"
    try:
        torch = plugin.supported_torch()
        yield _finding(subject, "ok", f"{torch.version} in {torch.folder}")
        subject = "plugin"
        entry = plugin.entry_for(torch)
        if built := entry.is_built():
            yield _finding(subject, "ok", entry.library)
        else:
            command = shlex.join([sys.executable, "-m", "tierline.plugin"])
            detail = (
                f"the first job will build it in {entry.folder.parent}; to do it now: {command}"
            )
            yield _finding(subject, "note", detail)
    except TierlineError as error:
        yield _finding(subject, "missing", error)

    try:
        yield _finding("compiler", "ok", shlex.join(compiler.find()))
    except TierlineError as error:
        yield _finding("compiler", "note" if built else "missing", error)


if __name__ == "__main__":
    print(json.dumps(list(findings())))
