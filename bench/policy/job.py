"""Runs a job of the corpus or of the benchmark, and prints what happened as JSON.

An ordinary PyTorch script. Models come from configurations and data from seeded generators. A job
is named FAMILY-SIZE. Most families have a size that is mostly weights (wide), and one that is
mostly activations (long).
"""

import argparse
import json
import sys
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from policy import trees
from policy.dynamic import bert, generation, gnn, layerdrop, mixtral, switch
from policy.loop import FOREACH, FUSED, SGD, Job
from policy.static import convnext, gpt2, llama, lstm, resnet, swin, t5, unet, vit

DYNAMIC = {
    "switch-wide": Job(partial(switch, 256, 4, 16, 4, 64), FUSED),
    "bert-long": Job(partial(bert, 256, 6, 8, 320), clip=True),
    "treelstm-levels": Job(partial(trees.by_level, 256, 24, 448, 48), zero_first=True),
    "mixtral-wide": Job(partial(mixtral, 256, 10, 8, 2, 64), FUSED, clip=True),
    "layerdrop-wide": Job(partial(layerdrop, 512, 10, 2, 128), FOREACH),
    "gnn-long": Job(partial(gnn, 256, 8, 2400, 8)),
    "generation-wide": Job(partial(generation, 768, 14, 2, 64, 10), None),
    "switch-long": Job(partial(switch, 256, 4, 6, 8, 96), SGD, zero_first=True),
    "bert-wide": Job(partial(bert, 512, 8, 4, 128), FUSED, evaluate_every=3),
    "treelstm-recursive": Job(partial(trees.by_recursion, 512, 10, 128, 24)),
    "mixtral-long": Job(partial(mixtral, 256, 8, 6, 8, 128), zero_first=True),
    "layerdrop-long": Job(partial(layerdrop, 256, 16, 8, 192), SGD, clip=True),
    "gnn-wide": Job(partial(gnn, 512, 12, 600, 4), FOREACH, zero_first=True),
    "generation-long": Job(partial(generation, 256, 24, 96, 12, 24), None),
}
STATIC = {
    "gpt2-long": Job(partial(gpt2, 256, 8, 6, 256)),
    "resnet-long": Job(partial(resnet, 128, [4, 6, 8, 3], 16, 160), SGD),
    "llama-wide": Job(partial(llama, 512, 8, 2, 128), FUSED, clip=True),
    "t5-long": Job(partial(t5, 256, 4, 8, 160), FOREACH, evaluate_every=2),
    "vit-wide": Job(partial(vit, 512, 10, 4, 128), zero_first=True),
    "unet-long": Job(partial(unet, 16, 4, 6, 6, 128), FUSED),
    "lstm-long": Job(partial(lstm, 192, 2, 384, 64), SGD, clip=True),
    "swin-long": Job(partial(swin, 64, [2, 2, 6, 2], 12, 128), clip=True),
    "convnext-long": Job(partial(convnext, 64, [3, 3, 9, 3], 12, 128), FOREACH, zero_first=True),
    "gpt2-wide": Job(partial(gpt2, 512, 10, 2, 128), FOREACH, checkpointing=True),
    "resnet-wide": Job(partial(resnet, 256, [3, 4, 10, 3], 8, 96), evaluate_every=2),
    "llama-lora": Job(partial(llama, 512, 12, 2, 192, lora=True)),
    "t5-wide": Job(partial(t5, 512, 4, 2, 64), batches=2, clip=True),
    "vit-long": Job(partial(vit, 256, 12, 10, 224), SGD),
    "unet-wide": Job(partial(unet, 64, 4, 5, 4, 32), zero_first=True),
    "lstm-wide": Job(partial(lstm, 768, 5, 96, 6), FUSED),
    "swin-wide": Job(partial(swin, 96, [2, 2, 6, 2], 2, 128), FUSED, batches=3),
    "convnext-wide": Job(partial(convnext, 128, [2, 2, 9, 2], 4, 96), SGD, batches=2),
    "vit-inference": Job(partial(vit, 768, 14, 2, 128), None),
    "t5-inference": Job(partial(t5, 768, 6, 2, 64), None),
    "unet-inference": Job(partial(unet, 128, 4, 5, 2, 32), None),
}
# Sizes that the policy has not learned from.
UNSEEN = {
    "switch-large": Job(partial(switch, 512, 6, 8, 8, 96), FUSED),
    "bert-large": Job(partial(bert, 256, 16, 10, 320), FUSED),
    "treelstm-large": Job(partial(trees.by_level, 512, 8, 864, 48), FUSED),
}


def main() -> None:
    jobs = DYNAMIC | STATIC | UNSEEN
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=jobs)
    parser.add_argument("--steps", type=int, help="5 for a static job, and 8 for a dynamic one")
    args = parser.parse_args()
    print(json.dumps(jobs[args.name].run(args.steps or (5 if args.name in STATIC else 8))))


if __name__ == "__main__":
    main()
