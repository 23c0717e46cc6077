"""tierline.optim beside torch.optim, in this process and without `enable`."""

import copy
import pickle
import sys

import pytest
import torch
from torch import nn

import tierline
from tests.integrations.commands import TIERLINE, output

pytestmark = pytest.mark.usefixtures("plugin_built")

RULES = [
    ("AdamW", {"lr": 1e-2, "weight_decay": 0.1}),
    ("AdamW", {"lr": torch.tensor(1e-2), "amsgrad": True, "maximize": True}),
    ("Adam", {"lr": 1e-2, "weight_decay": 0.1, "betas": (0.8, 0.9)}),
    ("SGD", {"lr": 0.1, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
]


def draw(size, seed, dtype=torch.float32):
    return torch.randn(size, generator=torch.Generator().manual_seed(seed)).to(dtype)


def stepped(make, start, steps=range(1, 6), gradient_dtype=torch.float32):
    parameter = nn.Parameter(start.clone())
    optimizer = make([parameter])
    for seed in steps:
        parameter.grad = draw(start.shape, seed, gradient_dtype).to(start.dtype)
        optimizer.step()
    return parameter, optimizer


def maker(library, name, **options):
    return lambda parameters: getattr(library, name)(parameters, **options)


@pytest.mark.parametrize(("name", "options"), RULES)
def test_each_rule_is_as_close_to_double_precision_as_torchs(name, options):
    start = draw(70_001, 0)
    exact, _ = stepped(maker(torch.optim, name, **options), start.double())
    theirs, _ = stepped(maker(torch.optim, name, **options), start)
    ours, _ = stepped(maker(tierline.optim, name, **options), start)
    assert 0 < (ours - exact).norm() <= 1.25 * (theirs - exact).norm()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_weights_follow_fp32_masters_and_edits_survive(dtype):
    make, start = maker(tierline.optim, "AdamW", lr=1e-5), draw(1001, 0, dtype)
    single, _ = stepped(make, start.float(), gradient_dtype=dtype)
    half, optimizer = stepped(make, start, gradient_dtype=dtype)
    assert torch.equal(optimizer.state[half]["master"], single)
    assert torch.equal(half, single.to(dtype))
    half.data[:10] = 7
    optimizer.step()
    assert half[:10].tolist() == [7] * 10


def test_no_bit_depends_on_the_number_of_threads():
    make, results = maker(tierline.optim, "AdamW", max_grad_norm=1.0), []
    before = torch.get_num_threads()
    for threads in (1, 3):
        torch.set_num_threads(threads)
        parameter, optimizer = stepped(make, draw(300_007, 0))
        results.append((parameter.tolist(), optimizer.grad_norm))
    torch.set_num_threads(before)
    assert results[0] == results[1]


def losses(make, steps=200, clip=None, scaler=None):
    """With groups, a scheduler, accumulation, a frozen layer that thaws, and channels_last."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(16, 1))
    model.to(memory_format=torch.channels_last)[0].requires_grad_(False)
    optimizer = make(
        [{"params": model[0].parameters(), "lr": 3e-3}, {"params": model[3].parameters()}]
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    scaler, curve = scaler or torch.amp.GradScaler("cpu", enabled=False), []
    for step in range(steps):
        model[0].requires_grad_(step >= 3)
        for images in torch.randn(2, 8, 3, 4, 4):
            loss = (model(images)[:, 0] - images.mean((1, 2, 3))).square().mean()
            scaler.scale(loss * (1e38 if step == 5 and scaler.is_enabled() else 1)).backward()
        if clip:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        optimizer.zero_grad()
        curve.append(loss.item())
    return torch.tensor(curve, dtype=torch.float64)


@pytest.mark.parametrize(("name", "options"), [("AdamW", {}), ("SGD", {"momentum": 0.9})])
def test_200_steps_stay_as_close_to_torch_as_its_kernels_do_to_each_other(name, options):
    options = options | {"lr": 1e-2}
    foreach = losses(maker(torch.optim, name, foreach=True, **options))
    fused = losses(maker(torch.optim, name, fused=True, **options))
    ours = losses(maker(tierline.optim, name, **options))
    assert ours[-20:].mean() < ours[:20].mean() / 4
    # Where torch's two agree to the bit, a few units in the losses' last place remain.
    spread = max(2 * (foreach - fused).norm(), 4 * 2**-23 * foreach.norm())
    assert (ours - foreach).norm() <= spread


def test_clipping_and_an_overflow_in_loss_scaling_act_as_in_torch():
    scalers = [torch.amp.GradScaler("cpu", init_scale=1024.0) for _ in range(3)]
    theirs = losses(maker(torch.optim, "SGD", lr=0.5), 20, 0.1, scalers[0])
    inside = losses(maker(tierline.optim, "SGD", lr=0.5, max_grad_norm=0.1), 20, None, scalers[1])
    outside = losses(maker(tierline.optim, "SGD", lr=0.5), 20, 0.1, scalers[2])
    torch.testing.assert_close(inside, theirs, rtol=1e-4, atol=0)
    torch.testing.assert_close(outside, theirs, rtol=1e-4, atol=0)
    assert [scaler.get_scale() for scaler in scalers] == [512] * 3


@pytest.mark.parametrize(
    ("dtype", "options", "left"),
    [(torch.float32, {}, 1), (torch.float32, {"fused": True}, 8), (torch.float16, {}, 8)],
)
def test_the_scaler_unscales_as_for_torchs_optimizer_unless_it_cannot(dtype, options, left):
    weight = nn.Parameter(torch.ones(4, dtype=dtype))
    optimizer = copy.deepcopy(tierline.optim.SGD([weight], lr=0.5, **options))
    (weight,) = optimizer.param_groups[0]["params"]
    scaler = torch.amp.GradScaler("cpu", init_scale=8.0)
    scaler.scale(weight.sum()).backward()
    scaler.step(optimizer)
    assert (weight.tolist(), weight.grad.tolist()) == ([0.5] * 4, [left] * 4)


@pytest.mark.parametrize(("name", "options"), RULES)
def test_a_state_passes_to_torch_and_back(name, options):
    unbroken, _ = stepped(maker(torch.optim, name, **options), draw(50, 0), range(1, 4))
    parameter, state = nn.Parameter(draw(50, 0)), None
    for seed, library in enumerate((tierline.optim, torch.optim, tierline.optim), start=1):
        optimizer = maker(library, name, **options)([parameter])
        if state:
            optimizer.load_state_dict(state)
        parameter.grad = draw(50, seed)
        optimizer.step()
        state = copy.deepcopy(optimizer.state_dict())
    torch.testing.assert_close(parameter, unbroken)


def test_a_16_bit_run_resumes_to_the_bit_from_a_checkpoint_or_a_pickle(tmp_path):
    make = maker(tierline.optim, "AdamW", max_grad_norm=0.5)
    parameter, optimizer = stepped(make, draw(50, 0, torch.bfloat16))
    tierline.save(optimizer.state_dict(), tmp_path / "state").result()
    loaded = make([nn.Parameter(parameter.detach().clone())])
    loaded.load_state_dict(tierline.load(tmp_path / "state"))
    masters = []
    for each in (optimizer, loaded, pickle.loads(pickle.dumps(optimizer))):
        (own,) = each.param_groups[0]["params"]
        own.grad = draw(50, 9, torch.bfloat16)
        each.step()
        masters.append(each.state[own]["master"].tolist())
    assert masters[0] == masters[1] == masters[2]


def test_sgd_takes_sparse_gradients_and_parameters_with_gaps():
    results = []
    for library in (torch.optim, tierline.optim):
        table, whole = nn.Embedding.from_pretrained(draw((9, 4), 0), False, sparse=True), draw(8, 1)
        part = nn.Parameter(whole[::2])
        optimizer = library.SGD([table.weight, part], lr=0.1, momentum=0.5)
        for row in range(3):
            if row == 2:  # With torch's state, which is sparse.
                state, optimizer = optimizer.state_dict(), tierline.optim.SGD([table.weight, part])
                optimizer.load_state_dict(state)
            optimizer.zero_grad()
            optimizer.step(lambda: (table(torch.tensor([row, 5])) @ part).sum().backward())  # noqa: B023
        results.append((table.weight, whole))
    torch.testing.assert_close(*results)


def test_autograd_notices_a_step_between_forward_and_backward():
    parameter, optimizer = stepped(maker(tierline.optim, "SGD"), draw(5, 0))
    loss = parameter.square().sum()
    optimizer.step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_what_is_not_implemented_is_refused_by_name_and_changes_nothing():
    first, second = nn.Parameter(draw(5, 0)), nn.Parameter(draw(5, 0, torch.float64))
    for option in ("capturable", "differentiable"):
        with pytest.raises(tierline.TierlineError, match=option):
            tierline.optim.AdamW([first], **{option: True})
    with pytest.raises(ValueError, match="max_grad_norm"):
        tierline.optim.SGD([first], max_grad_norm=0)
    with pytest.raises(tierline.TierlineError, match="all groups"):
        tierline.optim.SGD([{"params": [first], "max_grad_norm": 1}])
    first.grad, second.grad = torch.ones_like(first), torch.ones_like(second)
    with pytest.raises(tierline.TierlineError, match="float64"):
        tierline.optim.AdamW([first, second]).step()
    assert torch.equal(first, draw(5, 0))
    first.grad = first.grad.to_sparse()
    with pytest.raises(tierline.TierlineError, match="sparse"):
        tierline.optim.Adam([first]).step()


def test_host_optimizer_swaps_them_into_an_unchanged_script():
    script = """
import copy, inspect, torch
from torch.optim.adamw import AdamW

class Own(torch.optim.SGD):
    pass

weight = torch.nn.Parameter(torch.ones(4, dtype=torch.bfloat16))
makers = AdamW, torch.optim.Adam, torch.optim.SGD, Own, torch.optim.RMSprop
made = [make([weight], lr=0.5) for make in makers]
print(*(type(each).__module__ for each in [*made, copy.deepcopy(made[0])]))
assert all(map(isinstance, made, makers))
assert list(inspect.signature(AdamW).parameters)[:3] == ["params", "lr", "betas"]

import tierline
tierline.enable(host_optimizer=False)
assert type(AdamW([weight])) is AdamW
"""
    modules = output(TIERLINE, "run", "--host-optimizer", "--", sys.executable, "-c", script)
    ours = "tierline.optim"
    assert modules.split() == [ours, ours, ours, "__main__", "torch.optim.rmsprop", ours]
