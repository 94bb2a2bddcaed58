"""The DataLoader's worker processes: what they deliver, how they fail and that they end."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy
import pytest

import novatorch
from novatorch.utils.data import DataLoader, IterableDataset, get_worker_info

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


class Computed:
    def __init__(self, function, count=8):
        self.function, self.count = function, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.function(index)


@pytest.fixture(autouse=True)
def no_worker_is_left():
    yield
    assert not multiprocessing.active_children()


# Windows spawns its workers, so whatever they call has a name in this module.
def of_every_kind(i):
    time.sleep(0.02 * (i == 0))
    grid = novatorch.arange(6).view(2, 3).t().to(novatorch.bfloat16) + i
    return {"grid": grid, "flag": novatorch.tensor(i > 3), "none": novatorch.ones(0), "n": str(i)}


def large(i):
    return novatorch.full((70 * 2**20,), 7, dtype=novatorch.uint8)


def draws_of_each_library(i):
    return [random.random(), numpy.random.rand(), novatorch.rand(()).item()]


def start_apart(number):
    get_worker_info().dataset.start = 100 * number


def with_process(i):
    return i, os.getpid()


def lacking_one(i):
    return {0: 1, 2: 3}[i]


def raise_local_error(i):
    class LocalError(Exception):
        pass

    raise LocalError("no such sample")


def local_function(i):
    return lambda: i


def leave(i):
    os._exit(3)


def be_killed(i):
    os.kill(os.getpid(), signal.SIGKILL)


def get_stuck(i):
    time.sleep(600)


def test_batches_come_in_order_with_every_kind_of_value():
    for i, got in enumerate(DataLoader(Computed(of_every_kind), None, num_workers=3)):
        assert got["grid"].dtype == novatorch.bfloat16
        assert got["grid"].tolist() == [[i, 3 + i], [1 + i, 4 + i], [2 + i, 5 + i]]
        assert (got["flag"].item(), got["none"].shape, got["n"]) == (i > 3, (0,), str(i))
    assert i == 7


def test_a_batch_may_be_larger_than_a_containers_shared_memory():
    (batch,) = DataLoader(Computed(large, count=1), None, num_workers=1)
    assert (len(batch), batch[0].item(), batch[-1].item()) == (70 * 2**20, 7, 7)


@pytest.mark.parametrize("persistent", [False, True])
def test_random_numbers_differ_by_worker_and_epoch_and_follow_the_seed(persistent):
    def run():
        novatorch.manual_seed(0)
        dataset = Computed(draws_of_each_library, 4)
        loader = DataLoader(dataset, None, num_workers=2, persistent_workers=persistent)
        return [draw for _ in range(2) for item in loader for draw in item]

    draws = run()
    assert len(set(draws)) == 24
    assert run() == draws


class Sharded(IterableDataset):
    start = 0

    def __iter__(self):
        return iter(range(self.start, self.start + 3 + 4 * get_worker_info().id))


def test_each_worker_streams_its_own_copy():
    loader = DataLoader(
        Sharded(), 2, num_workers=2, worker_init_fn=start_apart, persistent_workers=True
    )
    next(iter(loader))
    assert [b.tolist() for b in loader] == [[0, 1], [100, 101], [2], [102, 103], [104, 105], [106]]
    assert get_worker_info() is None


def test_persistent_workers_survive_an_early_exit_and_nested_loops():
    dataset = Computed(with_process, count=4)
    loader = DataLoader(dataset, None, num_workers=1, persistent_workers=True)
    _, worker = next(iter(loader))
    for i, item in enumerate(loader):
        assert item == [i, worker]
        assert [inner[0] for inner in loader] == [0, 1, 2, 3]


def test_an_exception_keeps_its_class_and_shows_the_workers_traceback():
    batches = iter(DataLoader(Computed(lacking_one, 3), num_workers=2))
    assert next(batches).item() == 1
    with pytest.raises(KeyError) as caught:
        next(batches)
    assert "worker 1" in caught.value.__notes__[0]
    assert "lacking_one" in caught.value.__notes__[0]
    assert [batch.item() for batch in batches] == [3]


def test_what_cannot_be_pickled_is_still_reported():
    with pytest.raises(RuntimeError, match="LocalError: no such sample"):
        next(iter(DataLoader(Computed(raise_local_error), num_workers=1)))
    with pytest.raises((AttributeError, RuntimeError), match="local object"):
        next(iter(DataLoader(Computed(local_function), None, num_workers=1)))


@pytest.mark.parametrize("num_prefetch", [0, 2])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (leave, "exited with code 3"),
        pytest.param(be_killed, "Killed.*out of memory", marks=pytest.mark.posix("SIGKILL")),
    ],
)
def test_a_death_reaches_the_caller(fault, message, num_prefetch):
    with pytest.raises(RuntimeError, match=message):
        list(DataLoader(Computed(fault), num_workers=2, num_prefetch=num_prefetch))


def test_a_stuck_worker_times_out():
    with pytest.raises(RuntimeError, match="timed out"):
        list(DataLoader(Computed(get_stuck), num_workers=1, timeout=0.1))


def open_files():
    """On Windows those of batches have names, until they are closed."""
    if sys.platform == "win32":
        return len(list(Path(tempfile.gettempdir()).glob("novatorch-batch-*")))
    return len(os.listdir("/dev/fd"))


@pytest.mark.parametrize("num_prefetch", [0, 2])
def test_leaving_early_leaks_nothing(num_prefetch):
    loader = DataLoader(range(1000), num_workers=2, num_prefetch=num_prefetch)
    next(iter(loader))
    descriptors = open_files()
    for _ in loader:
        break
    assert open_files() == descriptors


# Only workers that are spawned need the guard.
SCRIPT = """
import sys, time, novatorch
novatorch.set_num_threads(2)
novatorch.ones(1_000_000).exp()
def collate(batch):
    if batch[0] > 1:
        time.sleep(60)
    return novatorch.ones(1_000_000).sum()
if sys.platform != "win32" or __name__ == "__main__":
    for total in novatorch.utils.data.DataLoader(range(9), num_workers=2, collate_fn=collate):
        print(total.item(), flush=True)
"""


def test_no_worker_outlives_a_killed_parent(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(SCRIPT)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as parent:
        lines = [parent.stdout.readline().strip() for _ in range(2)]
        parent.kill()
        assert lines == [b"1000000.0"] * 2
        # The workers share the pipe, so it ends only when the last of them has gone.
        assert parent.communicate(timeout=30)[0] == b""
