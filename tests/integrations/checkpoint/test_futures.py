"""The Future of a save, and exceptions that cross the core."""

import concurrent.futures
import ctypes
import functools
import queue
import signal
import sys
import threading
import time

import pytest
import torch

import tierline
from tests.integrations.checkpoint.states import MIB, assert_same
from tests.integrations.commands import output
from tierline import TierlineError
from tierline.checkpoint.callback import guarded


def failing_save(folder):
    """Its path is refused only when the files are made."""
    (folder / "file").touch()
    done = tierline.save({"a": torch.ones(1)}, folder / "file" / "within")
    concurrent.futures.wait([done])
    return done


def test_a_series_can_be_made_without_importing_torch():
    script = "import sys, tierline; print(tierline.Checkpoints('/run'), 'torch' in sys.modules)"
    assert output(sys.executable, "-c", script) == "tierline.Checkpoints('/run', keep=3) False\n"


def test_a_save_is_a_future_that_cannot_be_cancelled(tmp_path):
    done, called = tierline.save(torch.ones(MIB), tmp_path / "one"), queue.Queue()
    done.add_done_callback(called.put)
    assert isinstance(done, concurrent.futures.Future)
    assert not done.cancel()
    assert called.get(timeout=600) is done
    assert done.exception() is None
    assert done.result()["bytes"] == 4 * MIB


def test_memory_that_is_not_managed_is_copied_at_the_call(tmp_path):
    state = [torch.ones(4 * MIB), torch.ones(3).numpy(), bytearray(b"ab")]
    tierline.save(state, tmp_path / "one")
    state[0].zero_()
    state[1].fill(0)
    state[2].clear()
    expected = [torch.ones(4 * MIB), torch.ones(3).numpy(), bytearray(b"ab")]
    assert_same(tierline.load(tmp_path / "one"), expected)


def test_threads_may_save_at_once(tmp_path):
    def save_and_load(number):
        tierline.save(torch.full((9,), number), tmp_path / str(number)).result()
        return tierline.load(tmp_path / str(number)).tolist()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(save_and_load, range(8))) == [[n] * 9 for n in range(8)]


def test_a_failure_that_was_taken_from_the_future_is_not_raised_again(tmp_path):
    with pytest.raises(TierlineError, match="within"):
        failing_save(tmp_path).result()
    assert isinstance(failing_save(tmp_path).exception(), TierlineError)
    tierline.save(1, tmp_path / "good")
    assert tierline.load(tmp_path / "good") == 1


def test_a_failure_that_nobody_looked_at_is_raised_once_by_the_next_call(tmp_path):
    series = tierline.Checkpoints(tmp_path / "run")
    series.save(1, step=1).result()
    for call in (series.latest, lambda: series.save(1, step=1).result()):
        failing_save(tmp_path)
        with pytest.raises(TierlineError, match="within"):
            call()
        assert call()


def test_a_save_completes_while_python_holds_its_lock(tmp_path):
    sleep_with_the_lock = ctypes.PyDLL(None).usleep
    access_with_the_lock = ctypes.PyDLL(None).access
    manifest = bytes(tmp_path / "one/tierline-manifest.json")
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # No other thread can now ask for the lock.
    try:
        done = tierline.save(torch.ones(16 * MIB), tmp_path / "one")
        deadline = time.monotonic() + 120
        while (absent := access_with_the_lock(manifest, 0)) and time.monotonic() < deadline:
            sleep_with_the_lock(1000)
    finally:
        sys.setswitchinterval(interval)
    assert not absent
    assert done.result()["written_bytes"] >= 64 * MIB


def test_a_save_is_waited_for_where_no_thread_can_start(tmp_path, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert tierline.save(torch.ones(2), tmp_path / "one").result(timeout=0)["bytes"] == 8


def test_an_exception_while_memory_is_allocated_reaches_the_caller(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    series = tierline.Checkpoints(tmp_path)
    series.save(torch.ones(2), step=1)
    monkeypatch.setattr(torch.UntypedStorage, "resize_", interrupt)
    for load in (series.latest, lambda: tierline.load(tmp_path / "step-1")):
        with pytest.raises(KeyboardInterrupt):
            load()


def test_a_signal_that_arrives_before_a_callback_fails_it_and_reaches_the_caller():
    send = functools.partial(getattr(ctypes.CDLL(None), "raise"), signal.SIGUSR1)
    results, calls = [], []
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), guarded(lambda: calls.append(1)) as callback:
            steps = [send, ctypes.CFUNCTYPE(ctypes.c_bool)(callback)]
            # No Python code runs between the two, just as within the core.
            results.extend(map(functools.partial.__call__, map(functools.partial, steps)))
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert (results, calls) == ([0, False], [])
