"""Times how long a save blocks a framework, its own way and Tierline's, in alternation.

Run `dcp` under `torchrun --nproc-per-node 2 --master-addr 127.0.0.1`.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

import tierline

# Given a path, begins a save, and returns what waits for it.
Saver = Callable[[str], Callable[[], object]]
# A name, the optimizer whose step changes the state, the framework's way, and Tierline's.
Case = tuple[str, Any, Saver, Saver]


def _model() -> Any:
    """GPT-2 with 7 layers: 1,020 MiB with AdamW's moments."""
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device("meta"):
        model: Any = GPT2LMHeadModel(GPT2Config(n_layer=7))
    model.to_empty(device="cpu").tie_weights()
    for parameter in model.parameters():
        parameter.data.fill_(1)
    return model


def _optimizer(model: Any) -> Any:
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    return torch.optim.AdamW(model.parameters(), fused=True)


def _dcp(folder: str) -> Iterator[Case]:
    import torch.distributed.checkpoint as dcp
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    from tierline.distributed import Writer

    model = _model()
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (*model.transformer.h, model):
        fully_shard(module, mesh=mesh)
    optimizer = _optimizer(model)
    cached = dcp.FileSystemWriter(folder, cache_staged_state_dict=torch.cuda.is_available())

    def save(writer: Callable[[str], Any], path: str) -> Any:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        return dcp.async_save(state, storage_writer=writer(path)).result

    def theirs(path: str) -> Any:
        cached.reset(path)
        return cached

    yield "dcp.async_save, FSDP2", optimizer, partial(save, theirs), partial(save, Writer)


def _trainer(folder: str) -> Iterator[Case]:
    import transformers

    from tierline.adapters.transformers import Trainer

    model = _model()
    optimizer = _optimizer(model)

    def saver(kind: Any) -> Saver:
        arguments = transformers.TrainingArguments(folder, use_cpu=True)
        trainer = kind(model, arguments, optimizers=(optimizer, None))
        trainer.create_scheduler(1, optimizer)
        optimizer.param_groups[0]["lr"] = 1e-3

        def save(path: str) -> Any:
            arguments.output_dir = path
            trainer._save_checkpoint(model, None)
            return getattr(trainer, "wait_for_checkpoint", tuple)

        return save

    yield "Trainer", optimizer, saver(transformers.Trainer), saver(Trainer)


def _lightning(folder: str) -> Iterator[Case]:
    import lightning

    from tierline.adapters.lightning import CheckpointIO

    module = lightning.LightningModule()
    module.model = _model()
    optimizer = _optimizer(module)

    def saver(plugin: Any) -> Saver:
        trainer = lightning.Trainer(accelerator="cpu", logger=False, plugins=[plugin])
        trainer.strategy.connect(module)
        trainer.strategy.optimizers = [optimizer]

        def save(path: str) -> Any:
            module.trainer = trainer
            trainer.save_checkpoint(f"{path}/last.ckpt", weights_only=False)
            return plugin.teardown

        return save

    plugins = lightning.pytorch.plugins
    background = plugins.AsyncCheckpointIO(plugins.TorchCheckpointIO())
    yield "Lightning", optimizer, saver(plugins.TorchCheckpointIO()), saver(CheckpointIO())
    yield "Lightning's AsyncCheckpointIO", optimizer, saver(background), saver(CheckpointIO())


def _milliseconds(optimizer: Any, saver: Saver, path: str) -> tuple[float, float]:
    """Blocked, and until the save has ended."""
    optimizer.step()
    if dist.is_initialized():
        dist.barrier()
    start = time.perf_counter()
    wait = saver(path)
    blocked = time.perf_counter() - start
    wait()
    ended = time.perf_counter() - start
    shutil.rmtree(path, ignore_errors=True)
    return blocked * 1e3, ended * 1e3


def main() -> None:
    cases = {"dcp": _dcp, "trainer": _trainer, "lightning": _lightning}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frameworks", nargs="+", choices=cases)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", default="/var/tmp", help="on the disk to save to")
    args = parser.parse_args()
    tierline.enable(quiet=True)
    if "dcp" in args.frameworks:
        dist.init_process_group("gloo")
    is_first = not dist.is_initialized() or dist.get_rank() == 0
    show = print if is_first else lambda line: None
    show("| save | blocks | with Tierline | ends | with Tierline |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=args.folder) as own:
        folders = [own]
        if dist.is_initialized():
            dist.broadcast_object_list(folders)
        path = str(Path(folders[0], "saved"))
        for framework in args.frameworks:
            for name, optimizer, *savers in cases[framework](folders[0]):
                rounds = [
                    [_milliseconds(optimizer, saver, path) for saver in savers]
                    for _ in range(args.rounds)
                ]
                times = [
                    f"{statistics.median(each[way][figure] for each in rounds):,.0f} ms"
                    for figure in range(2)
                    for way in range(2)
                ]
                show(f"| {name} | {' | '.join(times)} |")


if __name__ == "__main__":
    main()
