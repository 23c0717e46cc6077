"""Training loops of the kinds that have gone wrong under other offloading schemes."""

import os

import torch
from support.models import WIDTH, Stack, next_loss, train, train_step
from support.residency import spill_files
from support.scenarios import TIERED, digest, main, note, scenario, stats
from torch import nn, optim

import tierline


@scenario
def adamw():
    model = Stack()
    optimizer = optim.AdamW(model.parameters(), lr=1e-4)
    history = []
    for _ in range(6):
        torch.manual_seed(1)  # The same batch each time, so that the loss has to fall.
        history.append(train_step(model, optimizer))
    return history


@scenario
def foreach_adamw():
    model = Stack()
    return train(model, optim.AdamW(model.parameters(), amsgrad=True, foreach=True))


@scenario
def fused_adamw():
    model = Stack()
    return train(model, optim.AdamW(model.parameters(), fused=True))


@scenario
def sgd_with_momentum():
    model = Stack()
    return train(model, optim.SGD(model.parameters(), lr=0.1, momentum=0.9, nesterov=True))


@scenario
def host_adamw():
    model = Stack()
    return train(model, tierline.optim.AdamW(model.parameters(), max_grad_norm=0.1))


@scenario
def host_adamw_readers():
    """Each is the first to reach a parameter, its gradient or its state after a step."""
    model = Stack()
    optimizer = tierline.optim.AdamW(model.parameters(), lr=1e-2)
    weights = [layer.weight for layer in model.layers]
    arrays = [each.detach().numpy() for each in weights]

    def written():
        with open("weight", "wb") as file:
            file.write(arrays[1])
        return torch.from_file("weight", size=WIDTH**2)

    def saved():
        tierline.save(optimizer.state[weights[2]], "state").result()
        return tierline.load("state")["exp_avg"]

    def forked():
        if (child := os.fork()) == 0:
            arrays[3].tofile("child")
            os._exit(0)
        os.waitpid(child, 0)
        return torch.from_file("child", size=WIDTH**2)

    def spoiled():
        weights[4].grad.numpy().fill(float("nan"))
        return weights[4]

    results, left = [], []
    for reader in (lambda: torch.tensor(arrays[0].sum()), written, saved, spoiled, forked):
        optimizer.zero_grad()
        next_loss(model).backward()
        optimizer.step()
        results.append(digest([reader()]))
        if TIERED:
            before = stats()["operators"]
            for weight in weights:
                weight.numpy(force=True).ravel()[0].item()
            left.append(stats()["operators"] - before)
    note(updates_left=left)
    return [results, digest(model.parameters())]


@scenario
def adafactor():
    model = Stack()
    return train(model, optim.Adafactor(model.parameters()))


@scenario
def muon():
    # Muon multiplies in bfloat16, which most processors do slowly: it gets two thin matrices.
    thin = nn.Sequential(nn.Linear(WIDTH, 64, bias=False), nn.Linear(64, WIDTH, bias=False))
    rest = Stack()
    optimizers = optim.Muon(thin.parameters(), ns_steps=2), optim.AdamW(rest.parameters())
    return train(nn.Sequential(thin, rest), *optimizers)


class SignMomentum(optim.Optimizer):
    """Writes its state through NumPy and its weights through `.data`."""

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            if not state:
                state["momentum"] = torch.zeros_like(parameter).numpy()
            state["momentum"] *= 0.9
            state["momentum"] += parameter.grad.numpy()
            parameter.data -= 1e-4 * torch.from_numpy(state["momentum"]).sign()


@scenario
def own_optimizer():
    model = Stack()
    return train(model, SignMomentum(model.parameters(), {}))


@scenario
def edits_through_data():
    model = Stack()
    optimizer = optim.AdamW(model.parameters())
    first, second, third = (layer.weight for layer in model.layers[:3])
    edits = (
        lambda: first.data.mul_(0.5),
        lambda: setattr(second, "data", torch.randn_like(second) / 64),
        lambda: third.data.numpy()[::7].fill(0.01),
        lambda: model.layers[-1].load_state_dict(model.layers[0].state_dict()),
    )
    history = []
    for edit in edits:
        edit()
        history.append(train_step(model, optimizer))
    return history


@scenario
def loss_scaling():
    model = Stack()
    optimizer = optim.AdamW(model.parameters(), fused=True)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**10)
    history = []
    for boost in (1, 1e6, 1, 1e6, 1):
        # The gradient passes through fp16, where the boosted ones overflow.
        loss = boost * next_loss(lambda x: model(x).half().float())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        history.append({"scale": scaler.get_scale(), "weights": digest(model.parameters())})
    return history


@scenario
def clipping():
    model = Stack(40)  # The gradients alone do not fit.
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    history = []
    for foreach in (False, True, True):
        next_loss(model).backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.01, foreach=foreach)
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        history.append({"norm": norm.item(), "weights": digest(model.parameters())})
    return history


@scenario
def schedule_and_thaw():
    model = Stack()
    optimizer = optim.AdamW(model.parameters())
    scheduler = optim.lr_scheduler.CosineAnnealingLR(optimizer, 6)
    history = []
    for step in range(6):
        model.layers[:10].requires_grad_(step >= 4)
        history.append(train_step(model, optimizer))
        scheduler.step()
    return history


def footprint():
    figures = stats()
    return {
        "tensors": figures["tensor_bytes"],
        "other": figures["other_bytes"],
        "disk": sum(os.stat(path).st_blocks * 512 for path in spill_files()),
        "spilled": sum(tier["bytes"] for tier in figures["tiers"][1:]),
    }


@scenario
def idle_experts():
    experts = nn.ModuleList(nn.Linear(384, 384) for _ in range(160))
    optimizer = optim.SGD(experts.parameters(), lr=0.01, momentum=0.9)
    losses, footprints = [], []
    for step in range(1000):
        # Each has one turn first, so that all optimizer state exists early.
        expert = experts[step if step < len(experts) else int(torch.randint(len(experts), ()))]
        loss = expert(torch.randn(4, 384)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        if TIERED and step in (399, 999):
            footprints.append(footprint())
    note(footprints=footprints)
    return [losses, digest(experts.parameters())]


if __name__ == "__main__":
    main()
