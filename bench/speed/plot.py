"""Speed against memory, with a panel for each workload. Needs matplotlib."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from report import NO_LIMIT, STOCK

from speed.contenders import PEER, SHARES, Contender
from speed.peers import PEERS
from speed.results import Case, ratio

_COLUMNS = 4
# Okabe and Ito's colours, which stay apart for the colour-blind.
_OURS = "#0072B2"
_COLOURS = ("#D55E00", "#009E73", "#CC79A7", "#CC79A7", "#D55E00", "#E69F00", "#56B4E9")
_PEER_STYLES = dict(zip(PEERS, zip("s^vPXDp", _COLOURS, strict=True), strict=True))


def _points(case: Case, contenders: Sequence[Contender]) -> list[tuple[float, float]]:
    """Peak GiB, and speed over stock."""
    return sorted(
        (max(run["peak_bytes"] for run in case.finished(each)) / 2**30, ratio(speeds).mean)
        for each in contenders
        if (speeds := case.speed(each, Contender(STOCK)))
    )


def _panel(axes: Any, case: Case) -> None:
    def draw(label: str, contenders: Sequence[Contender], style: str, **more: Any) -> None:
        if points := _points(case, contenders):
            axes.plot(*zip(*points, strict=True), style, label=label, markersize=5, **more)

    axes.axhline(1, color="0.8", linewidth=1)
    draw("Tierline", [Contender(mode) for mode in (*SHARES, NO_LIMIT)], "o-", color=_OURS)
    for link in dict.fromkeys(each.link for each in case.contenders() if each.link):
        slow = [Contender(mode, link) for mode in SHARES]
        draw(f"Tierline, disk held to {link}/s", slow, "o:", color=_OURS, markerfacecolor="white")
    draw("stock", [Contender(STOCK)], "o", color="black")
    for peer, (marker, colour) in _PEER_STYLES.items():
        draw(peer, [Contender(PEER, peer=peer)], marker, color=colour)
    axes.set_title(str(case), fontsize=11)
    axes.update_datalim([(0, 0)])
    axes.autoscale_view()
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)


def plot(cases: Sequence[Case], path: Path) -> None:
    """In the format that the name's ending says."""
    from matplotlib.figure import Figure

    columns = min(_COLUMNS, len(cases))
    rows = -(-len(cases) // columns)
    figure = Figure((max(2.4 * columns, 7), 1.9 * rows + 1.3), layout="constrained")
    legend: dict[str, Any] = {}
    for number, case in enumerate(cases, 1):
        axes = figure.add_subplot(rows, columns, number)
        _panel(axes, case)
        handles, labels = axes.get_legend_handles_labels()
        legend |= zip(labels, handles, strict=True)
    figure.supxlabel("peak resident memory, GiB", fontsize=11)
    figure.supylabel("speed over stock", fontsize=11)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=150, facecolor="white")
