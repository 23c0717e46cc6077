"""Loads, generates from and adapts a Llama whose weights are larger than the room for tensors."""

import os
import sys
from pathlib import Path

import peft
import torch
from support.residency import cached_bytes
from support.scenarios import digest, main, note, scenario, stats
from transformers import LlamaConfig, LlamaForCausalLM

MODELS = Path(sys.argv.pop(1))


@scenario
def save():
    """304 MiB, of which the table of embeddings takes 32. Once in shards, and once in bf16."""
    config = LlamaConfig(
        hidden_size=512,
        intermediate_size=2048,
        num_hidden_layers=16,
        num_attention_heads=8,
        num_key_value_heads=4,
        vocab_size=16384,
        eos_token_id=None,
    )
    model = LlamaForCausalLM(config)
    model.save_pretrained(MODELS / "sharded", max_shard_size="100MB")
    model.bfloat16().save_pretrained(MODELS / "single")


def load(name, **options):
    for path in (MODELS / name).glob("*.safetensors"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return LlamaForCausalLM.from_pretrained(MODELS / name, **options)


def note_the_end(name, model, marks):
    cached = sum(map(cached_bytes, (MODELS / name).glob("*.safetensors")))
    note(marks=marks, cached=cached, size=sum(weight.nbytes for weight in model.parameters()))


def generate(name, **options):
    """With the fifth token, each layer's keys and values become large enough to be blocks."""
    model, marks = load(name, **options), []

    class Streamer:
        def put(self, _):
            marks.append(stats())

        def end(self):
            pass

    output = model.generate(
        torch.randint(1000, (1, 252)),
        max_new_tokens=8,
        streamer=Streamer(),
        return_dict_in_generate=True,
        output_logits=True,
    )
    note_the_end(name, model, marks)
    return digest(output.logits)


@scenario
def mapped():
    return generate("sharded")


@scenario
def cast():
    return generate("single", dtype=torch.float32)


@scenario
def lora():
    model = peft.get_peft_model(load("sharded"), peft.LoraConfig(target_modules="all-linear"))
    adapters = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer, marks, losses = torch.optim.AdamW(adapters), [], []
    for batch in torch.randint(1000, (4, 1, 8)):
        loss = model(input_ids=batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        marks.append(stats())
    note_the_end("sharded", model, marks)
    return [losses, digest(adapters)]


if __name__ == "__main__":
    main()
