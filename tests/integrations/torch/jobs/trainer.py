"""An ordinary Hugging Face Trainer job. Usage: trainer.py MODEL [CHECKPOINT]"""

import sys

import torch
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments, set_seed

set_seed(0)
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])
passages = torch.randint(model.config.vocab_size, (16, 32))
arguments = TrainingArguments(
    output_dir=".",
    max_steps=4,
    save_steps=2,
    logging_steps=1,
    per_device_train_batch_size=2,
    use_cpu=True,
    disable_tqdm=True,
)
data = [{"input_ids": tokens, "labels": tokens} for tokens in passages]
trainer = Trainer(model=model, args=arguments, train_dataset=data)
trainer.train(resume_from_checkpoint=sys.argv[2] if len(sys.argv) > 2 else None)
