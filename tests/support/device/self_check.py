"""The job behind test_device.py. It finds the device by autoload, as an unchanged script would."""

import contextlib
import copy
import ctypes
import io
import mmap

import pytest
import torch
from torch import nn

from support.scenarios import MIB, digest, main, scenario

assert torch.accelerator.current_accelerator().type == "sim"

from support import device  # noqa: E402


class DeviceCalls(ctypes.Structure):
    class Stream(ctypes.Structure):
        _fields_ = (("type", ctypes.c_int8), ("index", ctypes.c_int8), ("id", ctypes.c_int64))

    _address, _size = ctypes.c_void_p, ctypes.c_size_t
    _fields_ = (
        ("type", ctypes.c_int8),
        ("copy", ctypes.CFUNCTYPE(None, _address, _address, _size, Stream)),
        ("register_host", ctypes.CFUNCTYPE(None, _address, _size)),
        ("unregister_host", ctypes.CFUNCTYPE(None, _address)),
        ("limit_reserved", ctypes.CFUNCTYPE(None, ctypes.c_int8, _size)),
    )

    @classmethod
    def find(cls):
        function = ctypes.CDLL(None).tierline_device_calls
        function.restype = ctypes.POINTER(cls)
        return function().contents

    def copy_on(self, stream, to, source):
        where = self.Stream(self.type, 0, stream.stream_id)
        self.copy(to.data_ptr(), source.data_ptr(), to.nbytes, where)


@contextlib.contextmanager
def reports(*expected):
    """The block causes one violation for each of these phrases, and no others."""
    yield
    torch.sim.synchronize()
    found = device.violations(clear=True)
    assert found.count == len(expected), found
    assert all(map(str.__contains__, found.messages, expected)), found


