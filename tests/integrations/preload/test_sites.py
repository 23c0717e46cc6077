"""The profile of large allocations by call site."""

import json

MIB = 1 << 20


def sites_of(programs, tmp_path, scenario, *flags):
    stats = tmp_path / "stats.json"
    done = programs.check(
        "sites", scenario, flags=flags, TIERLINE_STATS=str(stats), TIERLINE_QUIET="0"
    )
    return json.loads(stats.read_text())["call_sites"], done.stderr


def figures(site):
    return site["kind"], site["calls"], site["peak_bytes"] // MIB, site["bytes"] // MIB


def test_callers_of_one_helper_are_told_apart(programs, tmp_path):
    sites, summary = sites_of(programs, tmp_path, "host", "-rdynamic")
    assert list(map(figures, sites)) == [
        ("malloc", 1, 144, 144),
        ("mmap", 1, 32, 0),
        ("malloc", 5, 16, 0),
    ]
    table, _, scratch = sites
    assert table["frames"][1].endswith("(load_table)")
    assert scratch["frames"][1].endswith("(use_scratch)")
    assert table["faults"] > 0 == scratch["faults"]
    assert "up to 16.00 MiB in 5 calls from sites+0x" in summary


def test_cudas_allocations_are_counted_and_keep_their_results(programs, tmp_path):
    cudart = programs.library("libraries", "libcudart.so.13", "-DCUDART")
    user = programs.library("libraries", "libcuda_user.so", "-DCUDA_USER", cudart)
    sites, _ = sites_of(programs, tmp_path, "use_device", "-Wl,--no-as-needed", user)
    assert list(map(figures, sites)) == [
        ("cuda", 3, 300, 0),
        ("cuda", 1, 200, 200),
        ("pinned", 1, 100, 0),
    ]
    assert all(site["frames"][0].endswith("(use_device)") for site in sites)


def test_operator_new_is_put_down_to_its_caller(programs, tmp_path):
    stats = tmp_path / "stats.json"
    programs.check("new.cc", "forms", TIERLINE_STATS=str(stats))
    sites = json.loads(stats.read_text())["call_sites"]
    assert {site["frames"][0].split("+")[0] for site in sites} == {"new"}
