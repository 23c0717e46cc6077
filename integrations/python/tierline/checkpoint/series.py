"""A folder of checkpoints, one for each step that was saved."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, SupportsIndex

from tierline.checkpoint.arguments import AnyPath, absolute_path, integer

if TYPE_CHECKING:
    from concurrent.futures import Future

    import torch

    from tierline.distributed import Reader, Writer


class Checkpoints:
    """Saves to `folder`/step-N, and keeps the last `keep` checkpoints, or all if that is None.

    Nothing is written before the first save, and only what Tierline wrote is ever deleted.
    """

    __module__ = "tierline"

    def __init__(self, folder: AnyPath, keep: SupportsIndex | None = 3) -> None:
        self._folder = absolute_path(folder, "tierline.Checkpoints(folder)")
        rule = "keep must be None, to keep all, or an integer of 1 or more"
        self._keep = None if keep is None else integer(keep, 1, rule)

    def __repr__(self) -> str:
        return f"tierline.Checkpoints({os.fsdecode(self._folder)!r}, keep={self._keep})"

    def save(self, state: object, step: SupportsIndex) -> Future[dict[str, Any]]:
        """As `tierline.save`. Older checkpoints are deleted once this one is durable."""
        from tierline.checkpoint import saving

        number = integer(step, 0, "in save(state, step), step must be an integer of 0 or more")
        return saving.save(state, self._folder, number, self._keep or 0)

    def latest(self, map_location: str | torch.device | None = None) -> Any:
        """The state of the highest step, as from `tierline.load`, or None if there is none.

        A damaged checkpoint is named on standard error, and the one before it is used.

        Raises:
            TierlineError: if there are checkpoints and all are damaged.
        """
        from tierline.checkpoint import loading

        return loading.load_latest(self._folder, map_location)

    def writer(self, step: SupportsIndex) -> Writer:
        """The `storage_writer` with which torch.distributed.checkpoint saves this step."""
        from tierline.distributed import Writer

        number = integer(step, 0, "in writer(step), step must be an integer of 0 or more")
        return Writer._in_series(self._folder, number, self._keep or 0)

    def reader(self) -> Reader | None:
        """The `storage_reader` for the highest step, or None if there is none."""
        from tierline.checkpoint import loading
        from tierline.distributed import Reader

        path = loading.last_of(self._folder)
        return None if path is None else Reader(path)
