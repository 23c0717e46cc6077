"""DeepSpeed's ZeRO-Infinity on its CPU accelerator, with weights and optimizer state on disk."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn
from workloads import LEARNING_RATE, Step

# In elements. The defaults suit billions of parameters, and would hold all of these models at once.
_BUCKET = 4 << 20


def _configuration(model: nn.Module, folder: Path) -> dict[str, Any]:
    disk = {"device": "nvme", "nvme_path": str(folder)}
    largest = max(weight.numel() for weight in model.parameters())
    adamw = {"lr": LEARNING_RATE, "weight_decay": 0.01}
    return {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_clipping": 0,
        "optimizer": {"type": "AdamW", "params": adamw},
        "aio": {"block_size": 1 << 20, "queue_depth": 32, "overlap_events": True},
        "zero_optimization": {
            "stage": 3,
            "offload_param": disk | {"buffer_size": largest, "buffer_count": 16, "max_in_cpu": 0},
            # Pipelining would take twelve buffers of the largest weight's size, and not four.
            "offload_optimizer": disk,
            "sub_group_size": _BUCKET,
            "reduce_bucket_size": _BUCKET,
            "stage3_prefetch_bucket_size": _BUCKET,
            "stage3_max_live_parameters": 4 * _BUCKET,
            "stage3_max_reuse_distance": 4 * _BUCKET,
        },
    }


class _Loss(nn.Module):
    """The engine wants the whole forward pass to go through it."""

    def __init__(self, model: nn.Module, next_loss: Step) -> None:
        super().__init__()
        self.model, self.next_loss = model, next_loss

    def forward(self) -> Tensor:
        return self.next_loss()


def stepper(model: nn.Module, next_loss: Step, folder: Path) -> Step:
    os.environ.update(DS_ACCELERATOR="cpu", GLOO_SOCKET_IFNAME="lo", LOCAL_RANK="0")
    random_state = torch.get_rng_state()
    import deepspeed

    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    engine, *_ = deepspeed.initialize(
        model=_Loss(model, next_loss),
        model_parameters=[weight for weight in model.parameters() if weight.requires_grad],
        config=_configuration(model, folder),
    )
    torch.set_rng_state(random_state)

    def step() -> Any:
        loss = engine()
        engine.backward(loss)
        engine.step()
        return loss

    return step
