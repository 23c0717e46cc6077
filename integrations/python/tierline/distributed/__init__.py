"""Tierline's checkpoints as a storage for torch.distributed.checkpoint. It imports torch."""

from tierline.distributed.reader import Reader
from tierline.distributed.writer import Writer

__all__ = ["Reader", "Writer"]