def ones(size=1024):
    return torch.ones(size // 4, device="sim")


def train(model, where, **options):
    model = copy.deepcopy(model).to(where)
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    for x in torch.linspace(-1, 1, 3 * 4 * 3 * 64).sin().view(3, 4, 3, 8, 8):
        model(x.to(where)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return digest(each.cpu() for each in model.state_dict().values())


def small_net(*more):
    first = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    return nn.Sequential(*first, nn.LayerNorm(72), *more, nn.Linear(72, 4))


@scenario
def training_gives_the_bits_of_the_cpu():
    model = small_net()
    with reports():
        for options in ({"foreach": False}, {"foreach": True}, {"fused": True}):
            assert train(model, "sim", **options) == train(model, "cpu", **options)


@scenario
def random_numbers_follow_the_seed_and_not_the_delays():
    model = small_net(nn.Dropout())

    def outcome(seed, delays):
        torch.manual_seed(seed)
        device.reseed(delays)
        return train(model, "sim")

    with reports():
        assert outcome(1, 7) == outcome(1, 8) == outcome(1, None) != outcome(2, None)


@scenario
def tensors_survive_masks_resizing_and_saving():
    with reports():
        x = torch.arange(6.0, device="sim")
        assert x[x > 3].tolist() == [4, 5]
        x.untyped_storage().resize_(4096)
        file = io.BytesIO()
        torch.save(x.view(2, 3).t(), file)
        loaded = torch.load(io.BytesIO(file.getvalue()))
        assert (loaded.device.type, loaded.tolist()) == ("sim", [[0, 3], [1, 4], [2, 5]])
        with torch.autocast("sim", torch.bfloat16):
            assert (loaded @ loaded.t()).dtype == torch.bfloat16


@scenario
def streams_run_behind_the_host():
    x, side = ones(), torch.Stream()
    with reports():
        device.stall(0.5)
        y = x + 1
        event = torch.sim.current_stream().record_event()
        side.wait_event(event)
        assert not event.query()
        with side:
            assert (y * 2).sum().item() == 4 * 256
        assert event.query()


@scenario
def a_missing_wait_is_a_race_however_the_threads_ran():
    x = ones()
    device.violations()  # Lets the fill end, without a synchronisation.
    with reports("without waiting for aten::fill_"), torch.Stream():
        x.sum()


@scenario
def freeing_races_with_another_stream_unless_it_is_recorded():
    for recorded in (True, False):
        x, side = ones(), torch.Stream()
        address = x.data_ptr()
        side.wait_stream(torch.sim.current_stream())
        with reports(*[] if recorded else ["race: free"]):
            with side:
                x.sum()
            if recorded:
                x.record_stream(side)
            del x
            assert (torch.empty(256, device="sim").data_ptr() == address) != recorded


@scenario
def a_stale_address_reads_poison_and_a_wild_one_is_skipped():
    x, y, z = ones(), ones(), ones()
    with reports("stray access", "stray access"):
        device.launch_scale_add(x.data_ptr(), y.data_ptr(), 256, 2.0)
        device.launch_scale_add(x.data_ptr(), 4096, 256, 2.0)
        stale = z.data_ptr()
        del z
        device.launch_scale_add(y.data_ptr(), stale, 256, 2.0)
    assert x.eq(3).all()
    assert y.isnan().all()


@scenario
def the_allocator_releases_its_cache_before_it_fails():
    torch.sim.empty_cache()
    calls, before = DeviceCalls.find(), torch.sim.memory_stats()
    calls.limit_reserved(0, before["reserved_bytes.all.current"] + 60 * MIB)
    torch.empty(40 * MIB, dtype=torch.uint8, device="sim")
    with torch.Stream():
        kept = torch.empty(40 * MIB - 1, dtype=torch.uint8, device="sim")
    assert torch.sim.memory_allocated() - before["allocated_bytes.all.current"] == kept.numel() + 1
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(40 * MIB, dtype=torch.uint8, device="sim")
    calls.limit_reserved(0, 1 << 40)
    after = torch.sim.memory_stats()
    assert [after[name] - before[name] for name in ("num_alloc_retries", "num_ooms")] == [2, 1]


@scenario
def the_directions_of_the_link_overlap_and_each_is_serial():
    calls, streams = DeviceCalls.find(), [torch.Stream() for _ in range(3)]
    host = torch.frombuffer(mmap.mmap(-1, 3 * MIB), dtype=torch.float32).view(3, -1)
    calls.register_host(host.data_ptr(), host.nbytes)
    there = ones(3 * MIB).view(3, -1)
    torch.sim.synchronize()
    device.set_speeds(link=MIB)
    before = device.counters()
    with reports():
        calls.copy_on(streams[0], host[0], there[0])
        calls.copy_on(streams[1], there[1], host[1])
        calls.copy_on(streams[2], there[2], host[2])
    after = device.counters()
    assert [b - a for a, b in zip(before, after, strict=True)] == pytest.approx(
        [2, 2, 2 * MIB, MIB, 1]
    )
    assert there[:, 0].tolist() == host[:, 0].tolist() == [1, 0, 0]
    with reports("race: unregister_host"):
        calls.copy_on(streams[0], host[0], there[0])
        calls.unregister_host(host.data_ptr())
    device.set_speeds()


@scenario
def events_and_the_log_tell_virtual_time():
    x = ones(4 * 64 * 64).view(64, 64)
    start, end = (torch.Event(enable_timing=True) for _ in range(2))
    device.set_speeds(flops=2 * 64**3)
    device.start_log()
    start.record()
    x @ x
    end.record()
    end.synchronize()
    made, product, freed = device.take_log()
    device.set_speeds()
    assert start.elapsed_time(end) == pytest.approx(1000)
    assert (made.kind, product.name, product.seconds, freed.kind) == (
        "allocate",
        "aten::mm",
        1,
        "free",
    )
    assert product.operands[-1] == (made.operands[0].serial, x.nbytes, True)


@scenario
def device_memory_is_not_resident():
    from tierline.demo.memory import proc_sizes

    kept = [ones(2 * MIB) for _ in range(32)]
    assert kept[0].sum().item() == MIB // 2
    assert proc_sizes("self/status")["RssShmem"] < 8 * MIB


if __name__ == "__main__":
    main()
