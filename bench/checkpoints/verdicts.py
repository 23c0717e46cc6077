"""Turns the runs of each part into a table, and checks them against targets.json."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from ratios import Ratio
from report import TARGETS, Check, Findings, Run, mib, named

from checkpoints.parts import NOT_ENABLED, OURS, PEERS

_TARGETS = TARGETS["checkpoints"]


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:,.1f} ms"


def _over_the_disk(samples: Sequence[Run], figure: str) -> Ratio:
    return Ratio.of([each[figure] / each["disk_seconds"] for each in samples])


def _disk_speed(samples: Sequence[Run], size: int) -> str:
    return f"{mib(size / median(each['disk_seconds'] for each in samples))}/s"


def _saves(runs: Sequence[Run], name: str) -> list[Run]:
    """None if the saver ran out of memory in any round."""
    own = [run["saves"] for run in named(runs, name)]
    return [save for saves in own for save in saves] if all(own) else []


def _blocked(saves: Sequence[Run]) -> float:
    return float(median(save["blocked_seconds"] for save in saves))


def _call_row(runs: Sequence[Run], name: str, size: int) -> list[str]:
    own, saves = named(runs, name), _saves(runs, name)
    if not saves:
        return [name, f"out of memory in {mib(min(run['room_bytes'] for run in own))}", *[""] * 6]
    return [
        name,
        _ms(_blocked(saves)),
        mib(max(save["extra_bytes_at_call"] for save in saves)),
        mib(max(save["extra_bytes"] for save in saves)),
        mib(max(run["page_cache_growth_bytes"] for run in own)),
        _ms(median(save["durable_seconds"] for save in saves)),
        _disk_speed(saves, size),
        str(_over_the_disk(saves, "durable_seconds")),
    ]


def call(runs: Sequence[Run]) -> Findings:
    size, ours, checks = named(runs, OURS)[0]["state_bytes"], _saves(runs, OURS), []
    if peers := [name for name in PEERS if _saves(runs, name)]:
        best = min(peers, key=lambda name: _blocked(_saves(runs, name)))
        pairs = zip(named(runs, best), named(runs, OURS), strict=True)
        ratio = Ratio.of([_blocked(peer["saves"]) / _blocked(own["saves"]) for peer, own in pairs])
        least = _TARGETS["best_peer_blocks_longer_by"]
        subject, met = f"{best} blocks longer by", ratio.mean >= least
        checks.append(Check(subject, f"{least}x or more", str(ratio), met, ratio.could_be(least)))

    share = max(save["extra_bytes_at_call"] for save in ours) / size
    most = _TARGETS["extra_memory_at_the_call"]
    target = f"under {most:.0%} of the state"
    checks.append(Check("extra memory at the call", target, f"{share:.2%}", share < most))

    ratio, most = _over_the_disk(ours, "durable_seconds"), _TARGETS["time_over_the_disk"]
    target, met = f"within {most}x of the disk", ratio.mean <= most
    checks.append(Check("time to durable", target, str(ratio), met, ratio.could_be(most)))

    header = ["saver", "blocked", "extra at the call", "extra until durable", "page cache"]
    header += ["durable", "disk writes", "over the disk (95%)"]
    rows = [_call_row(runs, name, size) for name in (OURS, *PEERS)]
    return Findings(f"Saves of {mib(size)}. Times are medians.", header, rows, checks)


@dataclass(frozen=True)
class _Cost:
    """What a save adds to a step, by the direct account and by the clock."""

    step: float
    blocked: float
    background: float
    stalled: float
    clock: Ratio

    @staticmethod
    def of(run: Run, saver: str) -> "_Cost":
        plain, saving = ([t for t in run["turns"] if t["saver"] == name] for name in (None, saver))
        pairs = list(zip(saving, plain, strict=True))

        def added(figure: str) -> float:
            # Noise in one figure must not pay for another.
            return max(fmean(own[figure] - other[figure] for own, other in pairs), 0)

        return _Cost(
            fmean(turn["seconds"] for turn in plain),
            *map(added, ("blocked_seconds", "background_seconds", "stall_seconds")),
            Ratio.of([own["seconds"] / other["seconds"] for own, other in pairs]),
        )

    @property
    def share(self) -> float:
        return (self.blocked + self.background + self.stalled) / self.step


def _costs(runs: Sequence[Run]) -> dict[str, _Cost]:
    savers = {turn["saver"]: run for run in runs for turn in run["turns"] if turn["saver"]}
    return {saver: _Cost.of(run, saver) for saver, run in savers.items()}


def _cost_findings(caption: str, costs: dict[str, _Cost], checks: list[Check]) -> Findings:
    header = ["saver", "step without", "blocked", "background CPU", "stalled", "their share"]
    rows = [
        [
            name,
            *map(_ms, (cost.step, cost.blocked, cost.background, cost.stalled)),
            f"{cost.share:.2%}",
            str(cost.clock),
        ]
        for name, cost in costs.items()
    ]
    return Findings(caption, [*header, "step by the clock (95%)"], rows, checks)


def steps(runs: Sequence[Run]) -> Findings:
    costs = _costs(runs)
    ours, most = costs[OURS], _TARGETS["cost_of_saving_every_step"]
    best = min(costs.keys() - {OURS}, key=lambda name: costs[name].share)
    over, allowed = ours.share / costs[best].share, _TARGETS["cost_over_the_best_peer"]
    # Steps vary by more than the target, so the clock can refute the account but not confirm it.
    noisy = ours.clock.could_be(1 + most)
    agrees = noisy or ours.clock.mean < 1 + most
    checks = [
        Check("cost, by the account", f"under {most:.0%}", f"{ours.share:.2%}", ours.share < most),
        Check("step, by the clock", f"not surely over {1 + most}x", str(ours.clock), agrees, noisy),
        Check(f"cost over that of {best}", f"{allowed}x or less", f"{over:.2f}x", over <= allowed),
    ]
    caption = "What a save adds to a step, with no limit. That of safetensors is not durable."
    return _cost_findings(caption, costs, checks)


def fifth(runs: Sequence[Run]) -> Findings:
    peak, budget = runs[0]["peak_bytes"], runs[0]["budget_bytes"]
    check = Check("peak while saving", f"within {mib(budget)}", mib(peak), peak <= budget)
    return _cost_findings("What a save adds to a step, at a fifth.", _costs(runs), [check])


def lora(runs: Sequence[Run]) -> Findings:
    size, reports = runs[0]["state_bytes"], runs[0]["reports"]
    share = max(report["written_bytes"] for report in reports[1:]) / size
    most = _TARGETS["written_by_later_lora_saves"]
    check = Check("later saves write", f"under {most:.0%}", f"{share:.2%}", share < most)
    rows = [
        [str(number), mib(report["written_bytes"]), mib(report["linked_bytes"])]
        for number, report in enumerate(reports, 1)
    ]
    return Findings(f"LoRA, in {mib(size)}.", ["save", "written", "linked"], rows, [check])


def load(runs: Sequence[Run]) -> Findings:
    size, rows, checks = runs[0]["state_bytes"], [], []
    least, most = _TARGETS["load_speed_over_torch"], _TARGETS["time_over_the_disk"]
    for name in dict.fromkeys(run["name"] for run in runs):
        own = named(runs, name)
        pairs = zip(named(runs, "torch.save"), own, strict=True)
        speed = Ratio.of([peer["seconds"] / each["seconds"] for peer, each in pairs])
        disk, seconds = _over_the_disk(own, "seconds"), median(run["seconds"] for run in own)
        label, against = ("torch.load", "") if name == "torch.save" else (name, str(speed))
        rows.append([label, _ms(seconds), against, _disk_speed(own, size), str(disk)])
        if name in (OURS, NOT_ENABLED):
            routes = [
                (speed.mean >= least, speed.could_be(least)),
                (disk.mean <= most, disk.could_be(most)),
            ]
            met = any(reached for reached, _ in routes)
            noisy = (True, False) not in routes and any(close for _, close in routes)
            target = f"{least}x torch.load's speed, or within {most}x of the disk"
            checks.append(Check(name, target, f"{speed}, {disk}", met, noisy))
    header = ["loader", "time", "speed over torch.load (95%)", "disk reads", "over the disk (95%)"]
    return Findings(f"Loads of {mib(size)} with a cold cache.", header, rows, checks)


def resume(runs: Sequence[Run]) -> Findings:
    results = {(tuple(run["losses"]), run["weights"]) for run in runs}
    measured = f"{len(results)} distinct in {len(runs)} runs"
    check = Check("losses and weights", "bit-identical", measured, len(results) == 1)
    rows = [[run["name"], repr(run["losses"][-1]), run["weights"][:16]] for run in runs]
    caption = "Resuming in a new process, beside an unbroken stock run."
    return Findings(caption, ["run", "last loss", "weights"], rows, [check])


# In the order in which they run.
JUDGES: dict[str, Callable[[Sequence[Run]], Findings]] = {
    "call": call,
    "large": call,
    "steps": steps,
    "fifth": fifth,
    "lora": lora,
    "load": load,
    "resume": resume,
}
