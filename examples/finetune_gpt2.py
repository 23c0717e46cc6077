"""Fine-tunes pretrained GPT-2 on a text file, and prints the loss of each step exactly.

With the defaults it needs about 9 GiB of memory.
"""

import argparse
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, help="a UTF-8 file (Python's own manual)")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument("--steps", type=positive, default=5, help="training steps (5)")
    parser.add_argument("--batch", type=positive, default=4, help="passages a step (4)")
    parser.add_argument("--length", type=positive, default=512, help="tokens a passage (512)")
    parser.add_argument("--output", type=Path, metavar="DIR", help="save the tuned model here")
    args = parser.parse_args()
    try:
        text = args.text.read_text("utf-8") if args.text else "\n".join(topics.values())
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {args.text} as UTF-8 text: {error}")

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    if not 2 <= args.length <= tokenizer.model_max_length:
        parser.error(f"--length must be from 2 to {tokenizer.model_max_length} for this model")
    tokens = torch.tensor(tokenizer(text, verbose=False)["input_ids"])
    if len(tokens) < args.length:
        parser.error(f"the text has only {len(tokens)} tokens; give more text or a lower --length")
    passages = tokens.unfold(0, args.length, 1)

    torch.manual_seed(0)
    model: Any = AutoModelForCausalLM.from_pretrained(args.model)
    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    for step in range(1, args.steps + 1):
        start = time.perf_counter()
        batch = passages[torch.randint(len(passages), (args.batch,))]
        loss = model(input_ids=batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(
            f"step {step}: loss {loss.item()!r} ({time.perf_counter() - start:.1f} s)", flush=True
        )

    if args.output:
        model.save_pretrained(args.output)
        tokenizer.save_pretrained(args.output)


if __name__ == "__main__":
    main()
