"""tierline.optim on a device. The oracle is a stock job, where it copies and updates at once."""

import os
import tempfile

import rig
import torch
import torch.distributed.checkpoint as dcp
from rig import CUDA, DEVICE, SEEDS, digest, figures, main, note, other_stream, scenario, stall
from torch import distributed, nn
from torch._C._distributed_c10d import FakeProcessGroup
from torch.distributed.fsdp import fully_shard

import tierline

# A layer in 16 bits is a sixteenth or an eighth of --vram, and large enough to be put off.
WIDTH = 4096 if CUDA else 512


class Layers(nn.Sequential):
    def __init__(self, depth, dtype=torch.bfloat16):
        super().__init__(
            *(nn.Linear(WIDTH, WIDTH, device=DEVICE, dtype=dtype) for _ in range(depth))
        )

    def forward(self, x):
        target = x.flip(1)
        for layer in self:
            x = x + layer(x).tanh() / 4
        return (x - target).float().square().mean()


def batch(dtype=torch.bfloat16):
    return torch.randn(4, WIDTH).to(DEVICE, dtype)


def state_of(optimizer):
    return [each for state in optimizer.state.values() for each in state.values()]


@scenario
def overlap():
    """Notes what crosses the link in each phase of a steady step, in units of all the weights.

    It comes first, since weights lose their copies once pinned memory has run short.
    """
    model, x, moved = Layers(2), batch(), {}
    size = sum(layer.weight.nbytes for layer in model)
    optimizer = tierline.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def phase(name, action):
        before, result, after = figures(), action(), figures()
        if before:
            moved[name] = [
                (after[way] - before[way]) / size for way in ("pinned_written", "pinned_read")
            ]
        return result

    for _ in range(3):
        phase("first", lambda: model(x).backward())
        phase("backward", phase("forward", lambda: model(x)).backward)
        phase("step", lambda: (optimizer.step(), optimizer.zero_grad()))
    note(moved=moved)
    return digest(model.parameters())


@scenario(seeds=SEEDS)
def training():
    """The weights alone are more than --vram. Nothing is read back until the end."""
    model, x, losses = Layers(10 if CUDA else 48), batch(), []
    optimizer = tierline.optim.AdamW(model.parameters(), lr=1e-4, max_grad_norm=0.1)
    for step in range(3):
        for _ in range(1 + step % 2):
            losses.append(model(x))
            losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=step != 1)
    state = state_of(optimizer)
    return {
        "losses": [loss.item() for loss in losses],
        "bits": [digest(model.parameters()), digest(state), optimizer.grad_norm],
        "state": sorted({f"{each.device} {each.dtype}" for each in state}),
    }


@scenario(seeds=SEEDS)
def readers():
    """Each is the first to reach a parameter or its state after a step."""
    model, x = Layers(1), batch()
    optimizer = tierline.optim.AdamW(model.parameters(), lr=1e-2)

    def saved(value):
        with tempfile.TemporaryDirectory(dir=".") as folder:
            tierline.save(value, f"{folder}/saved").result()
            return tierline.load(f"{folder}/saved", "cpu")

    def on_another_stream():
        other_stream().wait_stream(torch.accelerator.current_stream())
        with other_stream():
            return weight.cpu()

    def edited():
        weight.data[::2] = 0.5
        return weight

    def saved_across_a_step():
        with tempfile.TemporaryDirectory(dir=".") as folder:
            done = tierline.save([weight, state["master"]], f"{folder}/saved")
            optimizer.step()
            weight.sum()
            done.result()
            return torch.stack([each.float() for each in tierline.load(f"{folder}/saved", "cpu")])

    def replaced():
        weight.data = torch.ones_like(weight)
        return state["exp_avg"]

    def forked():
        if (child := os.fork()) == 0:
            state["exp_avg"].numpy().tofile("child")
            os._exit(0)
        os.waitpid(child, 0)
        return torch.from_file("child", size=WIDTH**2)

    def pinned():
        tierline.pin(weight)
        return weight

    weight, results = model[0].weight, []
    state = optimizer.state[weight]
    for reader in (
        lambda: weight,
        lambda: torch.from_numpy(state["master"].numpy().copy()),
        lambda: saved(weight),
        lambda: saved(state["exp_avg_sq"]),
        on_another_stream,
        edited,
        saved_across_a_step,
        replaced,
        forked,
        pinned,
        lambda: weight,
    ):
        stall()
        optimizer.zero_grad()
        model(x).backward()
        optimizer.step()
        results.append(digest([reader()]))
    return results


@scenario
def neighbours():
    """All state is in one mapped file, and the job has taken the second weight's address."""
    model, x = Layers(2), batch()
    optimizer = tierline.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for step in range(2):
        model(x).backward()
        if step == 1:
            torch.save(optimizer.state_dict(), "state.pt")
            optimizer.load_state_dict(torch.load("state.pt", mmap=True))
            model[1].weight.data_ptr()
        optimizer.step()
    return digest([*model.parameters(), *state_of(optimizer)])


@scenario
def layouts():
    """Views of one storage, channels_last, a gap between elements, and gradients unlike those."""
    side = WIDTH // 2
    flat, flat_gradient = (torch.randn(2 * side**2 + 5).to(DEVICE) for _ in range(2))
    image = torch.randn(side // 4, side // 4, 4, 4).to(DEVICE, memory_format=torch.channels_last)
    wide = torch.randn(side, 2 * side).to(DEVICE)
    parameters = [
        nn.Parameter(each) for each in (*flat[5:].view(2, side, side), image, wide[:, ::2])
    ]
    gradients = [*flat_gradient[5:].view(2, side, side), image.contiguous(), wide[:, 1::2].t()]
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
    optimizer = tierline.optim.Adam(parameters, amsgrad=True, max_grad_norm=1)
    for _ in range(2):
        optimizer.step()
        flat_gradient.mul_(2)
    return [digest([flat, image, wide]), optimizer.grad_norm]


@scenario
def sharded():
    """Whether FSDP2's parameters get what plain ones do, with a checkpoint after each step."""
    if CUDA:
        distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    else:
        fake = lambda *_: FakeProcessGroup._create_internal(0, 1)  # noqa: E731
        distributed.Backend.register_backend("nothing", fake, devices=[DEVICE.type])
        distributed.init_process_group(
            "nothing", store=distributed.HashStore(), rank=0, world_size=1
        )
    x, results = batch(), []
    for shard in (False, True):
        torch.manual_seed(0)
        model = Layers(2)
        for module in (*model, model) if shard else ():
            fully_shard(module, mesh=distributed.init_device_mesh(DEVICE.type, (1,)))
        optimizer = tierline.optim.AdamW(model.parameters(), max_grad_norm=0.1)
        for _ in range(2):
            model(x).backward()
            optimizer.step()
            optimizer.zero_grad()
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            dcp.save(state, storage_writer=tierline.distributed.Writer("saved"), no_dist=True)
            for each in (*state["model"].values(), *state_of(optimizer)):
                each.zero_()
            dcp.load(state, storage_reader=tierline.distributed.Reader("saved"), no_dist=True)
            optimizer.load_state_dict(state["optimizer"])
            del state, each
        tensors = [
            getattr(each, "_local_tensor", each)
            for each in (*model.parameters(), *state_of(optimizer))
        ]
        results.append([digest(tensors), sum(each.is_cpu for each in tensors)])
        del model, optimizer, tensors
        rig.settle()
    distributed.destroy_process_group()
    return results


if __name__ == "__main__":
    main()
