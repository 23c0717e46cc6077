"""Enables Tierline as soon as the job has imported torch. `tierline run` puts it on PYTHONPATH.

Every Python of the job runs this, whatever its version and environment. So it imports only what
the interpreter has loaded already, and its annotations are strings.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import NoReturn

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_HERE))


class _TierlineFinder:
    """Finds `tierline` in the install that started the job, and watches for `torch`."""

    def __init__(self) -> None:
        self._searching = False  # Python's import lock guards it.

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in ("tierline", "torch") or self._searching:
            return None
        if name == "tierline":
            return _own_package()

        self._searching = True
        try:
            specs = (
                finder.find_spec(name, path, target)
                for finder in sys.meta_path
                if hasattr(finder, "find_spec")
            )
            spec = next(filter(None, specs), None)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def exec_module(module: "ModuleType") -> None:
                execute(module)
                if module.__name__ == "torch":  # Some loaders serve many modules.
                    _enable()

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def _own_package() -> "ModuleSpec | None":
    """The job's environment may have no Tierline, or one that would load a second runtime."""
    from importlib.util import spec_from_file_location

    source = os.path.join(_PACKAGE, "__init__.py")
    # An editable install keeps its Python files elsewhere, and has a finder of its own.
    return spec_from_file_location("tierline", source) if os.path.exists(source) else None


def _enable() -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        _refuse("this Python is too old for a supported torch; use Python 3.10 or later")
    import tierline

    try:
        tierline.enable()
    except tierline.TierlineError as error:
        _refuse(str(error))


def _refuse(message: str) -> "NoReturn":
    # An exception could be swallowed by the `try` around an optional import, or end only a thread.
    try:
        sys.stderr.write("tierline: " + message + "\n")
        sys.stderr.flush()
        sys.stdout.flush()
    finally:
        os._exit(1)


def _run_hidden_sitecustomize() -> None:
    """Leaves sys.path as it would be without us, and imports the module that this one hid."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


sys.meta_path.insert(0, _TierlineFinder())
_run_hidden_sitecustomize()
