import itertools
import json
import os
import shlex
import shutil
from html.parser import HTMLParser

import pytest
from support.traces import BACKWARD, NO_GRAD, Trace

from tests.integrations.commands import (
    REPOSITORY,
    TIERLINE,
    assert_refused,
    call,
    environment,
    output,
)
from tierline.demo.measure import measure

MIB = 1 << 20
WEIGHT, STATE, KEPT, GRADIENT = range(4)
HOSTILE = b"</script><!--<script>alert(1)//\"'&\\\x00\x1b[2J\n"
HOSTILE += b"\xff\xed\xa0\x80\xc2\x9b\xe2\x80\xae\xc3\xa9"
SPELLED = (
    r"""</script><!--<script>alert(1)//"'&\\x00\x1b[2J\x0a\xff\xed\xa0\x80\xc2\x9b\xe2\x80\xaeé"""
)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = [], [], {}
        self.feed(path.read_text(encoding="utf-8"))
        self.figures = json.loads(self.texts["data"])
        self.details = self.figures["details"]

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        self._id = dict(attributes).get("id")

    def handle_data(self, data):
        self.texts.setdefault(getattr(self, "_id", None), data)

    def layer(self, chart, name):
        [series] = [each["series"] for each in self.details[chart] if each["name"] == name]
        return values(series)


def values(series):
    return [each * series["unit"] for each in series["values"]]


def record_step(trace, layers=1, moves=True, name="h.{}.mlp", tier="disk"):
    """Each layer's activation goes out in 2 ms, and stalls the backward pass for 3 ms."""
    trace.conditions(1024 * MIB, 512 * MIB, moves * MIB, moves * 10**9)
    for at in range(layers):
        trace.module(name.format(at) if isinstance(name, str) else name)
        trace.begin("aten::mm", 4 * at + WEIGHT, trainable=[4 * at + WEIGHT])
        trace.allocate(4 * at + KEPT, 8 * MIB)
        trace.work(10_000)
        trace.end()
        trace.begin("aten::sum", 4 * at + KEPT)
        trace.end()
        if moves:
            trace.evict(4 * at + KEPT, 2000, tier)
    trace.module(None)
    for at in reversed(range(layers)):
        trace.begin("aten::mm", 4 * at + KEPT, phase=BACKWARD)
        if moves:
            trace.stall_for(4 * at + KEPT, 3000, tier)
        trace.allocate(4 * at + GRADIENT, 2 * MIB, BACKWARD)
        trace.work(20_000)
        trace.end()
        trace.free(4 * at + KEPT)
    # One call for all layers, as a fused optimizer makes it.
    lists = [4 * at + part for part in (WEIGHT, GRADIENT, STATE) for at in range(layers)]
    trace.begin("aten::_fused_sgd_", *lists, phase=NO_GRAD, trainable=lists[:layers])
    trace.work(1000)
    trace.end()
    for at in range(layers):
        trace.free(4 * at + GRADIENT)


def recorded(path, steps=4, layers=2, **options):
    trace = Trace()
    for at in range(layers):
        trace.allocate(4 * at + WEIGHT, 2 * MIB, scope=0)
        trace.label(4 * at + WEIGHT, f"h.{at}.mlp.weight")
        trace.allocate(4 * at + STATE, 2 * MIB, NO_GRAD, scope=0)
    record_step(trace, layers, **options)
    first = trace.take()
    record_step(trace, layers, **options)
    return trace.save(path, first, *[trace.take()] * (steps - 1))


def report(*arguments):
    return json.loads(output(TIERLINE, "report", "--json", *arguments))


@pytest.fixture
def trace(tmp_path):
    return recorded(tmp_path / "job.trace")


def test_the_figures_are_those_of_the_trace(trace):
    figures = report(trace)
    assert (figures["steps"], figures["step_seconds"], figures["seconds"]) == (4, 0.071, 0.284)
    assert (figures["peak"], figures["peak_in_dram"]) == (26 * MIB, 20 * MIB)
    assert (figures["read"], figures["written"]) == (64 * MIB, 64 * MIB)
    assert figures["stalled_seconds"] == pytest.approx(0.024)
    assert figures["budget"] == 1024 * MIB
    assert not figures["cut_short"]
    assert figures["tensors"][0] == {
        "name": "h.0.mlp",
        "operator": "aten::mm",
        "class": "activation",
        "blocks": 4,
        "allocated": 32 * MIB,
        "stalled_seconds": pytest.approx(0.012),
        "read": 32 * MIB,
        "written": 32 * MIB,
        "byte_seconds": pytest.approx(32 * MIB * 0.070),
    }
    named = {(each["name"], each["class"]) for each in figures["tensors"][2:]}
    classes = ("parameter", "gradient", "optimizer_state")
    assert named == set(itertools.product(["h.0.mlp.weight", "h.1.mlp.weight"], classes))


