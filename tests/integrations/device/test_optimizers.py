"""tierline.optim puts a device's updates off, and nobody can tell."""


def case_of(lab, scenario):
    case = lab.case("optimizers.py", scenario, room="tight")
    case.assert_same_while_moving()
    return case


def test_training_through_all_tiers_equals_updates_made_at_once(lab):
    case = case_of(lab, "training")
    case.assert_same_through_all_tiers()
    assert case.result["losses"][-1] < case.result["losses"][0], case.result
    assert case.result["state"] == ["cpu torch.float32"]


def test_gradients_leave_in_the_last_backward_pass_and_weights_arrive_in_the_next_forward(lab):
    moved = case_of(lab, "overlap").notes["moved"]
    assert moved == {"first": [0, 1], "forward": [0, 0], "backward": [1, 0], "step": [0, 0]}, moved


def test_every_reader_sees_the_finished_update(lab):
    digests = case_of(lab, "readers").result
    assert len(set(digests)) == len(digests)


def test_an_update_that_cannot_wait_may_lie_beside_one_that_does(lab):
    case_of(lab, "neighbours")


def test_parameters_and_gradients_may_have_any_layout(lab):
    case_of(lab, "layouts")


def test_fsdp2s_shards_are_updated_like_plain_parameters(lab):
    plain, sharded = case_of(lab, "sharded").result
    assert plain == sharded
    assert sharded[1] == 4 * 4


def test_ram_holds_throughout(lab):
    lab.assert_ram_held("optimizers.py", room="tight")
