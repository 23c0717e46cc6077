"""Scenarios that look at what the runtime learns, and at where it puts things."""

import safetensors.torch
import torch
from support.models import WIDTH, Stack, next_loss
from support.residency import ballast, cached_bytes, push_out, resident_share, spill_files
from support.scenarios import MIB, TIERED, digest, main, note, scenario, stats
from torch import optim

if TIERED:
    import tierline


@scenario
def steps_and_evaluation():
    """16 layers train, 4 are frozen, and a batch is 0.5 MiB."""
    model = Stack()
    model.layers[-4:].requires_grad_(False)
    optimizer = optim.AdamW(model.parameters())
    losses, moments = [], []

    def step():
        start = stats()
        loss = next_loss(model, batch=128)
        forward = stats()
        loss.backward()
        backward = stats()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        moments.append({"start": start, "forward": forward, "backward": backward, "end": stats()})

    for _ in range(6):
        step()
    with torch.no_grad():
        losses += [next_loss(model, batch=64).item() for _ in range(4)]
        generated = torch.ones(1, WIDTH)
        for _ in range(4):
            generated = torch.cat([generated, model(generated)[-1:]])
    step()
    note(before_evaluation=moments[-2], after_evaluation=moments[-1])
    return [losses, digest([generated, *model.parameters()])]


def table(count, size):
    return [torch.arange(seed, seed + size // 4, dtype=torch.int32) for seed in range(count)]


@scenario
def read_only_passes():
    tensors = table(40, 8 * MIB)
    sums = [[int(tensor.max()) for tensor in tensors] for _ in range(5)]
    if TIERED:
        files = [path for path in spill_files() if path.stat().st_size > 0]
        note(size=320 * MIB, files=len(files), cached=sum(map(cached_bytes, files)))
    return sums


def use_mapped_weights(save, load, path):
    save({f"weight{n}": tensor for n, tensor in enumerate(table(30, 8 * MIB))}, path)
    start = stats()
    weights = load(path)
    sums = [[int(tensor.max()) for tensor in weights.values()] for _ in range(2)]
    note(size=240 * MIB, start=start, read=stats())
    edited = weights["weight3"]
    edited.add_(1)
    push_out(edited)
    return [sums, digest([edited]), digest([load(path)["weight3"]])]


@scenario
def mapped_by_safetensors():
    return use_mapped_weights(safetensors.torch.save_file, safetensors.torch.load_file, "w.st")


@scenario
def mapped_by_torch_load():
    return use_mapped_weights(torch.save, lambda path: torch.load(path, mmap=True), "w.pt")


@scenario
def many_small_tensors():
    tensors = table(4000, 60_000)
    del tensors[::7]
    tensors += table(2000, 24_000)
    for _ in range(2):
        for tensor in tensors:
            tensor.add_(1)
    return digest(tensors)


@scenario
def pinning():
    """Rounded up to a power of two, the pinned tensor would not fit."""
    start = stats()
    [pinned] = table(1, 64 * MIB + 4096)
    push_out(pinned)
    if TIERED:
        tierline.pin(pinned)
        note(size=pinned.nbytes, taken=stats()["tensor_bytes"] - start["tensor_bytes"])
    [loose] = table(1, 8 * MIB)
    ballast(400)
    note(pinned=resident_share(pinned), loose=resident_share(loose))
    return digest([pinned, loose])


@scenario
def pinning_too_much():
    [tensor] = table(1, 320 * MIB)
    if TIERED:
        try:
            tierline.pin(tensor)
        except tierline.TierlineError as error:
            note(refusal=str(error))
    return digest([tensor])


if __name__ == "__main__":
    main()
