"""Every budget in the tests and benchmarks is judged by this measure, so it is tested itself."""

import sys
import textwrap

import pytest

from tierline.demo.measure import measure

MIB = 1 << 20


def peak_mib(program):
    outcome = measure([sys.executable, "-I", "-S", "-c", textwrap.dedent(program)])
    assert outcome.status == 0, outcome.stderr
    return outcome.peak_bytes / MIB


def test_a_spike_just_before_exit_is_seen():
    assert 100 < peak_mib("import os; b'x' * (100 << 20); os._exit(0)") < 120


def test_the_memory_of_the_measuring_process_is_left_out():
    held = b"x" * (200 * MIB)
    assert peak_mib("pass") < 20 < len(held) / MIB


def test_children_add_their_own_pages_and_shared_ones_count_once():
    program = """
        import os, time
        shared = b'x' * (100 << 20)
        for _ in range(2):
            if os.fork() == 0:
                own = b'y' * (40 << 20)
                time.sleep(5)
                os._exit(0)
        os.wait(), os.wait()
    """
    assert 180 < peak_mib(program) < 200


@pytest.mark.parametrize(("script", "status"), [("exit 3", 3), ("kill -TERM $$", -15)])
def test_the_status_is_the_commands_own(script, status):
    assert measure(["sh", "-c", script]).status == status


def test_a_hung_job_is_ended_with_its_children():
    assert measure(["sh", "-c", "sleep 600 & sleep 600"], timeout=0.1).timed_out
