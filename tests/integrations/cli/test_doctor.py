import json
from importlib.metadata import version

from tests.integrations.commands import TIERLINE, call, fake_torch, output


def test_doctor_measures_each_spill_folder_and_finds_torch(tmp_path):
    folder = tmp_path / 'a "quoted" name'
    folder.mkdir()
    report = json.loads(output(TIERLINE, "doctor", "--json", "--spill", folder))
    found = {finding["name"]: finding for finding in report["findings"]}
    assert report["ready"]
    assert found["spill"]["path"] == str(folder)
    assert found["spill"]["read_bytes_per_second"] > 0
    assert 0 < found["budget"]["budget_bytes"] < found["memory"]["limit_bytes"]
    assert version("torch") in found["torch"]["detail"]
    assert list(folder.iterdir()) == []


def test_doctor_lists_all_that_is_missing_with_its_fix(tmp_path):
    variables = {"PYTHONPATH": fake_torch(tmp_path, "2.4.1"), "PATH": tmp_path, "CXX": None}
    result = call(TIERLINE, "doctor", "--spill", "/dev/shm", env=variables)
    missing = [line for line in result.stdout.splitlines() if line.startswith("missing")]
    assert result.returncode == 1
    for line, fix in zip(missing, ["local disk", "torch>=2.11", "install g++"], strict=True):
        assert fix in line


def test_the_command_and_the_package_have_one_version():
    assert output(TIERLINE, "--version") == f"tierline {version('tierline')}\n"
