"""A raw pointer is good for as long as docs/gpu.md says, whatever other code does meanwhile."""


def moved(lab, scenario):
    lab.case("pointers.py", scenario).assert_same_while_moving()


def test_a_pointer_may_be_taken_anew_in_each_step_with_no_optimizer(lab):
    moved(lab, "taken_anew_in_each_step")


def test_repeating_operators_do_not_end_a_step(lab):
    moved(lab, "kept_while_operators_repeat")


def test_another_threads_step_leaves_a_pointer_good(lab):
    moved(lab, "kept_while_another_thread_steps")


def test_one_call_may_use_a_pointer_on_two_streams(lab):
    moved(lab, "used_on_two_streams_in_one_call")


def test_a_const_pointer_fetches_its_tensor(lab):
    moved(lab, "read_through_a_const_pointer")


def test_a_job_goes_on_after_taking_more_pointers_than_fit(lab):
    moved(lab, "more_pointers_than_fit")


def test_set_may_grow_an_absent_storage(lab):
    moved(lab, "grown_by_set")


def test_large_operators_on_several_threads_take_turns(lab):
    moved(lab, "threads_that_fit_one_at_a_time")


def test_a_lower_budget_takes_effect_at_once(lab):
    moved(lab, "budget_lowered")


def test_a_lower_budget_holds_when_the_tensors_fit_but_their_pages_do_not(lab):
    moved(lab, "budget_lowered_over_scattered_tensors")


def test_a_small_result_is_not_taken_for_the_scratch_that_had_its_address(lab):
    case = lab.case("pointers.py", "small_result_in_the_place_of_scratch")
    case.assert_same()
    assert case.notes["movable"] == 0, case.notes