def test_the_page_stands_alone_and_its_charts_add_up(trace):
    figures = report(trace)
    page = Page(trace.with_suffix(".html"))
    assert page.links == []
    assert page.figures["tensors"] == figures["tensors"]
    assert max(page.layer("classes", "activation")) == pytest.approx(16 * MIB)
    width = figures["seconds"] / page.details["bins"]
    at_20_ms = [page.layer("tiers", tier)[int(0.020 / width)] for tier in ("DRAM", "disk")]
    assert at_20_ms == pytest.approx([16 * MIB, 8 * MIB], rel=1e-3)
    for flow, total in (("read", 64 * MIB), ("written", 64 * MIB), ("stalled", 0.024)):
        assert sum(values(page.details[flow])) * width == pytest.approx(total, rel=1e-3)
    # The first stall, and the read that it waits for, are from 24 to 27 ms.
    for flow in ("read", "stalled"):
        busy = [at * width for at, each in enumerate(values(page.details[flow])) if each]
        assert busy[0] == pytest.approx(0.024, abs=width)
    assert page.details["layers"][0]["name"] == "h.*.mlp"
    assert page.details["layers"][0]["read"] == 64 * MIB
    assert [each["name"] for each in page.details["modules"]] == ["h.0.mlp", "h.1.mlp"]


def test_the_layers_of_the_first_forward_pass_are_not_taken_for_steps(tmp_path):
    trace = Trace()
    for _ in range(3):
        trace.allocate(0, MIB)
        for part in range(200):
            trace.begin(f"op{part % 20}", part)
            trace.allocate(part + 1, MIB)
            trace.work(1000)
            trace.end()
        for part in reversed(range(201)):
            trace.begin("aten::mm", part, phase=BACKWARD)
            trace.end()
            trace.free(part)
    figures = report(trace.save(tmp_path / "deep"))
    assert (figures["steps"], figures["step_seconds"]) == (3, 0.2)
    assert {each["class"] for each in figures["tensors"] if each["operator"]} == {"activation"}


def test_a_peak_far_shorter_than_a_bin_is_kept(tmp_path):
    trace = Trace()
    for part, size, time in ((0, MIB, 10**9), (1, 64 * MIB, 1), (2, MIB, 2 * 10**9)):
        trace.allocate(part, size, scope=0)
        trace.work(time)
        trace.free(part)
    assert report(trace.save(tmp_path / "spike"))["curve"] is None
    page = Page(tmp_path / "spike.html")
    for series in (page.layer("classes", "temporary"), page.layer("tiers", "DRAM")):
        assert [round(each / MIB) for each in sorted(series)[-2:]] == [1, 64]


def test_a_bin_that_holds_whole_steps_keeps_the_peaks_of_dram_and_of_all_tiers(tmp_path):
    report(recorded(tmp_path / "job", steps=20_000, layers=3))
    page = Page(tmp_path / "job.html")
    dram, disk = (page.layer("tiers", tier)[4000] / MIB for tier in ("DRAM", "disk"))
    assert (dram, dram + disk) == pytest.approx((26, 38), rel=1e-3)


def test_the_curve_follows_the_link_and_gives_the_next_command(tmp_path):
    trace = recorded(tmp_path / "it's a.trace", layers=24, moves=False)
    fast, slow = (report(trace, "--spill-rate", rate)["curve"] for rate in ("8G", "100M/s"))
    assert (fast["link_speed"], slow["link_speed"]) == (8192 * MIB, 100 * MIB)
    assert fast["recommended_ram"] < slow["recommended_ram"]
    lines = output(TIERLINE, "report", trace, "--spill-rate", "8G").splitlines()
    assert "Nothing moved." in lines
    assert f"  tierline run --ram {-(-fast['recommended_ram'] // MIB)}M -- COMMAND" in lines
    word = lines[-1].removeprefix("  xdg-open ")
    assert output("bash", "-c", f"printf %s {word}") == str(trace.with_suffix(".html"))
    assert_refused(call(TIERLINE, "report", trace, "--spill-rate", "fast"), "fast")


def test_the_export_has_operators_stalls_transfers_and_counters(trace, tmp_path):
    report(trace, "--perfetto", tmp_path / "out.json")
    events = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    titles = {each["pid"]: each["args"]["name"] for each in events if each["ph"] == "M"}
    tracks = {
        title: [each for each in events if each["pid"] == pid and each["ph"] != "M"]
        for pid, title in titles.items()
    }
    assert len(tracks["Operators"]) == 4 * 7
    assert tracks["Operators"][0]["args"] == {"phase": "forward", "module": "h.0.mlp"}
    first = [tracks[title][0] for title in ("Stalls", "Reads", "Writes")]
    assert [(each["name"], each["ts"], each["dur"]) for each in first] == [
        ("h.1.mlp", 24_000, 3000),
        ("h.1.mlp", 24_000, 3000),
        ("h.0.mlp", 10_000, 2000),
    ]
    # An operator's slice includes its stall.
    assert (tracks["Operators"][4]["ts"], tracks["Operators"][4]["dur"]) == (24_000, 23_000)
    for title, name in (("Memory by class", "activation"), ("Memory by tier", "disk")):
        sizes = [each["args"]["bytes"] for each in tracks[title] if each["name"] == name]
        assert (max(sizes), sizes[-1]) == (16 * MIB, 0)


