"""The StorageWriter. Ranks write their portions, and the coordinator commits them all at once."""

from __future__ import annotations

from typing import Any, NoReturn

from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.metadata import Metadata, MetadataIndex
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItem
from torch.distributed.checkpoint.staging import AsyncStager
from torch.distributed.checkpoint.storage import StorageWriter, WriteResult
from torch.futures import Future

from tierline._runtime import TierlineError
from tierline.checkpoint.arguments import AnyPath, absolute_path, is_path
from tierline.distributed import items
from tierline.distributed.commit import commit
from tierline.distributed.portion import Destination, Portion, size_of

_STAGED = "tierline-staged"
_USAGE = "tierline.distributed.Writer(path)"
_OTHER_STAGER = "pass async_stager=DefaultStager() too, which copies the state"


class _Staged:
    """Stands for a whole state whose save has begun. The default planner asks it for its items."""

    def __init__(self, portion: Portion) -> None:
        self.portion = portion

    def __create_write_items__(self, name: str, value: object) -> list[WriteItem]:
        return self.portion.items

    def __reduce__(self) -> NoReturn:
        raise TierlineError(
            "with tierline.distributed.Writer, async_save takes neither "
            "async_checkpointer_type=PROCESS nor a planner of your own; leave them out"
        )


class Writer(StorageWriter, AsyncStager):
    """Saves to the folder `path`, with `dcp.save` or `dcp.async_save`. All ranks must share it.

    The checkpoint holds the values of the moment of the call, and appears once every rank's part
    is durable. One that is at `path` stays until then.
    """

    __module__ = "tierline.distributed"

    def __init__(self, path: AnyPath) -> None:
        self._to = Destination(absolute_path(path, _USAGE))
        self._portion: Portion | None = None  # Alive until the coordinator has taken its shards.

    @classmethod
    def _in_series(cls, folder: bytes, step: int, keep: int) -> Writer:
        writer = cls(folder)
        writer._to = Destination(folder, step, keep)
        return writer

    def __reduce__(self) -> NoReturn:
        raise TierlineError(
            "tierline.distributed.Writer cannot go to another process; leave out "
            "async_checkpointer_type=PROCESS"
        )

    def reset(self, checkpoint_id: AnyPath | None = None) -> None:
        if checkpoint_id is not None:
            self._to = Destination(absolute_path(checkpoint_id, _USAGE))

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: AnyPath) -> bool:
        return is_path(checkpoint_id)

    @property
    def should_synchronize_after_execute(self) -> bool:
        return False

    def stage(self, state_dict: dict[str, Any]) -> dict[str, Any]:
        """Begins to save all that this rank has, since the plan that shares it out comes later."""
        return {_STAGED: _Staged(Portion(items.all_of(state_dict), self._to))}

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        self._portion = None
        if not kwargs.get("use_collectives", True):
            raise TierlineError(
                "tierline.distributed.Writer does not take use_collectives=False: the ranks have "
                "to agree on the commit"
            )

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        return plans

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        self._portion = self._staged(planner) or Portion(
            items.planned(plan.items, planner), self._to
        )
        delivery = self._portion.deliver(plan.items)
        done: Future[list[WriteResult]] = Future()
        done.set_result([WriteResult(MetadataIndex(""), sum(map(size_of, plan.items)), delivery)])
        return done

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        places = metadata.planner_data or {}
        if type(places) is not dict or any(type(each) is not tuple for each in places.values()):
            raise TierlineError(
                "tierline.distributed.Writer cannot keep a planner's own planner_data; put it in "
                "the state"
            )
        commit(metadata, {rank: own[0].storage_data for rank, own in enumerate(results)}, self._to)

    def _staged(self, planner: SavePlanner) -> Portion | None:
        leaves = getattr(planner, "state_dict", {}).values()
        portion = next((leaf.portion for leaf in leaves if type(leaf) is _Staged), None)
        if portion is None:
            return None
        if type(planner) is not DefaultSavePlanner or not planner.flatten_state_dict:
            raise TierlineError(
                "with tierline.distributed.Writer, async_save takes only a DefaultSavePlanner "
                f"that flattens the state; for this {type(planner).__name__}, {_OTHER_STAGER}"
            )
        if portion.destination != self._to:
            raise TierlineError(
                f"async_save begins before it passes on checkpoint_id; give the path to {_USAGE}"
            )
        return portion
