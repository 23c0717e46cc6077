"""With this folder on PYTHONPATH, `import torch` loads the test device."""

import importlib
import sys
from pathlib import Path


def load():
    tests = str(Path(__file__).resolve().parents[3])
    if tests not in sys.path:
        sys.path.append(tests)
    importlib.import_module("support.device")
