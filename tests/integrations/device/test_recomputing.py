"""A cheap result is computed again instead of being moved, and has the bits that it had."""


def recomputed(lab, scenario):
    case = lab.case("recomputing.py", scenario)
    case.assert_same()
    assert case.growth("recomputed_bytes") > 0, case.report["after"]
    return case


def test_casts_activations_and_norms_are_computed_again(lab):
    assert recomputed(lab, "each_operator").notes["moved"] == []


def test_a_result_outlives_any_change_to_its_source(lab):
    recomputed(lab, "sources_change")


def test_a_result_outlives_changes_to_small_operands(lab):
    recomputed(lab, "small_operands_change")


def test_a_source_may_be_written_through_a_pointer_from_before(lab):
    recomputed(lab, "pointer_taken_before_the_operator")


def test_a_freed_source_stays_only_while_it_is_needed(lab):
    assert not recomputed(lab, "freed_sources_go_in_the_end").notes["left"]


def test_another_stream_may_read_the_result_and_overwrite_the_source(lab):
    recomputed(lab, "on_another_stream")


def test_no_mode_sees_or_changes_the_computation(lab):
    recomputed(lab, "under_modes")


def test_a_dropped_tensor_can_be_saved(lab):
    recomputed(lab, "saved")


def test_a_saved_source_is_not_overwritten_before_its_result_is_computed(lab):
    recomputed(lab, "source_saved_and_then_written_on_another_stream")


def test_copies_of_small_operands_take_little_of_the_budget(lab):
    case = recomputed(lab, "many_results_with_a_small_operand")
    assert case.notes["fixed"] < case.report["vram"] / 16


def test_a_result_can_be_read_in_a_budget_that_its_source_no_longer_fits(lab):
    lab.case("recomputing.py", "budget_lowered_below_a_source").assert_same_while_moving()


def test_random_operators_equal_stock(lab):
    recomputed(lab, "at_random")


def test_training_under_autocast_equals_stock(lab):
    recomputed(lab, "mixed_precision")
