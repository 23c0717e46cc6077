"""A model three times the size of --vram is saved as stock saves it, byte for byte."""


def saved_like_stock(lab, scenario):
    case = lab.case("saving.py", scenario)
    case.assert_same_while_moving()
    return case.result


def assert_whole(lab, model, files):
    assert model["bytes"] >= 3 * lab.profile.vram, model
    assert model["on_device"] and model["tied"], model
    assert files["tensors"] == model["parameters"], (model, files)


def test_a_large_model_arrives_by_to_and_is_saved_whole(lab):
    result = saved_like_stock(lab, "moved_by_to")
    assert_whole(lab, result, result)


def test_a_large_model_arrives_by_device_map_and_is_saved_whole(lab):
    result = saved_like_stock(lab, "loaded_by_device_map")
    assert_whole(lab, result, result)


def test_accelerate_saves_every_tensor_and_loads_it_back(lab):
    result = saved_like_stock(lab, "accelerate_state")
    assert_whole(lab, result, result)
    assert result["resumed"] == result["unbroken"], result


def test_a_resumed_trainer_equals_the_unbroken_one(lab):
    result = saved_like_stock(lab, "trainer_resumes")
    unbroken, resumed = result["unbroken"], result["resumed"]
    assert_whole(lab, resumed, result["checkpoint"])
    assert (unbroken["steps"], resumed["steps"]) == ([1, 2, 3], [3]), result
    assert resumed["weights"] == unbroken["weights"], result


def test_ram_holds_from_loading_to_the_last_save(lab):
    lab.assert_ram_held("saving.py")
