"""Compiled code, collectives and graphs give stock's results while other tensors move."""


def moved(lab, scenario):
    case = lab.case("features.py", scenario)
    case.assert_same_while_moving()
    return case


def test_compiled_graphs_find_their_operands(lab):
    moved(lab, "compiled")


def test_a_custom_function_is_still_compiled_whole(lab):
    moved(lab, "compiled_function")


def test_collectives_find_and_keep_their_operands(lab):
    case = moved(lab, "collectives")
    if lab.device == "sim":
        assert case.notes["stayed"], "this group does not say when it is done"


def test_collectives_let_go_of_their_operands_when_they_end(lab):
    moved(lab, "collectives_above_the_budget")


def test_a_batch_of_collectives_keeps_its_operands(lab):
    moved(lab, "batched_collective")


def test_gradient_buckets_may_exceed_the_budget_together(lab):
    moved(lab, "buckets_above_the_budget")


def test_distributed_data_parallel_equals_stock(lab):
    moved(lab, "data_parallel")


def test_fully_sharded_data_parallel_equals_stock(lab):
    moved(lab, "fully_sharded")


def test_a_full_arena_does_not_make_the_budget_too_small(lab):
    lab.needs("sim")
    case = moved(lab, "beside_a_full_arena")
    assert case.notes["full"]["pinned_peak"] > lab.profile.roomy / 2


def test_a_cuda_graph_is_replayed_on_the_tensors_that_it_captured(lab):
    lab.needs("cuda")
    *_, follows_its_input = moved(lab, "captured_graph").result
    assert follows_its_input
