"""A device tensor behaves as in stock wherever its bytes are, and the allocator keeps its ways."""

import re

PAGE = 4096


def moved(lab, scenario):
    case = lab.case("storages.py", scenario)
    case.assert_same_while_moving()
    return case


def test_a_pinned_copy_takes_its_own_size_to_the_page(lab):
    notes = moved(lab, "copy_just_over_a_power_of_two").notes
    assert notes["size"] <= notes["taken"] < notes["size"] + PAGE, notes


def test_a_view_may_be_in_use_on_another_stream_while_its_base_moves(lab):
    moved(lab, "view_on_another_stream")


def test_a_storage_may_be_resized_to_nothing_and_back(lab):
    moved(lab, "resized_to_nothing_and_back")


def test_taking_the_address_of_an_absent_tensor_fetches_it(lab):
    moved(lab, "kernel_on_an_absent_tensor")


def test_storages_report_distinct_and_stable_addresses(lab):
    result = moved(lab, "identities").result
    assert (result["distinct"], result["stable"], result["shared_by_a_view"]) == (48, True, True)


def test_more_than_fits_may_be_pickled_and_copied(lab):
    assert moved(lab, "pickled_and_copied").result == [True] * 3


def test_a_dlpack_export_stays_the_same_memory(lab):
    moved(lab, "exported_by_dlpack")


def test_the_address_of_a_pinned_tensor_may_be_kept_across_steps(lab):
    moved(lab, "pinned_by_hand")


def test_a_huge_tensor_that_is_never_touched_costs_nothing(lab):
    case = lab.case("storages.py", "huge_and_untouched")
    case.assert_same()
    assert case.growth("pinned_written") < lab.profile.vram, case.report["after"]


def test_an_operator_that_cannot_fit_is_named_with_a_budget_that_suffices(lab):
    case = lab.case("storages.py", "too_large_for_one_operator")
    case.assert_same()
    refusal, vram = case.notes["refusal"], lab.profile.vram
    assert refusal.startswith(f"tierline: out of memory on {lab.device}"), refusal
    assert "aten::mul" in refusal, refusal
    assert case.notes["reserved_until_then"] <= vram, case.notes
    needed = float(re.search(r"needs ([\d.]+) MiB", refusal)[1]) * 2**20
    assert abs(needed / (vram * 9 / 8) - 1) < 0.02, refusal
    assert needed <= case.report["vram"] <= needed * 1.5, refusal


def test_memory_stats_and_empty_cache_keep_working(lab):
    case = moved(lab, "allocator_figures")
    allocated, reserved = case.notes["full"]
    assert lab.profile.vram / 2 < allocated <= reserved <= lab.profile.vram, case.notes
    assert case.notes["end"] == case.notes["start"], case.notes


def test_loader_workers_may_fork_while_tensors_move(lab):
    moved(lab, "loader_with_workers")


def test_ram_holds_throughout_the_use_of_storages(lab):
    lab.assert_ram_held("storages.py")
