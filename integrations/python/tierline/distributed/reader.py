"""The StorageReader. A rank reads only the shards that its own tensors need, a few at a time."""

from __future__ import annotations

import dataclasses
import io
import traceback
from collections.abc import Iterator
from typing import Any

import torch
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner, ReadItem
from torch.distributed.checkpoint.storage import StorageReader
from torch.futures import Future

from tierline._runtime import TierlineError
from tierline.checkpoint import pieces
from tierline.checkpoint.arguments import AnyPath, absolute_path, is_path
from tierline.checkpoint.decoder import dtype_of
from tierline.checkpoint.loading import OpenCheckpoint
from tierline.distributed import nodes

# Enough to keep a disk busy. It is all that a load adds to memory, unless one tensor is larger.
_BATCH_BYTES = 64 << 20
_USAGE = "tierline.distributed.Reader(path)"


class Reader(StorageReader):
    """Loads the checkpoint at `path` with `dcp.load`, on any number of ranks.

    It may come from a Writer or from `tierline.save`. Every byte that is read is verified, and
    nothing in it is ever run as code.
    """

    __module__ = "tierline.distributed"

    def __init__(self, path: AnyPath) -> None:
        self._path = absolute_path(path, _USAGE)
        self._checkpoint: OpenCheckpoint | None = None
        # By name and offsets. A value that is not a tensor has none.
        self._nodes: dict[tuple[str, torch.Size | None], Any] = {}

    def reset(self, checkpoint_id: AnyPath | None = None) -> None:
        if checkpoint_id is not None:
            self._path = absolute_path(checkpoint_id, _USAGE)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: AnyPath) -> bool:
        return is_path(checkpoint_id)

    def read_metadata(self) -> Metadata:
        try:
            self._checkpoint = checkpoint = OpenCheckpoint(self._path)
            with checkpoint.decoding():
                leaves = nodes.leaves_of(checkpoint.state)
                self._nodes = {}
                described = {name: self._describe(name, node) for name, (_, node) in leaves.items()}
        except TierlineError as error:
            # dcp.load replaces any other exception with "metadata is None".
            stack = traceback.extract_tb(error.__traceback__)
            rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
            raise CheckpointException("read_metadata", {rank: (error, stack)}) from None
        return Metadata(described, {name: place for name, (place, _) in leaves.items()})

    def set_up_storage_reader(self, metadata: Metadata, *args: Any, **kwargs: Any) -> None:
        pass

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return dataclasses.replace(plan, storage_data=self._open.checksum)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        if len({plan.storage_data for plan in plans}) > 1:
            raise TierlineError(
                f"cannot load {self._open.name}: the ranks have opened different checkpoints; give "
                "all the same path, and wait for any save to it"
            )
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        try:
            for batch in self._batches(plan.items):
                self._read(batch, planner)
        finally:
            self._open.close()
        done: Future[None] = Future()
        done.set_result(None)
        return done

    @property
    def _open(self) -> OpenCheckpoint:
        assert self._checkpoint is not None, "read_metadata comes first"
        return self._checkpoint

    def _describe(self, name: str, node: Any) -> TensorStorageMetadata | BytesStorageMetadata:
        if nodes.kind_of(node) not in nodes.TENSORS:
            self._nodes[name, None] = node
            return BytesStorageMetadata()
        shape, found = pieces.of(node, self._open.views)
        chunks = []
        for offsets, number in found:
            view = self._open.views[number]
            chunks.append(ChunkStorageMetadata(torch.Size(offsets), torch.Size(view["shape"])))
            self._nodes[name, chunks[-1].offsets] = {"type": "tensor", "view": number}
        return TensorStorageMetadata(TensorProperties(dtype_of(view)), torch.Size(shape), chunks)

    def _node(self, item: ReadItem) -> Any:
        return self._nodes[item.storage_index.fqn, item.storage_index.offset]

    def _batches(self, items: list[ReadItem]) -> Iterator[list[ReadItem]]:
        """In the order of the buffers, so that a shard is seldom read twice."""
        checkpoint = self._open
        with checkpoint.decoding():
            needs = [
                [
                    checkpoint.views[each["view"]]["buffer"]
                    for each in nodes.viewing(self._node(item))
                ]
                for item in items
            ]
        batch: list[ReadItem] = []
        held: set[int] = set()
        size = 0
        for buffers, item in sorted(zip(needs, items, strict=True), key=lambda each: each[0]):
            if size >= _BATCH_BYTES and not held.issuperset(buffers):
                yield batch
                batch, held, size = [], set(), 0
            size += sum(checkpoint.sizes[buffer] for buffer in set(buffers) - held)
            held.update(buffers)
            batch.append(item)
        yield batch

    def _read(self, items: list[ReadItem], planner: LoadPlanner) -> None:
        wanted = [self._node(item) for item in items]
        values = self._open.load(wanted, [each["view"] for each in nodes.viewing(wanted)])
        for item, value in zip(items, values, strict=True):
            if item.type is LoadItemType.BYTE_IO:
                # Planners take a pickle. This one is made here, of plain values.
                torch.save(value, pickled := io.BytesIO())
                pickled.seek(0)
                planner.load_bytes(item, pickled)
                continue
            source = pieces.box(value, item.storage_offsets, item.lengths)
            target = planner.resolve_tensor(item).detach()
            if target.shape != source.shape:
                raise TierlineError(
                    f"cannot load {item.storage_index.fqn!r}: the planner gives a tensor of shape "
                    f"{list(target.shape)} for a piece of {list(source.shape)}"
                )
            planner.commit_tensor(item, target.copy_(source))
