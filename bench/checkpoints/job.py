"""Runs the job that parts.py names in this process, and prints its figures as JSON."""

import json
import sys
from pathlib import Path

import torch

import tierline

sys.path.insert(0, str(Path(__file__).parents[1]))
from checkpoints import at_rest, training

JOBS = (
    *(at_rest.call, at_rest.write_files, at_rest.load),
    *(training.steps, training.lora, training.resume),
)


def main() -> None:
    request = json.loads(sys.argv[1])
    [job] = [job for job in JOBS if job.__name__ == request["job"]]
    if request["enable"] is not None:
        tierline.enable(**request["enable"])
    torch.manual_seed(0)
    print(json.dumps(job(Path(request["folder"]), request["reduced"], **request["arguments"])))


if __name__ == "__main__":
    main()
