"""A binary tree-LSTM over random parse trees, with weights for each kind of phrase."""

import random
from collections import defaultdict
from dataclasses import dataclass

import torch
from models import Workload
from torch import Tensor, nn
from torch.nn import functional

from policy.static import CLASSES, WORDS


@dataclass(frozen=True, eq=False)
class _Tree:
    height: int
    kind: int
    children: tuple["_Tree", ...] = ()

    def nodes(self) -> list["_Tree"]:
        return [*(node for child in self.children for node in child.nodes()), self]


def _parse(words: int, kinds: int) -> _Tree:
    [kind] = random.choices(range(kinds), [1 / rank for rank in range(1, kinds + 1)])
    if words == 1:
        return _Tree(0, kind)
    split = random.randint(1, words - 1)
    children = _parse(split, kinds), _parse(words - split, kinds)
    return _Tree(1 + max(child.height for child in children), kind, children)


class _TreeLSTM(nn.Module):
    """A state has a row for each node: its output, and then its memory."""

    def __init__(self, width: int, kinds: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(WORDS, 2 * width)
        self.gates = nn.ModuleList(nn.Linear(2 * width, 5 * width) for _ in range(kinds))
        self.head = nn.Linear(2 * width, CLASSES)

    def leaves(self, count: int) -> Tensor:
        return torch.tanh(self.embed(torch.randint(WORDS, (count,))))

    def join(self, kind: int, left: Tensor, right: Tensor) -> Tensor:
        outputs, memories = zip(left.chunk(2, 1), right.chunk(2, 1), strict=True)
        new, *gates = self.gates[kind](torch.cat(outputs, 1)).chunk(5, 1)
        admit, emit, keep_left, keep_right = map(torch.sigmoid, gates)
        memory = admit * torch.tanh(new) + keep_left * memories[0] + keep_right * memories[1]
        return torch.cat([emit * torch.tanh(memory), memory], 1)

    def loss(self, roots: Tensor) -> Tensor:
        return functional.cross_entropy(self.head(roots), torch.randint(CLASSES, (len(roots),)))


def by_level(width: int, kinds: int, batch: int, longest: int) -> Workload:
    """A forest at a time: nodes of one height and kind share a call, as in DGL and Fold."""
    model = _TreeLSTM(width, kinds)

    def loss() -> Tensor:
        # Batches are bucketed by length.
        words = random.randint(longest // 2, longest)
        forest = [_parse(random.randint(words // 2, words), kinds) for _ in range(batch)]
        calls: dict[tuple[int, int], list[_Tree]] = defaultdict(list)
        for node in (node for tree in forest for node in tree.nodes()):
            calls[node.height, node.kind].append(node)
        states: dict[_Tree, Tensor] = {}
        for (height, kind), nodes in sorted(calls.items()):
            if height == 0:
                rows = model.leaves(len(nodes))
            else:
                sides = zip(*(map(states.pop, node.children) for node in nodes), strict=True)
                rows = model.join(kind, *map(torch.stack, sides))
            states.update(zip(nodes, rows, strict=True))
        return model.loss(torch.stack([states[tree] for tree in forest]))

    return model, loss


def by_recursion(width: int, kinds: int, batch: int, longest: int) -> Workload:
    """A node at a time, for a batch of sentences that share a parse."""
    model = _TreeLSTM(width, kinds)

    def state(tree: _Tree) -> Tensor:
        if not tree.children:
            return model.leaves(batch)
        return model.join(tree.kind, *map(state, tree.children))

    def loss() -> Tensor:
        return model.loss(state(_parse(random.randint(longest // 3, longest), kinds)))

    return model, loss
