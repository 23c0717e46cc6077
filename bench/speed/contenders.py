"""The ways in which a workload is run, and their order in a round."""

from collections.abc import Sequence
from dataclasses import dataclass

from report import NO_LIMIT, STOCK
from wide_set import Entry

from speed.peers import PEERS

HALF, FIFTH, TENTH = "a half", "a fifth", "a tenth"
# Of the peak of live tensors.
SHARES = {HALF: 0.5, FIFTH: 0.2, TENTH: 0.1}
# Of a peer's whole peak.
SAME_PEAK, HALF_PEAK = "its peak", "half its peak"
PEER_SHARES = {SAME_PEAK: 1.0, HALF_PEAK: 0.5}
PEER = "peer"


@dataclass(frozen=True)
class Contender:
    """Tierline, unless `mode` is STOCK or PEER."""

    mode: str
    # As --spill-rate takes it, or None for the disk as it is.
    link: str | None = None
    peer: str | None = None

    @property
    def tiered(self) -> bool:
        return self.mode not in (STOCK, PEER)

    def __str__(self) -> str:
        if self.peer:
            return self.peer if self.mode == PEER else f"{self.peer}: Tierline in {self.mode}"
        return f"{self.mode}, {self.link}/s" if self.link else self.mode


def lineup(
    entry: Entry, budgets: Sequence[str], links: Sequence[str | None], peers: Sequence[str]
) -> list[Contender]:
    """Each comes after the one whose memory sets its budget."""
    contenders = [Contender(STOCK), Contender(NO_LIMIT)]
    if entry.spills:
        contenders += [Contender(budget, link) for link in links for budget in budgets]
        suited = [peer for peer in peers if PEERS[peer].suits(entry)]
        contenders += [Contender(m, peer=peer) for peer in suited for m in (PEER, *PEER_SHARES)]
    return contenders
