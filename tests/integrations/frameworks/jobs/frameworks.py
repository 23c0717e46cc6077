"""Trains with the frameworks that jobs use. Only the scenarios with `adapter` know of Tierline."""

import os
import pickle
from functools import partial

import accelerate
import lightning
import peft
import torch
from accelerate.state import AcceleratorState
from lightning.pytorch.callbacks import ModelCheckpoint
from support.models import WIDTH, Stack, next_loss, train
from support.scenarios import TIERED, digest, main, note, scenario
from torch._dynamo.utils import counters
from torch.utils.checkpoint import checkpoint
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

import tierline
from tierline.adapters.lightning import CheckpointIO
from tierline.adapters.transformers import BackgroundCheckpoints
from tierline.adapters.transformers import Trainer as TierlineTrainer

BACKEND = os.environ.get("COMPILER_BACKEND", "aot_eager")
LAYERS = 8  # With gradients and AdamW's state, 128 MiB.

# The compiler loads much on first use, and that must count as memory without tensors.
torch.compile(torch.sin, backend=BACKEND)(torch.ones(1, requires_grad=True)).backward()


def refusal(action):
    try:
        action()
    except tierline.TierlineError as error:
        return str(error)


class Recomputing(Stack):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            for layer in self.layers:
                x = x + checkpoint(lambda x, f=layer: f(x).tanh(), x, use_reentrant=False) / 4
        return x


@scenario
def compiled_with_autocast_and_recomputation():
    counters.clear()
    model = torch.compile(Recomputing(LAYERS), backend=BACKEND, fullgraph=True)
    history = train(model, torch.optim.AdamW(model.parameters()), steps=3)
    return {"history": history, "graphs": counters["stats"]["unique_graphs"]}


@scenario
def accelerated():
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
    model = Stack(LAYERS)
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))

    def step():
        for _ in range(2):
            with accelerator.accumulate(model):
                accelerator.backward(loss := next_loss(model))
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 0.5)
                optimizer.step()
                optimizer.zero_grad()
        return [loss.item(), digest(model.parameters())]

    step()
    accelerator.save_state("accelerated")
    unbroken = step()
    accelerator.load_state("accelerated")
    return {"unbroken": unbroken, "resumed": step()}


def gpt2(width, layers, seed=0):
    torch.manual_seed(seed)
    sizes = {"n_embd": width, "n_layer": layers, "n_head": 4, "n_positions": 16, "vocab_size": 256}
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


def with_lora(model, seed=0):
    torch.manual_seed(seed)
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", lora_dropout=0.1, fan_in_fan_out=True, modules_to_save=["ln_f"]
    )
    return peft.get_peft_model(model, config)


def trainer_for(kind, model, folder, **options):
    AcceleratorState._reset_state(reset_partial_state=True)
    passages = torch.randint(256, (12, 16), generator=torch.Generator().manual_seed(0))
    data = [{"input_ids": tokens, "labels": tokens} for tokens in passages]
    usual = {"max_steps": 4, "save_steps": 2, "logging_steps": 1, "learning_rate": 1e-3}
    arguments = TrainingArguments(
        folder, per_device_train_batch_size=2, use_cpu=True, disable_tqdm=True, **usual | options
    )
    return kind(model=model, args=arguments, train_dataset=data, eval_dataset=data[:2])


def trained(kind, model, folder, resume=None, **options):
    trainer = trainer_for(kind, model, folder, **options)
    trainer.train(resume_from_checkpoint=resume)
    return {
        "losses": [each["loss"] for each in trainer.state.log_history if "loss" in each],
        "weights": digest(model.parameters()),
        "best": os.path.basename(trainer.state.best_model_checkpoint or ""),
        "kept": sorted(os.listdir(folder)),
    }


@scenario
def lora():
    model = gpt2(WIDTH, 3)
    model.gradient_checkpointing_enable()
    return trained(Trainer, with_lora(model), "lora", max_steps=2)


@scenario
def trainer_adapter():
    """A stock job has only the unbroken run, and with the stock Trainer."""
    if not TIERED:
        return trained(Trainer, gpt2(512, 3), "trainer")
    unbroken = trained(TierlineTrainer, gpt2(512, 3), "trainer")
    note(resumed=trained(TierlineTrainer, gpt2(512, 3, 1), "again", "trainer/checkpoint-2"))
    return unbroken


