"""A save of device tensors holds the values of its moment, and holds up only early writes."""


def case(lab, scenario):
    return lab.case("checkpoints.py", scenario, room="tight")


def assert_streamed(saved):
    report = saved.notes["report"]
    assert report["copied_bytes"] * 100 < report["bytes"], report


def test_each_step_is_saved_while_tensors_move(lab):
    saved = case(lab, "while_tensors_move")
    saved.assert_same_while_moving()
    assert len(set(saved.result)) == len(saved.result), saved.result
    assert_streamed(saved)


def test_each_step_is_saved_with_nothing_evicted(lab):
    saved = case(lab, "with_room_to_spare")
    saved.assert_same()
    assert saved.growth("evicted_bytes") == 0, saved.report["after"]
    assert_streamed(saved)


def test_a_load_returns_to_the_device_and_training_goes_on_the_same(lab):
    saved = case(lab, "resumed")
    saved.assert_same_while_moving()
    assert saved.result == {"same": True, "devices": [f"{lab.device}:0"]}


def test_frees_and_unannounced_writes_do_not_reach_a_save(lab):
    case(lab, "freed_or_written_unseen").assert_same()


def test_a_write_on_another_stream_does_not_reach_a_save(lab):
    case(lab, "written_on_another_stream").assert_same()


def test_an_unchanged_tensor_is_not_written_again(lab):
    saved = case(lab, "frozen_base")
    saved.assert_same()
    report = saved.notes["report"]
    assert report["linked_bytes"] == 8 * report["written_bytes"] > 0, report


def test_the_compute_stream_waits_only_for_what_it_writes_before_its_turn(lab):
    lab.needs("sim")
    waited = case(lab, "stalls").notes
    assert abs(waited["reading"]) < 0.01, waited
    assert waited["writing_one"] < 1.01, waited
    assert 1.01 < waited["writing_all"] < 33, waited


def test_ram_holds_while_saving(lab):
    lab.assert_ram_held("checkpoints.py", room="tight")
