"""<tierline/optim.h> beside libtorch's own optimizers."""

import torch

import tierline
from tests.integrations.commands import call


def test_they_follow_libtorchs_exchange_states_with_them_and_refuse_by_name(train, tmp_path):
    refused = call(train, "--host-optimizers", tmp_path)
    assert (refused.returncode, "not float64" in refused.stdout) == (1, True), refused.stderr
    for name in ("adam", "adamw", "sgd"):
        found = tierline.load(tmp_path / name)
        start, *_, last_gradient = found["values"].float()
        assert (found["stock"] - start).abs().mean() > 0.01
        # Where Adam's gradient and decay cancel, it divides one rounding error by another.
        assert (found["single"] - found["stock"]).abs().mean() < 1e-6
        assert abs(found["norm"] / last_gradient.double().norm() - 1) < 1e-6
        master = found["state"]["state"][0]["master"]
        assert (master - found["stock"]).abs().mean() < 1e-6
        assert torch.equal(found["half"], master.bfloat16())