@scenario
def trainer_adapter_options():
    kind = TierlineTrainer if TIERED else Trainer
    tiny, lora = partial(gpt2, 32, 1), lambda seed=0: with_lora(gpt2(32, 1), seed)
    # The loss falls, so the best is the first.
    best = {"load_best_model_at_end": True, "eval_strategy": "steps", "eval_steps": 1}
    best |= {"metric_for_best_model": "loss", "greater_is_better": True, "save_steps": 1}
    found = {
        "limit": trained(kind, tiny(), "limit", save_steps=1, save_total_limit=2),
        "best": trained(kind, tiny(), "best", save_total_limit=2, **best),
        "only_best": trained(kind, lora(), "only_best", save_total_limit=1, **best),
        "lora": trained(kind, lora(), "adapter", save_steps=3),
        "lora_resumed": trained(kind, lora(1), "adapter2", "adapter/checkpoint-3", save_steps=3),
        "last": trained(kind, tiny(1), "limit", True, max_steps=6),
        "only_model": trained(kind, tiny(), "only_model", save_only_model=True),
        "from_only_model": trained(kind, tiny(1), "only_model", True, max_steps=6),
        "stock": trained(Trainer, tiny(), "stock"),
        "from_stock": trained(kind, tiny(1), "stock", True, max_steps=6),
        "over_stock": trained(kind, tiny(2), "stock"),
        "over_ours": trained(Trainer, tiny(3), "stock", max_steps=2),
        "from_the_later": trained(kind, tiny(1), "stock", "stock/checkpoint-2", max_steps=3),
    }
    if TIERED:
        (two := lora()).add_adapter("second", two.active_peft_config)
        pushing = trainer_for(kind, tiny(), "refused")
        pushing.args.push_to_hub = True
        trainers = {"adapters": trainer_for(kind, two, "refused"), "push_to_hub": pushing}
        averaging = type("Averaging", (Trainer,), {"_load_from_checkpoint": lambda *_: None})
        mixed = type("Mixed", (BackgroundCheckpoints, averaging), {})
        trainers["Averaging._load_from_checkpoint"] = trainer_for(mixed, tiny(), "refused")
        note(refusals={name: refusal(each.train) for name, each in trainers.items()})
        blocked = trainer_for(kind, tiny(), "blocked")
        open("blocked/checkpoint-2", "x").close()
        note(failure=refusal(blocked.train))
    return found


class Module(lightning.LightningModule):
    def __init__(self, layers, seed):
        super().__init__()
        self.save_hyperparameters()
        torch.manual_seed(seed)
        self.stack = Stack(layers)

    def training_step(self, x):
        self.log("loss", loss := (self.stack(x) - x.flip(1)).square().mean())
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


def fitted(folder, plugins, layers=LAYERS, epochs=3, resume=None, others=(), **options):
    module = Module(layers, seed=int(resume is not None))
    data = torch.randn(8, WIDTH, generator=torch.Generator().manual_seed(0))
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        gradient_clip_val=0.5,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=[ModelCheckpoint(folder, "{epoch}", **options), *others],
        plugins=plugins,
    )
    trainer.fit(module, torch.utils.data.DataLoader(data, batch_size=8), ckpt_path=resume)
    return {"weights": digest(module.parameters()), "kept": sorted(os.listdir(folder))}


def fitted_and_resumed(folder, plugins):
    unbroken = fitted(folder, plugins, every_n_epochs=2)
    resumed = fitted(folder, plugins, resume=f"{folder}/epoch=1.ckpt", every_n_epochs=2)
    return {"unbroken": unbroken, "resumed": resumed}


@scenario
def lightning_as_it_is():
    return fitted_and_resumed("lightning", [])


@scenario
def lightning_adapter():
    return fitted_and_resumed("plugin", [CheckpointIO()]) if TIERED else None


@scenario
def lightning_adapter_options():
    plugins = [pickle.loads(pickle.dumps(CheckpointIO()))] if TIERED else []
    top = {"monitor": "loss", "save_top_k": 2, "save_last": True}
    found = {
        "top": fitted("top", plugins, 1, **top),
        "last": fitted("top", plugins, 1, epochs=5, resume="last", **top),
        "link": fitted("link", plugins, 1, save_last="link"),
        "from_link": fitted("link", plugins, 1, epochs=4, resume="link/last.ckpt"),
        # The loss falls, so this one keeps the first, under a name that the other wants too.
        "two": fitted(
            "two",
            plugins,
            1,
            others=[ModelCheckpoint("two", "{epoch}")],
            monitor="loss",
            mode="max",
        ),
        "stock": fitted("files", [], 1),
        "from_stock": fitted("files", plugins, 1, epochs=4, resume="files/epoch=2.ckpt"),
    }
    if TIERED:
        plugin = CheckpointIO()
        note(refusal=refusal(partial(plugin.save_checkpoint, {}, "refused", {"key": 1})))
        plugin.save_checkpoint({}, "older")
        plugin.save_checkpoint({}, "files/epoch=2.ckpt")  # A file is in the way.
        failure = refusal(lambda: (plugin.remove_checkpoint("older"), plugin.teardown()))
        note(failure=failure, older_stays=tierline.load("older") == {})
    return found


if __name__ == "__main__":
    main()
