"""Which accesses fire a copy-on-write pointer, and what happens to its deleter?"""

import io
from collections.abc import Callable

import torch
from arena import holds, host_copy
from support import Result, native, probe

SHAPE = (1024, 1024)


def _ones() -> torch.Tensor:
    return torch.ones(SHAPE, device="cuda")


def _evict(tensor: torch.Tensor) -> None:
    native("storage").point_at(tensor.untyped_storage(), host_copy(tensor).address)


@probe("resident", "evicted")
def accesses(state: str) -> Result:
    """Firing cancels the eviction of a resident storage, and fetches an evicted one."""
    from triton_kernel import increment

    cpp = native("storage")
    writers: dict[str, Callable[[torch.Tensor], object]] = {
        "triton": increment,
        "add_": lambda t: t.add_(1),
    }
    readers: dict[str, Callable[[torch.Tensor], object]] = {
        "python_data_ptr": lambda t: t.data_ptr(),
        "python_storage_data_ptr": lambda t: t.untyped_storage().data_ptr(),
        "cpp_data_ptr": cpp.data_ptr,
        "cpp_typed_data_ptr": cpp.typed_data_ptr,
        "cpp_mutable_data_ptr": cpp.mutable_data_ptr,
        "cpp_const_data_ptr": cpp.const_data_ptr,
        "to_dlpack": torch.utils.dlpack.to_dlpack,
        "from_dlpack": torch.from_dlpack,
        "cuda_array_interface": lambda t: t.__cuda_array_interface__,
        "torch_save": lambda t: torch.save(t, io.BytesIO()),
        "view": lambda t: t.view(-1),
        "add": lambda t: t + 1,
        "sum": torch.sum,
        "mm": lambda t: t @ t,
        "clone": torch.clone,
        "cpu": lambda t: t.cpu(),
    }
    result: Result = {"fired": [], "silent": [], "wrong_bytes": [], "address_changed": []}
    for name, access in (writers | readers).items():
        tensor = _ones()
        if state == "evicted":
            _evict(tensor)
        address = cpp.const_data_ptr(tensor)
        trigger = cpp.Trigger(tensor.untyped_storage(), resident=state == "resident")
        access(tensor)
        result["fired" if trigger.fired else "silent"].append(name)
        if cpp.const_data_ptr(tensor) != address:
            result["address_changed"].append(name)
        if not holds(tensor, 2 if name in writers else 1):
            result["wrong_bytes"].append(name)
    return result


@probe()
def release() -> Result:
    """When does the deleter of an evicted storage learn that its bytes are no longer wanted?"""
    cpp = native("storage")
    result: Result = {}
    for armed in (False, True):
        for way in ("resize_0", "delete"):
            tensor = _ones()
            _evict(tensor)
            trigger = cpp.Trigger(tensor.untyped_storage(), resident=False) if armed else None
            before = cpp.deleter_calls()
            if way == "delete":
                del tensor
            else:
                tensor.untyped_storage().resize_(0)
            seen = {"deleter_ran": cpp.deleter_calls() > before}
            if trigger:
                trigger.drop_spare()
                seen["fired"] = trigger.fired
                seen["deleter_ran_without_spare"] = cpp.deleter_calls() > before
            if way == "resize_0":
                tensor.untyped_storage().resize_(tensor.nbytes)
                seen["grows_again"] = holds(tensor.fill_(3), 3)
            result[f"{'armed' if armed else 'unarmed'}_{way}"] = seen
    return result


@probe()
def identities() -> Result:
    """Asks 16 evicted storages for their address, and evicts again whichever came back."""
    cpp = native("storage")
    result: Result = {"storages": 16}
    for armed in (False, True):
        tensors = [_ones() for _ in range(result["storages"])]
        for tensor in tensors:
            _evict(tensor)
        addresses = set()
        for tensor in tensors:
            if armed:
                cpp.Trigger(tensor.untyped_storage(), resident=False)
            addresses.add(tensor.untyped_storage().data_ptr())
            _evict(tensor)
        result[f"distinct_{'armed' if armed else 'unarmed'}"] = len(addresses)
    return result
