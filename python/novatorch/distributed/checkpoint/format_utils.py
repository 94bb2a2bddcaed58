"""Converts between a distributed checkpoint and one file, in one process."""

from __future__ import annotations

from typing import Any

import novatorch
from novatorch.distributed.checkpoint import _loading, _saving
from novatorch.distributed.checkpoint.default_planner import _EmptyStateDictLoadPlanner
from novatorch.distributed.checkpoint.filesystem import PathLike

_load_state_dict = _loading.load_state_dict


def dcp_to_torch_save(dcp_checkpoint_dir: PathLike, torch_save_path: PathLike) -> None:
    """Writes the whole state as `novatorch.save` does."""
    state: dict[str, Any] = {}
    _loading.load(state, checkpoint_id=dcp_checkpoint_dir, planner=_EmptyStateDictLoadPlanner())
    novatorch.save(state, torch_save_path)


def torch_save_to_dcp(torch_save_path: PathLike, dcp_checkpoint_dir: PathLike) -> None:
    """Makes a checkpoint of a file that holds a dict."""
    state = novatorch.load(torch_save_path, map_location="cpu")
    _saving.save(state, checkpoint_id=dcp_checkpoint_dir, no_dist=True)
