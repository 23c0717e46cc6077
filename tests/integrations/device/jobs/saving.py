"""A model three times the size of --vram arrives, is saved in the usual ways, and resumes."""

import functools
import hashlib
import json
import shutil
from pathlib import Path

import torch
import transformers
from accelerate import Accelerator
from rig import CUDA, DEVICE, digest, main, scenario
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

WIDTH = 1024 if CUDA else 256
CONFIG = LlamaConfig(
    vocab_size=512,
    hidden_size=WIDTH,
    intermediate_size=2 * WIDTH,
    num_hidden_layers=20 if CUDA else 10,
    num_attention_heads=4,
    tie_word_embeddings=True,
    use_cache=False,
)
PASSAGES = torch.randint(CONFIG.vocab_size, (8, 16), generator=torch.Generator().manual_seed(1))

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@functools.cache
def source():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(2)
        LlamaForCausalLM(CONFIG).save_pretrained("source")
    return "source"


def load():
    # The hub's kernels know only a fixed list of devices.
    options = {"device_map": {"": DEVICE}, "use_kernels": False}
    return LlamaForCausalLM.from_pretrained(source(), **options).train()


def file_hash(path):
    summary = hashlib.sha1()
    with open(path, "rb") as file:
        while piece := file.read(1 << 20):
            summary.update(piece)
    return summary.hexdigest()


def saved(folder, *others):
    """The names of the weights in a folder, and hashes of its files. Removes the folder."""
    with open(Path(folder, "model.safetensors"), "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    files = {name: file_hash(Path(folder, name)) for name in ("model.safetensors", *others)}
    shutil.rmtree(folder)
    return {"tensors": len(header.keys() - {"__metadata__"}), "files": files}


def describe(model):
    parameters = list(model.parameters())
    return {
        "bytes": sum(parameter.nbytes for parameter in parameters),
        "parameters": len(parameters),
        "on_device": all(parameter.device == DEVICE for parameter in parameters),
        "tied": model.lm_head.weight is model.model.embed_tokens.weight,
    }


def step(model, optimizer, number):
    tokens = PASSAGES[number, None].to(DEVICE)
    loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


def step_and_save(model):
    loss = step(model, torch.optim.SGD(model.parameters(), lr=0.1), 0)
    model.save_pretrained("saved")
    torch.save(model.state_dict(), "saved/weights.pt")
    return describe(model) | saved("saved", "weights.pt") | {"loss": loss}


@scenario
def moved_by_to():
    return step_and_save(LlamaForCausalLM.from_pretrained(source()).to(DEVICE))


@scenario
def loaded_by_device_map():
    return step_and_save(load())


@scenario
def accelerate_state():
    accelerator, model = Accelerator(), load()
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
    step(model, optimizer, 0)
    accelerator.save_state("state")
    unbroken = [step(model, optimizer, 1), digest(model.parameters())]
    accelerator.load_state("state")
    resumed = [step(model, optimizer, 1), digest(model.parameters())]
    outcome = describe(model) | saved("state", "optimizer.bin")
    accelerator.free_memory()
    return outcome | {"unbroken": unbroken, "resumed": resumed}


def run_trainer(checkpoint=None):
    arguments = TrainingArguments(
        output_dir="trainer",
        max_steps=3,
        save_strategy="no",
        per_device_train_batch_size=2,
        disable_tqdm=True,
    )
    data = [{"input_ids": tokens, "labels": tokens} for tokens in PASSAGES]
    steps = SaveOnce()
    trainer = Trainer(model=load(), args=arguments, train_dataset=data, callbacks=[steps])
    trainer.train(resume_from_checkpoint=checkpoint)
    weights = digest(trainer.model.parameters())
    return describe(trainer.model) | {"weights": weights, "steps": steps.seen}


class SaveOnce(transformers.TrainerCallback):
    def __init__(self):
        self.seen = []

    def on_step_end(self, args, state, control, **_):
        self.seen.append(state.global_step)
        control.should_save = state.global_step == 2


@scenario
def trainer_resumes():
    unbroken, resumed = run_trainer(), run_trainer("trainer/checkpoint-2")
    checkpoint = saved("trainer/checkpoint-2", "optimizer.pt")
    return {"unbroken": unbroken, "resumed": resumed, "checkpoint": checkpoint}


if __name__ == "__main__":
    main()
