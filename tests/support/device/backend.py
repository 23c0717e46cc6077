"""This module is `torch.sim`: what torch and its libraries expect of a device's module."""

import os
import sys

import torch

from support.device.library import LIBRARY

Stream = torch.Stream
Event = torch.Event

current_stream = torch.accelerator.current_stream
set_stream = torch.accelerator.set_stream
set_device = torch.accelerator.set_device_index
synchronize = torch.accelerator.synchronize
empty_cache = torch.accelerator.empty_cache
memory_stats = torch.accelerator.memory_stats
memory_allocated = torch.accelerator.memory_allocated
memory_reserved = torch.accelerator.memory_reserved
max_memory_allocated = torch.accelerator.max_memory_allocated
max_memory_reserved = torch.accelerator.max_memory_reserved
reset_peak_memory_stats = torch.accelerator.reset_peak_memory_stats
mem_get_info = torch.accelerator.get_memory_info

# Gradient checkpointing reads this.
_initialized = True


def register():
    if seed := os.environ.get("SIM_SEED"):
        LIBRARY.sim_reseed(int(seed))
    if capacity := os.environ.get("SIM_CAPACITY"):
        LIBRARY.sim_set_capacity(int(capacity))
    granule = int(os.environ.get("SIM_GRANULE") or 2 << 20)
    if granule <= 0 or granule % 4096:
        raise ValueError(f"SIM_GRANULE is {granule}, which is no multiple of 4096")
    torch.utils.rename_privateuse1_backend("sim")
    LIBRARY.sim_register(os.environ.get("SIM_EXPANDABLE") == "1", granule)
    torch._register_device_module("sim", sys.modules[__name__])
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    # Without it the Hugging Face Trainer knows only a fixed list of devices.
    os.environ.setdefault("ACCELERATE_TORCH_DEVICE", "sim:0")
    # from_pretrained would look for kernels to download, and rejects a device that has none.
    os.environ.setdefault("USE_HUB_KERNELS", "0")


def is_available():
    return True


def is_initialized():
    return True


def device_count():
    return 1


def current_device():
    return 0


def device(_device):
    return torch.accelerator.device_index(0)


def stream(chosen):
    return chosen


def get_amp_supported_dtype():
    return [torch.bfloat16, torch.float16]


# Random operators draw their seeds from the CPU's generator, so code that saves only that one, as
# the Trainer does for a device that it does not know, still resumes exactly.


def manual_seed_all(seed):
    torch.default_generator.manual_seed(seed)


manual_seed = manual_seed_all


def get_rng_state(_device=None):
    return torch.get_rng_state()


def set_rng_state(state, _device=None):
    torch.set_rng_state(state)


def _is_in_bad_fork():
    return False
