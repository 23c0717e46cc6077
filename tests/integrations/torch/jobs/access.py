"""Reaches tensors in every way but through an operator, while they move."""

import ctypes
import faulthandler
import hashlib
import mmap
import os
import pickle
import signal
import socket
import subprocess
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from support.residency import ballast, churning, push_out
from support.scenarios import MIB, digest, main, note, scenario

WORDS_PER_PAGE = 512


def pattern(mebibytes, seed=0):
    """Every word differs, within the tensor and from those of other seeds."""
    return torch.arange(seed << 32, (seed << 32) + mebibytes * MIB // 8)


def raw(tensor):
    return memoryview(tensor.numpy()).cast("B")


def file_digest(path):
    summary = hashlib.sha1()
    with open(path, "rb") as file:
        while piece := file.read(MIB // 4):
            summary.update(piece)
    return summary.hexdigest()


def in_threads(function, count):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(function, range(count)))


@scenario
def privileges():
    status = Path("/proc/self/status").read_text()
    return int(status.partition("CapEff:")[2].split()[0], 16)


@scenario
def write_to_a_clean_copy():
    tensor = pattern(16)
    view = tensor.numpy()
    sums = []
    for round_ in range(3):
        push_out(tensor)
        sums.append(int(view.sum()))  # Now it is resident, and equal to its copy on disk.
        view[round_ :: 100 * WORDS_PER_PAGE] += 7
    push_out(tensor)
    return [sums, digest([tensor])]


@scenario
def pages_discarded_by_madvise():
    tensor = pattern(16)
    push_out(tensor)
    start = -tensor.data_ptr() % mmap.PAGESIZE
    address = ctypes.c_void_p(tensor.data_ptr() + start)
    assert ctypes.CDLL(None).madvise(address, 5 * MIB, mmap.MADV_DONTNEED) == 0
    return [int(piece.count_nonzero()) for piece in tensor[start // 8 :].split(5 * MIB // 8)[:3]]


@scenario
def racing_numpy_writers():
    """Counters on every page are bumped without a pause, so writes land during evictions."""
    tensors = [pattern(48, seed) for seed in range(4)]

    def bump(index):
        pages = tensors[index].numpy().reshape(24, -1, WORDS_PER_PAGE)
        for _ in range(4):
            for frame in pages:
                for _ in range(300):
                    frame[:, 0] += 1

    with churning():
        in_threads(bump, 4)
    return digest(tensors)


@scenario
def threads_that_share_frames():
    tensor = pattern(64)

    def work(index):
        mine = tensor.view(-1, 4, WORDS_PER_PAGE)[:, index]
        sums = []
        for round_ in range(6):
            target = mine.numpy() if (index + round_) % 2 else mine
            target += index + 1
            sums.append(int(target.sum()))
        return sums

    with churning():
        return [in_threads(work, 4), digest([tensor])]


@scenario
def offset_view_of_a_moving_base():
    base = pattern(64)
    view = base[3 * MIB + 11 : 5 * MIB + 13]

    def use_view():
        return [int(view.add_(1).sum()) for _ in range(40)]

    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            push_out(base)
            sums = pool.submit(use_view)
            ballast(240)
            base[: 3 * MIB].neg_()
            sums.result()
    return [sums.result(), digest([base])]


def write_and_read_back(index, make_absent):
    """Each of libc's ways out of one tensor, and into another."""
    source, target = pattern(6, index), pattern(6, 99)
    path, half = f"io-{index}", source.nbytes // 2
    results = []
    writers = (
        lambda file: os.write(file.fileno(), raw(source)),
        lambda file: os.pwrite(file.fileno(), raw(source), 0),
        lambda file: os.writev(file.fileno(), [raw(source)[half:], raw(source)[:half]]),
        lambda file: source.numpy().tofile(file),
    )
    readers = (
        lambda file: file.readinto(raw(target)),
        lambda file: os.preadv(file.fileno(), [raw(target)[5:]], 0),
        lambda file: os.readv(file.fileno(), [raw(target)[7:half], raw(target)[half + 1 :]]),
        lambda file: file.readinto(raw(target)[4097:]),
    )
    for write, read in zip(writers, readers, strict=True):
        make_absent(source, target)
        with open(path, "wb", buffering=0) as file:
            written = write(file)
        with open(path, "rb", buffering=0) as file:
            results.append([written, read(file), file_digest(path), digest([target])])
    return results


@scenario
def file_io_on_evicted_tensors():
    return write_and_read_back(0, push_out)


@scenario
def file_io_from_threads():
    return in_threads(lambda index: write_and_read_back(index, lambda *_: ballast(64)), 4)


@scenario
def read_into_a_clean_copy():
    tensor = pattern(8)
    pattern(8, 1).numpy().tofile("other")
    push_out(tensor)
    before = digest([tensor])
    with open("other", "rb", buffering=0) as file:
        count = file.readinto(raw(tensor))
    push_out(tensor)
    return [before, count, digest([tensor])]


@scenario
def blocked_receive():
    """The kernel holds the target's address while everything around it is evicted."""
    source, target = pattern(8, 1), pattern(8, 2)
    push_out(target)
    sender, receiver = socket.socketpair()
    with ThreadPoolExecutor(1) as pool, sender, receiver:
        received = pool.submit(receiver.recv_into, raw(target), 0, socket.MSG_WAITALL)
        ballast(240)
        push_out(source)
        sender.settimeout(60)
        sender.sendall(raw(source))
        count = received.result()
    push_out(target)
    return [count, digest([target])]


@scenario
def one_call_larger_than_the_room():
    tensor = pattern(200)
    with open("large", "w+b", buffering=0) as file:
        written = file.write(raw(tensor))
        tensor.zero_()
        file.seek(0)
        return [written, file.readinto(raw(tensor)), digest([tensor])]


def evicted_state():
    state = {f"tensor{seed}": pattern(12, seed) for seed in range(16)}
    push_out(*state.values())
    return state


@scenario
def torch_save():
    state = evicted_state()
    torch.save(state, "zipped.pt")
    push_out(state["tensor0"])
    torch.save(state["tensor0"], "legacy.pt", _use_new_zipfile_serialization=False)
    del state
    legacy = torch.load("legacy.pt", weights_only=False)
    return digest([legacy, *torch.load("zipped.pt").values()])


@scenario
def safetensors_save():
    safetensors.torch.save_file(evicted_state(), "state.safetensors")
    loaded = safetensors.torch.load_file("state.safetensors")
    return [file_digest("state.safetensors"), digest(loaded[name] for name in sorted(loaded))]


@scenario
def other_owners_of_a_storage():
    """Each of these replaces a storage's pointer, or hands it to someone else."""
    shared, grown, exported, pickled = (pattern(4, seed) for seed in range(4))
    array = np.from_dlpack(exported)
    push_out(shared, grown, exported, pickled)
    shared.share_memory_()
    grown.resize_(2 * len(grown))[len(grown) // 2 :] = 1
    return [int(array.sum()), digest([shared, grown, pickle.loads(pickle.dumps(pickled))])]


def start_child(function):
    """Forks. Returns what lets the child run `function` and then gives its answer."""
    parent, child = socket.socketpair()
    pid = os.fork()
    if pid == 0:
        try:
            torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
            child.recv(1)
            child.sendall(function().encode())
        except Exception:
            child.sendall(traceback.format_exc().encode())
        finally:
            os._exit(0)
    child.close()

    def finish():
        with parent:
            parent.sendall(b"!")
            answer = parent.recv(MIB, socket.MSG_WAITALL).decode()
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 0
        assert len(answer) == len(digest([])), answer
        return answer

    return finish


@scenario
def fork_keeps_both_sides_apart():
    tensors = [pattern(24, seed) for seed in range(8)]
    push_out(tensors[0])

    def in_child():
        for tensor in tensors[::2]:
            tensor.numpy()[::1000] = -1
        return digest(tensors)

    finish = start_child(in_child)
    # Rewritten and freed: the child must not find these bytes where its own were.
    for tensor in tensors:
        tensor.add_(5)
    push_out(*tensors)
    tensors.pop()
    ballast(240)
    return [finish(), digest(tensors)]


@scenario
def fork_while_blocks_move():
    tensor = pattern(8)
    push_out(tensor)
    answers = []
    with churning():
        for _ in range(5):
            tensor.add_(1)
            answers.append(start_child(lambda: digest([tensor]))())
            answers.append(subprocess.check_output(["echo", "spawned"], text=True))
    return answers


@scenario
def faulthandler_enabled_late():
    tensor = pattern(8)
    sums = []
    for switch in (faulthandler.enable, faulthandler.disable):
        switch()
        push_out(tensor)
        sums.append(int(tensor.numpy().sum()))
    return sums


@scenario
def thread_with_all_signals_blocked():
    tensor = pattern(8)
    push_out(tensor)

    def read(_):
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        return int(tensor.numpy().sum())

    return in_threads(read, 1)


@scenario
def sizes_off_the_disk_block():
    sizes = [MIB // 4 + 1, MIB - 511, 2 * MIB - 1, 2 * MIB + 1, 5 * MIB + 4097, 32 * MIB + 3]
    tensors = [torch.randint(256, (size,), dtype=torch.uint8) for size in sizes]
    push_out(*tensors)
    for tensor in tensors:
        tensor[-3:] += 1
    push_out(*tensors)
    return digest(tensors)


@scenario
def tensor_larger_than_the_budget():
    tensor = pattern(900)
    note(size=tensor.nbytes)
    tensor.mul_(3)
    return [int(tensor.sum()), digest([tensor[::4099].clone()])]


if __name__ == "__main__":
    main()