def test_stalls_that_rounding_has_made_overlap_are_exported_end_to_end(tmp_path):
    trace = Trace()
    trace.allocate(0, MIB)
    for length in (9, 11):
        trace.work(10)
        trace.stall(0, length)
    report(trace.save(tmp_path / "job"), "--perfetto", tmp_path / "out.json")
    events = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    assert [(each["ts"], each["dur"]) for each in events if each["ph"] == "X"] == [(1, 9), (10, 10)]


def test_names_stay_text(trace, tmp_path):
    report(trace)
    hostile = recorded(tmp_path / "<img src=x>\x1b.trace", name=HOSTILE, tier=HOSTILE)
    arguments = (hostile, "--perfetto", tmp_path / "out.json")
    assert report(*arguments)["tensors"][0]["name"] == SPELLED
    assert "\x1b" not in output(TIERLINE, "report", *arguments)
    page = Page(hostile.with_suffix(".html"))
    assert page.tags == Page(trace.with_suffix(".html")).tags
    assert page.figures["tensors"][0]["name"] == page.details["tiers"][1]["name"] == SPELLED
    assert "<" not in page.texts["data"]
    events = json.loads((tmp_path / "out.json").read_text(encoding="utf-8"))["traceEvents"]
    assert {each["name"] for each in events if "tier" in each["args"]} == {SPELLED}
    assert {each["args"].get("module") for each in events} == {SPELLED, None}
    script = hostile.with_suffix(".html").read_text(encoding="utf-8").rpartition("<script>")[2]
    assert "createElement" in script
    assert "HTML" not in script, "innerHTML and its kin would read a name as markup"


def test_a_version_1_trace_and_an_empty_one_make_pages(tmp_path):
    old = shutil.copy(REPOSITORY / "tests/profiler/version1.trace", tmp_path)
    figures = report(old, "--perfetto", tmp_path / "out.json")
    assert (figures["version"], figures["events"], figures["read"]) == (1, 5, None)
    assert figures["peak"] == 34 * MIB + (64 << 10)
    assert "aten::add_.Tensor" in (tmp_path / "out.json").read_text()
    assert report(Trace().save(tmp_path / "empty"))["tensors"] == []
    assert Page(tmp_path / "empty.html").figures["peak"] == 0


def test_a_trace_that_is_cut_short_gets_a_note_and_a_damaged_one_is_refused(trace, tmp_path):
    whole = trace.read_bytes()
    trace.write_bytes(whole[: len(whole) * 2 // 3])
    result = call(TIERLINE, "report", "--json", trace, "-o", tmp_path / "cut.html")
    assert result.stderr.count("cut short") == 1
    assert json.loads(result.stdout)["cut_short"]
    assert 0 < json.loads(result.stdout)["steps"] < 4
    for at, cause in ((100, "corrupt"), (15, "Upgrade"), (0, "not a Tierline trace")):
        trace.write_bytes(whole[:at] + bytes([whole[at] + 1]) + whole[at + 1 :])
        assert_refused(call(TIERLINE, "report", trace), str(trace), cause)
    os.mkfifo(tmp_path / "pipe")
    assert_refused(call(TIERLINE, "report", tmp_path / "pipe"), "plain file")
    assert [each.name for each in tmp_path.glob("*.html")] == ["cut.html"]


def test_only_its_own_kind_of_file_is_replaced_without_force_and_never_the_trace(trace, tmp_path):
    def attempt(options):
        return call(TIERLINE, "report", trace.name, *shlex.split(options), cwd=tmp_path)

    before = trace.read_bytes()
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "soft").symlink_to(trace)
    (tmp_path / "hard").hardlink_to(trace)
    for _ in range(2):
        assert attempt("-o page --perfetto export").returncode == 0
    for options in ("-o notes", "--perfetto notes", "-o export", "--perfetto page"):
        assert_refused(attempt(options), "--force")
    for options in ("-o job.trace", "-o soft", "--perfetto hard"):
        assert_refused(attempt(f"{options} --force"), "it is the trace")
    assert_refused(attempt("-o new --perfetto ./new"), "two files")
    assert_refused(attempt("-o ."), "folder")
    assert_refused(attempt("-o absent/page"), "absent/page")
    assert (trace.read_bytes(), (tmp_path / "notes").read_text()) == (before, "mine")
    assert attempt("-o notes --force").returncode == 0
    assert Page(tmp_path / "notes").figures["steps"] == 4


def test_a_long_trace_makes_a_small_page_in_little_memory(tmp_path, request):
    steps = 10_000 if request.config.getoption("--full-size") else 300
    trace = recorded(tmp_path / "long.trace", steps=steps, layers=100)
    job = measure([TIERLINE, "report", "--json", str(trace)], env=environment(), timeout=600)
    assert job.status == 0, job.stderr
    assert json.loads(job.stdout)["events"] > 1000 * steps
    assert (tmp_path / "long.html").stat().st_size < MIB
    assert job.peak_bytes < 200 * MIB
