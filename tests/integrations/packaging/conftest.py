import sys
from pathlib import Path

import pytest

from tests.integrations.commands import TIERLINE, output

CMAKE = Path(sys.executable).with_name("cmake")


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    """The program that consumer/ builds against the installed package."""
    build = tmp_path_factory.mktemp("consumer")
    prefix = output(TIERLINE, "--cmake-prefix").strip()
    source = Path(__file__).with_name("consumer")
    output(CMAKE, "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    output(CMAKE, "--build", build, "--parallel", "2")
    return build / "example/train"
