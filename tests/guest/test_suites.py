"""The C++ suites, which use the far node and the DAX folder that the environment names."""

import re
import subprocess

from tests.integrations.commands import REPOSITORY

PROGRAMS = REPOSITORY / "build/debug/bin"


def run_suite(program, *patterns, prefix=()):
    """Returns what it wrote to standard error."""
    for pattern in patterns:
        listing = [PROGRAMS / program, "--gtest_list_tests", f"--gtest_filter={pattern}"]
        assert b"\n  " in subprocess.check_output(listing), f"no test matches {pattern}"
    command = [PROGRAMS / program, "--gtest_brief=1", f"--gtest_filter={':'.join(patterns)}"]
    result = subprocess.run([*prefix, *command], capture_output=True, text=True, check=False)
    print(result.stdout)
    assert result.returncode == 0, result.stderr[-2000:]
    assert re.search(r"PASSED  \] [1-9]", result.stdout)
    assert "SKIPPED" not in result.stdout
    return result.stderr


def test_every_tier_passes_its_suite():
    run_suite("allocator_tests", "*")


def test_the_runtime_passes_its_suites_on_far_memory():
    run_suite(
        "offload_tests", "*RuntimeFar.*", "*RuntimeInPlace.*", "FarOptions.*", "Census.*FarNode"
    )


def test_checkpoints_pass_their_suites_on_dax():
    suites = ("MappedCheckpoint", "Moment", "LargeLoad", "Saves", "Portions", "Termination")
    run_suite(
        "offload_tests", *(f"{suite}.*" for suite in suites), "Damage.*Shard*", "*MomentModel.*"
    )


def test_no_crash_leaves_half_a_checkpoint_on_dax():
    run_suite("offload_tests", "*StoreCrash.*", "In/Crash.*Kill*/1", "In/Crash.*Full*/1")


def test_without_libpmem2_checkpoints_on_dax_work_and_the_user_is_told_once():
    hide = 'mount --bind /dev/null /usr/lib/x86_64-linux-gnu/libpmem2.so.1 && exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", hide, "sh"]
    errors = run_suite("offload_tests", "Portions.*", prefix=prefix)
    assert errors.count("install the package libpmem2") == 1
