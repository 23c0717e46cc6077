"""Compiled code, collectives and graphs give stock's results while other tensors move."""


def moved(lab, scenario):
    case = lab.case("features.py", scenario)
    case.assert_same_while_moving()
    return case


def test_compiled_graphs_find_their_operands(lab):
    moved(lab, "compiled")


def test_a_custom_function_is_still_compiled_whole(lab):
    moved(lab, "compiled_function")


def test_the_host_optimizer_keeps_its_state_off_the_device(lab):
    case = lab.case("features.py", "host_optimizer")
    case.assert_same()
    (first, second), places = case.result
    assert first[0] == first[1] != second[0] == second[1]
    assert places == ["cpu"]


def test_collectives_find_and_keep_their_operands(lab):
    *_, stayed = moved(lab, "collectives").result
    assert stayed


def test_distributed_data_parallel_equals_stock(lab):
    moved(lab, "data_parallel")


def test_fully_sharded_data_parallel_equals_stock(lab):
    moved(lab, "fully_sharded")


def test_a_cuda_graph_is_replayed_on_the_tensors_that_it_captured(lab):
    lab.needs("cuda")
    *_, follows_its_input = moved(lab, "captured_graph").result
    assert follows_its_input
