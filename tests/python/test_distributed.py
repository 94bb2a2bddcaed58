"""Programs that are written for many ranks or devices run on one."""

import os
import sys

import pytest
from novatorch._utils import _flatten_dense_tensors, _unflatten_dense_tensors

import novatorch
from novatorch import distributed as dist
from novatorch import multiprocessing, nn
from novatorch.utils._pytree import tree_flatten, tree_map, tree_unflatten
from twins import assert_same


@pytest.fixture
def world():
    dist.init_process_group("nccl", rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def test_collectives_of_one_rank(world, device):
    assert (dist.is_available(), dist.get_rank(), dist.get_world_size(), dist.get_backend()) == (
        True,
        0,
        1,
        "nccl",
    )
    x = novatorch.arange(4.0, device=device)
    for op in dist.ReduceOp.SUM, dist.ReduceOp.AVG, dist.ReduceOp.MAX:
        assert dist.all_reduce(x, op, async_op=True).wait()
    dist.broadcast(x, 0)
    dist.reduce(x, dst=0)
    dist.barrier()
    outputs = novatorch.zeros(3, 4, device=device)
    dist.all_gather([outputs[0]], x)
    dist.all_gather_into_tensor(outputs[1:2], x)
    dist.reduce_scatter_tensor(outputs[2], x)
    assert outputs.tolist() == [[0, 1, 2, 3]] * 3
    with pytest.raises(ValueError, match="no rank 1"):
        dist.broadcast(x, 1)
    with pytest.raises(ValueError, match="must match"):
        dist.all_gather_into_tensor(outputs, x)


def test_a_cpu_group_needs_a_launcher_or_an_address(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    cure = "WSL 2" if sys.platform == "win32" else "novatorch run --nproc 2"
    with pytest.raises(RuntimeError, match=f"rank 0 of 2.*{cure}"):
        dist.init_process_group("gloo")
    assert not dist.is_initialized()
    with pytest.raises(ValueError, match="init_process_group"):
        dist.get_rank()


def test_a_trainer_can_drive_the_reducer_and_keep_a_parameter_to_each_rank(world):
    layer = nn.Linear(2, 3)
    layer._ddp_params_and_buffers_to_ignore = ["bias"]
    wrapped = nn.parallel.DistributedDataParallel(layer, find_unused_parameters=True)
    with wrapped.no_sync():
        loss = wrapped(novatorch.ones(2)).sum()
    wrapped.reducer.prepare_for_backward([])
    loss.backward()
    assert layer.bias.grad.tolist() == [1, 1, 1] and wrapped.find_unused_parameters
    assert wrapped._get_ddp_logging_data()["world_size"] == 1


def test_the_wrappers_keep_results_and_prefix_keys(world, device):
    layer, x = nn.Linear(2, 3).to(device), novatorch.ones(4, 2)
    wrapped = nn.parallel.DistributedDataParallel(
        layer, device_ids=[0] if device == "cuda" else None
    )
    want = layer(x.to(device))
    with wrapped.no_sync():
        assert not wrapped.require_backward_grad_sync
        assert_same(wrapped(x), want)
    assert_same(nn.parallel.data_parallel(layer, x, [0]), want)
    for model in wrapped, nn.DataParallel(layer, [0]):
        assert model.module is layer
        assert list(model.state_dict()) == ["module.weight", "module.bias"]


def worker(index, folder, trouble):
    (folder / str(index)).write_text(str(novatorch.ones(index).sum().item()))
    if index == 1 and trouble == "raise":
        raise KeyError("long" * 50_000)
    if index == 1 and trouble == "exit":
        os._exit(3)


def test_spawn_runs_each_process_and_reports_failures(tmp_path):
    multiprocessing.spawn(worker, (tmp_path, None), nprocs=2)
    assert [(tmp_path / name).read_text() for name in "01"] == ["0.0", "1.0"]
    with pytest.raises(multiprocessing.ProcessRaisedException, match=r"(?s)Process 1 .*KeyError"):
        multiprocessing.spawn(worker, (tmp_path, "raise"), nprocs=2)
    with pytest.raises(multiprocessing.ProcessExitedException, match="exit code 3"):
        multiprocessing.spawn(worker, (tmp_path, "exit"), nprocs=2)


def test_nested_inputs_are_taken_apart_and_put_together():
    leaves, form = tree_flatten({"a": [1, (2, None)], "b": "text"})
    assert tree_unflatten(leaves[::-1], form) == {"a": ["text", (None, 2)], "b": 1}
    assert tree_map(max, [1, {"a": 5}], [2, {"a": 3}]) == [2, {"a": 5}]
    tensors = [novatorch.eye(2), novatorch.ones(3)]
    assert_same(_unflatten_dense_tensors(_flatten_dense_tensors(tensors), tensors), tensors)
