"""A tensor is always addressable: by threads, NumPy, system calls, savers and forked children."""

import signal

import pytest
from support.runner import ROOM, Pair


@pytest.fixture(scope="module")
def stock(unprivileged_runner):
    return unprivileged_runner.stock("access.py")


@pytest.fixture(scope="module", params=["run", "enable"])
def route(request):
    return request.param


@pytest.fixture(scope="module")
def pair(unprivileged_runner, stock, route):
    budget = stock.other_bytes() + ROOM
    return Pair(stock, unprivileged_runner.tiered("access.py", budget=budget, route=route))


def test_the_job_has_no_privileges(pair):
    assert pair.tiered.result("privileges") == 0


def test_the_budget_holds_throughout(pair):
    pair.tiered.assert_kept_its_budget()


@pytest.mark.parametrize(
    "scenario",
    [
        "write_to_a_clean_copy",
        "pages_discarded_by_madvise",
        "racing_numpy_writers",
        "threads_that_share_frames",
        "offset_view_of_a_moving_base",
        "other_owners_of_a_storage",
    ],
)
def test_views_and_threads_read_the_right_bytes_and_keep_their_writes(pair, scenario):
    pair.assert_same_while_moving(scenario)


@pytest.mark.parametrize(
    "scenario",
    [
        "file_io_on_evicted_tensors",
        "file_io_from_threads",
        "read_into_a_clean_copy",
        "blocked_receive",
        "one_call_larger_than_the_room",
    ],
)
def test_system_calls_read_and_write_tensors(pair, scenario):
    pair.assert_same_while_moving(scenario)


@pytest.mark.parametrize("scenario", ["torch_save", "safetensors_save"])
def test_evicted_tensors_are_saved_whole(pair, scenario):
    pair.assert_same_while_moving(scenario)


@pytest.mark.parametrize("scenario", ["fork_keeps_both_sides_apart", "fork_while_blocks_move"])
def test_a_child_sees_the_bytes_of_the_moment_of_its_fork(pair, scenario):
    pair.assert_same_while_moving(scenario)


@pytest.mark.parametrize(
    "scenario", ["faulthandler_enabled_late", "thread_with_all_signals_blocked"]
)
def test_the_jobs_own_signal_settings_do_not_break_fetching(pair, scenario):
    pair.assert_same_while_moving(scenario)


def test_sizes_need_not_be_multiples_of_the_disk_block(pair):
    pair.assert_same_while_moving("sizes_off_the_disk_block")


def test_one_tensor_may_be_larger_than_the_whole_budget(pair):
    assert pair.tiered.notes("tensor_larger_than_the_budget")["size"] > pair.tiered.budget
    pair.assert_same_while_moving("tensor_larger_than_the_budget")


def test_faulthandler_still_reports_a_real_crash_and_only_that(unprivileged_runner, stock, route):
    spill = unprivileged_runner.new_folder("spill")
    job = unprivileged_runner.tiered(
        "endings.py", "crash", budget=stock.other_bytes() + ROOM, route=route, spill=spill
    )
    assert job.outside.stdout == f"sum {1 << 20}\n", job.ending()
    assert job.outside.status == -signal.SIGSEGV
    assert job.outside.stderr.count("Fatal Python error: Segmentation fault") == 1
    assert "in string_at" in job.outside.stderr
    assert not list(spill.iterdir())


def test_a_full_disk_stops_the_job_with_one_message(unprivileged_runner, stock):
    spill = unprivileged_runner.new_folder("spill")
    job = unprivileged_runner.tiered(
        "endings.py", "outgrow_the_disk", budget=stock.other_bytes() + ROOM, spill=f"{spill}:64M"
    )
    assert job.outside.status == 1, job.ending()
    assert job.outside.peak_bytes <= job.budget
    [message] = job.outside.stderr.splitlines()
    assert str(spill) in message
    assert "iB" in message.replace(str(spill), "")
    assert "--spill" in message or "--ram" in message
    assert not list(spill.iterdir())
