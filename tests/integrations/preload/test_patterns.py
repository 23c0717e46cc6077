"""What the runtime makes of a program's faults."""

import re


def test_a_repeated_scan_leaves_a_share_of_its_data_resident(programs):
    assert programs.check("patterns", "cycles").stderr == ""


def test_an_order_that_repeats_is_read_ahead_although_it_is_no_scan(programs):
    programs.check("patterns", "shuffled_cycles")


def test_a_block_that_is_always_in_use_stays_resident_and_open_to_the_kernel(programs):
    programs.check("patterns", "hot_table")


def test_a_program_that_jumps_is_told_a_budget_in_which_nothing_moves(programs):
    said = programs.check("patterns", "jumps").stdout
    advised = re.fullmatch(r"tierline: the job is thrashing .* Raise --ram to (\d+)M, .*\n", said)
    assert 256 < int(advised[1]) <= 448
    programs.check("patterns", "bounded_jumps", TIERLINE_RAM=f"{advised[1]}M")


def test_code_that_is_no_longer_used_gives_its_memory_to_data(programs):
    programs.check("cold_code")


def test_a_program_gets_the_descriptor_that_it_has_just_closed(programs):
    programs.check("patterns", "lowest_descriptor")
