"""torch.compile traces with fake tensors and runs whole graphs; neither may notice Tierline."""


def test_a_compiled_model_gives_stock_results_from_one_graph(runner):
    pair = runner.pair("compiled.py")
    pair.assert_same_while_moving("compiled")
    pair.tiered.assert_kept_its_budget()
    assert pair.tiered.result("compiled")["graphs"] == 1
