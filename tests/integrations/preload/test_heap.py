"""The preload library's malloc."""


def test_the_runtime_starts_at_the_first_large_request(programs):
    programs.check("heap", "lazy")


def test_every_allocating_call_gives_blocks_from_one_mebibyte(programs):
    programs.check("heap", "family")


def test_impossible_requests_fail_as_in_libc(programs):
    programs.check("heap", "refusals")


def test_realloc_keeps_the_bytes_and_copies_each_about_once(programs):
    programs.check("heap", "resizing")


def test_libcs_own_buffers_never_move(programs):
    programs.check("heap", "inside_libc")


def test_threads_may_race_to_start_the_runtime(programs):
    programs.check("heap", "threads")


def test_a_bad_option_ends_the_program_with_one_message(programs):
    done = programs.run([programs.compile("heap"), "lazy"], TIERLINE_RAM="plenty")
    assert done.returncode == 1
    (message,) = done.stderr.splitlines()
    assert message.startswith("tierline: ")
    assert "plenty" in message


def test_small_tools_never_read_the_options(programs):
    done = programs.run(["sh", "-c", "echo text | tr a-z A-Z"], TIERLINE_RAM="plenty")
    assert (done.returncode, done.stdout, done.stderr) == (0, "TEXT\n", "")
