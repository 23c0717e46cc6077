import sys

from tests.integrations.commands import TIERLINE, assert_refused, call, fake_torch, output

RUN = (TIERLINE, "run", "--")
# Has neither Tierline nor torch.
OTHER_PYTHON = sys._base_executable


def test_a_python_that_never_imports_torch_is_left_as_it_was():
    script = "import sys; print(sys.path, sorted(set(sys.modules) - {'sitecustomize'}))"
    assert output(*RUN, sys.executable, "-c", script) == output(sys.executable, "-c", script)


def test_the_users_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("value = 7\n")
    script = "import sys; print(sys.modules['sitecustomize'].value)"
    assert output(*RUN, sys.executable, "-c", script, env={"PYTHONPATH": tmp_path}) == "7\n"


def test_an_unsupported_torch_ends_the_job_even_if_its_import_is_guarded(tmp_path):
    script = """
import importlib.util
print(importlib.util.find_spec("torch").name)
try:
    import torch
except BaseException:
    print("swallowed")
"""
    result = call(*RUN, OTHER_PYTHON, "-c", script, env={"PYTHONPATH": fake_torch(tmp_path, "2.9")})
    assert_refused(result, "torch 2.9 is not supported", "torch>=2.11")
    assert result.stdout == "torch\n"


def test_a_missing_torch_is_the_usual_import_error(tmp_path):
    output(OTHER_PYTHON, "-m", "venv", "--without-pip", tmp_path)
    result = call(*RUN, tmp_path / "bin/python", "-c", "import torch")
    assert result.stderr.endswith("ModuleNotFoundError: No module named 'torch'\n")
