"""At a fifth of the device's memory, and with too little of the host's, training equals stock."""


def assert_learns_like_stock(lab, scenario):
    case = lab.case("training.py", scenario, room="tight")
    case.assert_same_through_all_tiers()
    assert case.report["vram"] * 5 <= case.stock.report(scenario)["peak_allocated"]
    assert case.result["losses"][-1] < case.result["losses"][0], case.result
    return case


def test_a_transformer_equals_stock_whatever_the_delays(lab):
    assert_learns_like_stock(lab, "transformer")


def test_a_convolutional_net_equals_stock_whatever_the_delays(lab):
    assert_learns_like_stock(lab, "convnet")


def test_the_first_use_of_each_library_equals_stock(lab):
    lab.case("training.py", "first_use", room="tight").assert_same_while_moving()


def test_repeated_steps_are_foreseen_and_fetched_ahead(lab):
    case = lab.case("training.py", "transformer", room="tight")
    assert case.growth("planned_operators") > 0, case.report["after"]
    assert case.growth("prefetched_bytes") > 0, case.report["after"]


def test_the_device_as_a_whole_never_waits(lab):
    lab.needs("sim")
    assert lab.case("training.py", "transformer", room="tight").notes["device_wide_waits"] == 0


def test_a_foreach_optimizer_may_name_more_than_fits(lab):
    assert_learns_like_stock(lab, "foreach_adamw")


def test_a_fused_optimizer_may_name_more_than_fits(lab):
    assert_learns_like_stock(lab, "fused_adamw")


def test_layers_may_run_on_a_second_stream(lab):
    assert_learns_like_stock(lab, "second_stream")


def test_an_extension_may_overwrite_saved_tensors_unannounced(lab):
    assert_learns_like_stock(lab, "unannounced_kernel")


def test_loss_scaling_skips_the_steps_that_stock_skips(lab):
    case = lab.case("training.py", "loss_scaling", room="tight")
    case.assert_same_through_all_tiers()
    assert [step["scale"] for step in case.result] == [1024, 512, 512, 256, 256], case.result
    assert len({step["weights"] for step in case.result}) == 3, case.result


def test_tensors_may_be_updated_in_any_order_on_two_streams(lab):
    case = lab.case("training.py", "each_wait_left_out", room="tight")
    case.assert_same_through_all_tiers()
    assert case.result[1] == []


def test_leaving_out_any_one_kind_of_wait_is_noticed(lab):
    lab.needs("sim")
    missed = lab.case("training.py", "each_wait_left_out", room="tight").notes["missed"]
    assert {"job waits for arrival", "disk waits for departure"} <= missed.keys(), missed
    assert [kind for kind in missed if not missed[kind]] == []


def test_ram_holds_throughout_training(lab):
    lab.assert_ram_held("training.py", room="tight")
