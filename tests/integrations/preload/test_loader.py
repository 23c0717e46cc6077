"""Libraries that come and go while the runtime is running."""

import signal

import pytest

LINKINGS = {
    "lazy": ("-Wl,-z,lazy",),
    "read-only": ("-Wl,-z,now,-z,relro",),
    "without stubs": ("-fno-plt",),
}


@pytest.mark.parametrize("linking", LINKINGS)
def test_a_library_is_covered_each_time_it_is_loaded(programs, linking):
    library = programs.library("libraries", f"lib{linking}.so", "-DREADER", *LINKINGS[linking])
    programs.check("loader", "reloaded", route="patched", LIBRARY=str(library))


def test_dlopen_searches_where_its_caller_says(programs, route):
    programs.library("libraries", "private/libby_runpath.so", "-DREADER")
    programs.library("libraries", "libby_origin.so", "-DREADER")
    opener = programs.library("libraries", "libopener.so", "-DOPENER", "-Wl,-rpath,$ORIGIN/private")
    programs.check("loader", "search_paths", route=route, LIBRARY=str(opener))


@pytest.mark.parametrize("flags", [(), ("-fno-pie", "-no-pie")], ids=["pie", "fixed address"])
def test_calls_through_pointers_are_covered(programs, route, flags):
    programs.check("loader", "by_address", route=route, flags=flags)


def test_a_handler_from_a_constructor_sees_only_the_real_crash(programs, route):
    library = programs.library("libraries", "libreporter.so", "-DCRASH_REPORTER")
    done = programs.run([programs.compile("loader"), "crash_reporter"], route, LIBRARY=str(library))
    assert (done.returncode, done.stdout) == (-signal.SIGSEGV, "alive reported")


def test_a_constructor_may_start_the_runtime_and_use_more_than_the_budget(programs):
    library = programs.library("libraries", "libgreedy.so", "-DGREEDY")
    programs.check("loader", "greedy_constructor", LIBRARY=str(library))


def test_a_library_is_left_alone_while_it_is_being_relocated(programs):
    library = programs.library("libraries", "libslow.so", "-DREADER", "-DSLOW", "-Wl,-z,lazy")
    programs.check("loader", "reloaded", route="patched", LIBRARY=str(library))


def test_a_fork_during_patching_leaves_the_child_able_to_load(programs):
    library = programs.library("libraries", "libreader.so", "-DREADER")
    programs.check("loader", "concurrent_forks", route="patched", LIBRARY=str(library))
