"""Starts a Python function as the ranks of a job on this machine, as notebooks do."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from pickle import dumps, loads
from typing import Any

from novatorch import multiprocessing
from novatorch.distributed._pmi import free_port


@dataclass
class LaunchConfig:
    """The size of a job. The options on the rendezvous change nothing on one machine."""

    min_nodes: int
    max_nodes: int
    nproc_per_node: int
    run_id: str = ""
    role: str = "default_role"
    rdzv_endpoint: str = ""
    rdzv_backend: str = "static"
    rdzv_configs: dict[str, Any] = field(default_factory=dict)
    max_restarts: int = 0
    monitor_interval: float = 0.1
    start_method: str = "spawn"
    log_line_prefix_template: str | None = None


def _run_rank(
    rank: int, variables: dict[str, str], results: Path, function: Any, args: tuple[Any, ...]
) -> None:
    os.environ.update(variables, RANK=str(rank), LOCAL_RANK=str(rank))
    (results / str(rank)).write_bytes(dumps(function(*args)))


def elastic_launch(config: LaunchConfig, entrypoint: Any) -> Callable[..., dict[int, Any]]:
    """A function that calls `entrypoint` with its arguments in each rank, and gives the results."""
    if config.max_nodes != 1 or config.max_restarts or not callable(entrypoint):
        raise NotImplementedError(
            "elastic_launch: it runs a function once, on one machine; for more, use torchrun"
        )

    def launch(*args: Any) -> dict[int, Any]:
        size = config.nproc_per_node
        variables = dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(size)) | {
            "GROUP_RANK": "0",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free_port()),
        }
        with tempfile.TemporaryDirectory() as folder:
            arguments = variables, Path(folder), entrypoint, args
            multiprocessing.spawn(_run_rank, arguments, size, start_method=config.start_method)
            return {rank: loads(Path(folder, str(rank)).read_bytes()) for rank in range(size)}

    return launch
