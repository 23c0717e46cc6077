"""Saves a small GPT-2 with random weights, for trainer.py to load."""

from support.scenarios import main, scenario

# Trainer is imported so that it counts as memory without tensors.
from transformers import GPT2Config, GPT2LMHeadModel, Trainer  # noqa: F401


@scenario
def save():
    config = GPT2Config(n_layer=5, vocab_size=8192, bos_token_id=0, eos_token_id=0)
    GPT2LMHeadModel(config).save_pretrained("model")


if __name__ == "__main__":
    main()
