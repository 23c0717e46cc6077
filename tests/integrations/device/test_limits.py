"""Unusual starts, and what happens when a tier is too small or missing."""

import json
import re
import subprocess
import sys
from pathlib import Path

from support.runner import MIB

from tests.integrations.device.lab import JOBS, Case
from tierline.demo.jobs import as_size


def stock(lab):
    return lab.once("plain", lambda: lab.runner().stock(JOBS / "limits.py", "plain_training"))


def other_bytes(lab):
    job = stock(lab)
    assert job.outside.status == 0, f"as stock, {job.ending()}"
    return job.report("plain_training")["settled"]


def assert_trains_like_stock(lab, case):
    assert case.result == stock(lab).result("plain_training"), case.result
    case.assert_sound()
    case.tiered.assert_kept_its_budget()
    assert case.growth("pinned_read") > 0, "nothing moved"


def train_with_segments(lab, expandable, variables):
    ram = other_bytes(lab) + lab.profile.roomy
    case = Case("segments", lab.tiered("limits.py", "segments", ram=ram, variables=variables))
    assert_trains_like_stock(lab, case)
    if lab.device == "cuda":
        assert set(case.notes["expandable"]) == {expandable}, case.notes


def test_expandable_segments_keep_working(lab):
    train_with_segments(lab, True, {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})


def test_a_job_may_insist_on_fixed_segments(lab):
    variables = {"SIM_EXPANDABLE": "0", "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:False"}
    train_with_segments(lab, False, variables)


def test_enable_may_come_after_the_first_use_of_the_device(lab):
    ram = other_bytes(lab) + lab.profile.roomy
    options = {"vram": lab.profile.vram, "ram": ram, "spill": str(lab.runner().new_folder("spill"))}
    lab.wait_for_plugin()
    runner = lab.runner(SCENARIOS_TIERED="1", SCENARIOS_LATE_OPTIONS=json.dumps(options))
    job = runner.stock(JOBS / "limits.py", "enabled_late")
    job.budget = ram
    case = Case("enabled_late", job)
    assert_trains_like_stock(lab, case)
    assert case.notes["early_tensor_is_whole"]


def test_one_tensor_may_be_larger_than_the_pinned_arena(lab):
    size = lab.profile.tight * 2
    ram = other_bytes(lab) + lab.profile.tight
    variables = {"SCENARIOS_LARGE_TENSOR": str(size)}
    name = "larger_than_the_arena"
    case = Case(name, lab.tiered("limits.py", name, ram=ram, variables=variables))
    assert case.result is True
    case.assert_sound()
    case.tiered.assert_kept_its_budget()
    assert case.report["after"]["pinned_peak"] < size <= case.growth("pinned_read"), case.report


def test_the_pinned_arena_gives_way_when_the_job_grows_on_the_host(lab):
    room, name = lab.profile.tight * 3, "host_grows_beside_a_full_arena"
    variables = {"SCENARIOS_ROOM": str(room)}
    case = Case(
        name, lab.tiered("limits.py", name, ram=other_bytes(lab) + room, variables=variables)
    )
    assert case.notes["full"]["pinned_peak"] > room / 2, case.notes
    assert case.result is True
    case.assert_sound()
    case.tiered.assert_kept_its_budget()


def test_a_full_disk_stops_the_job_with_one_message(lab):
    spill = lab.runner().new_folder("spill")
    ram = other_bytes(lab) + lab.profile.tight
    job = lab.tiered("limits.py", "outgrow_the_disk", ram=ram, spill=f"{spill}:64M")
    assert job.outside.status == 1, job.ending()
    assert job.outside.peak_bytes <= ram, f"{job.outside.peak_bytes // MIB} of {ram // MIB} MiB"
    lines = job.outside.stderr.splitlines()
    assert len(lines) == 1, job.ending()
    assert str(spill) in lines[0] and "iB" in lines[0].replace(str(spill), ""), lines
    assert "--spill" in lines[0] or "--ram" in lines[0], lines
    assert not list(spill.iterdir())


def test_vram_without_a_device_is_refused(lab):
    hidden = {"CUDA_VISIBLE_DEVICES": "", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    ram, vram = other_bytes(lab) + lab.profile.roomy, as_size(lab.profile.vram)
    job = lab.tiered("limits.py", "plain_training", ram=ram, vram=vram, variables=hidden)
    assert job.outside.status == 1 and not job.reports, job.ending()
    lines = job.outside.stderr.splitlines()
    assert len(lines) == 1 and lines[0].startswith("tierline: ") and "no GPU" in lines[0], lines


def test_the_plugin_links_cuda_exactly_if_torch_has_it(lab):
    lab.wait_for_plugin()
    code = "import torch, tierline; tierline.enable(); print(bool(torch.version.cuda))"
    code += "; print(open('/proc/self/maps').read())"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    plugin = Path(re.search(r"/.*/libtierline_torch.so", done.stdout)[0])
    assert (b"libc10_cuda.so" in plugin.read_bytes()) == done.stdout.startswith("True")
