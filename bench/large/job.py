"""Saves, generates from or trains a Llama with random weights, and prints what happened as JSON.

An ordinary PyTorch script, but for the choice of Tierline's optimizer.
"""

import hashlib
import json
import os
import sys
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

sys.path.insert(0, str(Path(__file__).parents[1]))
from large import peer

Figures = dict[str, Any]


class Meter:
    """The time and the disk traffic between marks, as the kernel counts it for this process."""

    def __init__(self) -> None:
        self._excused = 0.0
        self._marks: list[dict[str, float]] = []

    def excuse(self, seconds: float) -> None:
        self._excused += seconds

    def mark(self) -> None:
        counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
        self._marks.append(
            {
                "step_seconds": time.perf_counter() - self._excused,
                "step_read_bytes": int(counts["read_bytes"]),
                "step_written_bytes": int(counts["write_bytes"]),
            }
        )

    def figures(self) -> Figures:
        spans = list(pairwise(self._marks))
        return {name: [end[name] - start[name] for start, end in spans] for name in self._marks[0]}

    # As a streamer, which `generate` gives the prompt and then each token.
    def put(self, _tokens: torch.Tensor) -> None:
        self.mark()

    def end(self) -> None:
        pass


def save(folder: Path, reduced: bool) -> Figures:
    """1.63B parameters in fp32, or a sixteenth of that: TinyLlama's layer, 34 times."""
    width = 512 if reduced else 2048
    config = LlamaConfig(
        hidden_size=width,
        intermediate_size=width * 11 // 4,
        num_hidden_layers=34,
        num_attention_heads=width // 64,
        num_key_value_heads=width // 512,
        vocab_size=4000 if reduced else 32000,
        eos_token_id=None,
    )
    model = LlamaForCausalLM(config)
    model.save_pretrained(folder, max_shard_size="2GB")
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
    return {
        "parameters": model.num_parameters(),
        "weight_bytes": sum(weight.nbytes for weight in model.parameters()),
        "table_bytes": model.get_input_embeddings().weight.nbytes,
    }


def generate(folder: Path, tokens: int, accelerate: Figures | None = None) -> Figures:
    """Greedily, after a prompt of 32 tokens. The first step is the prompt's."""
    meter = Meter()
    if accelerate is None:
        model = LlamaForCausalLM.from_pretrained(folder)
    else:
        model = peer.load(folder, **accelerate, excuse=meter.excuse)
    output = model.generate(
        torch.randint(model.config.vocab_size, (1, 32)),
        max_new_tokens=tokens,
        streamer=meter,
        return_dict_in_generate=True,
        output_logits=True,
    )
    logits = hashlib.sha256(torch.cat(output.logits).numpy()).hexdigest()
    return {"logits": logits, **meter.figures()}


def train(folder: Path, steps: int, tokens: int, optimizer: str) -> Figures:
    """Every parameter, on one batch again and again."""
    model = LlamaForCausalLM.from_pretrained(folder).train()
    if optimizer == "tierline":
        import tierline

        adamw = tierline.optim.AdamW(model.parameters(), lr=1e-5)
    else:
        adamw = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    batch = torch.randint(model.config.vocab_size, (1, tokens))
    meter, losses = Meter(), []
    # A step runs from one loss to the next, and so holds all of an update that overlaps.
    for step in range(steps + 1):
        loss = model(input_ids=batch, labels=batch, use_cache=False).loss
        losses.append(loss.item())
        meter.mark()
        if step < steps:
            loss.backward()
            adamw.step()
            adamw.zero_grad()
    return {"losses": losses, **meter.figures()}


def main() -> None:
    name, folder, arguments = sys.argv[1:]
    [job] = [job for job in (save, generate, train) if job.__name__ == name]
    torch.manual_seed(0)
    print(json.dumps(job(Path(folder), **json.loads(arguments))))


if __name__ == "__main__":
    main()
