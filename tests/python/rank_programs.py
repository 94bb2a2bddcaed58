"""What each rank of a test runs: `rank_programs.py [--spawn PORT] BACKEND DEVICE PROGRAM...`."""

import contextlib
import copy
import datetime
import os
import signal
import sys
import time
import warnings

import novatorch
from novatorch import distributed as dist
from novatorch import nn
from novatorch.nn.parallel import DistributedDataParallel
from novatorch.testing import assert_close
from novatorch.utils.checkpoint import checkpoint

BATCH = 12


def collectives():
    total = size * (size + 1) // 2
    for dtype in novatorch.float32, novatorch.bfloat16, novatorch.int64, novatorch.int16:
        grid = novatorch.full((3, 2), rank + 1, dtype=dtype)
        dist.all_reduce(grid[:, 0])
        assert grid.tolist() == [[total, rank + 1]] * 3
    wanted = {"AVG": total / size, "MIN": 1, "MAX": size, "PRODUCT": {2: 2, 4: 24}[size]}
    values = {name: novatorch.tensor(rank + 1.0) for name in wanted}
    for work in [dist.all_reduce(x, dist.ReduceOp[n], async_op=True) for n, x in values.items()]:
        work.wait()
    assert {name: x.item() for name, x in values.items()} == wanted
    flags = novatorch.tensor([rank == 0, False])
    dist.all_reduce(flags)
    assert flags.tolist() == [True, False]

    own = novatorch.full((2,), rank + 1.0)
    whole = novatorch.empty(size, 2)
    dist.all_gather_into_tensor(whole, own)
    parts = [novatorch.empty(2) for _ in range(size)]
    dist.all_gather(parts, own)
    assert whole.tolist() == [p.tolist() for p in parts] == [[r + 1] * 2 for r in range(size)]
    dist.reduce_scatter_tensor(own, whole)
    assert own.tolist() == [size * (rank + 1)] * 2
    dist.scatter(own, parts if rank == 1 else None, src=1)
    assert own.tolist() == [rank + 1] * 2
    dist.reduce(own, dst=1)
    assert own.tolist() == [total if rank == 1 else rank + 1] * 2
    dist.broadcast(own, 1)
    assert own.tolist() == [total] * 2
    dist.all_reduce(novatorch.empty(0))
    objects, settings = [None] * size, [rank]
    dist.all_gather_object(objects, "x" * rank)
    dist.broadcast_object_list(settings, src=1)
    assert (objects, settings) == (["x" * r for r in range(size)], [1])
    numbers, own, part = [None] * size, [None], novatorch.empty(2)
    dist.gather_object(rank, numbers, dst=1)
    dist.scatter_object_list(own, numbers, src=1)
    dist.reduce_scatter(part, [novatorch.full((2,), float(r)) for r in range(size)])
    assert own == [rank] and part.tolist() == [rank * size] * 2
    dist.barrier()
    collectives_with_gradients()


def messages():
    following, preceding = (rank + 1) % size, (rank - 1) % size
    rows = novatorch.full((sum(range(size)), 2), rank)  # rank r gets r rows from each
    received = rows.new_empty((size * rank, 2))
    dist.all_to_all_single(received, rows, [rank] * size, list(range(size)))
    assert received.tolist() == [[r, r] for r in range(size) for _ in range(rank)]
    dist.all_to_all_single(even := novatorch.empty(size), novatorch.arange(size) + 10.0 * rank)
    assert even.tolist() == [rank + 10 * r for r in range(size)]
    assert "cannot split" in error_of(dist.all_to_all_single, even, novatorch.ones(size + 1))
    parts = [novatorch.empty(r) for r in range(size)]
    dist.all_gather(parts, novatorch.full((rank,), float(rank)))
    assert [part.tolist() for part in parts] == [[r] * r for r in range(size)]

    column, objects = novatorch.full((2, 2), float(rank))[:, 0], [None]
    if rank == 0:
        dist.send(column + 7, 1, tag=3)
        dist.send_object_list([{"a": 1}], 1)
    if rank == 1:
        assert dist.recv(column, 0, tag=3) == dist.recv_object_list(objects, 0) == 0
        assert (column.tolist(), objects) == ([7, 7], [{"a": 1}])
    sent = novatorch.tensor([rank == 0]), novatorch.full((100_000,), float(rank))
    ring = [novatorch.empty_like(x) for x in sent]
    ops = [dist.P2POp(dist.isend, x, following) for x in sent]
    for work in dist.batch_isend_irecv(ops + [dist.P2POp(dist.irecv, x, preceding) for x in ring]):
        work.wait()
    assert ring[0].item() == (preceding == 0) and (ring[1] == preceding).all()
    assert "another rank" in error_of(dist.send, column, rank)
    own, pairs = dist.new_subgroups(2)
    assert (len(pairs), own.rank()) == (size // 2, rank % 2)


def recorded_collectives():
    """A collective inside a compiled call joins its graph, even if nothing reads the result."""

    @novatorch.compile
    def mean_of_squares(x):
        squares, unread = x * x, x + 1
        dist.all_reduce(unread)
        dist.all_reduce(squares, dist.ReduceOp.AVG)
        return squares + 1 + (unread if rank == 0 else 0) * 0

    novatorch.compiler.reset()
    for step in range(5):
        x = novatorch.full((100,), float(rank + step))
        assert mean_of_squares(x)[0] == sum((r + step) ** 2 for r in range(size)) / size + 1
    plans = novatorch.compiler.explain()
    assert (plans.count("plan "), plans.count("all_reduce")) == (1, 2), plans


def collectives_with_gradients():
    total = size * (size + 1) // 2
    x = novatorch.full((2,), rank + 1.0, requires_grad=True)

    def slope(y):
        return novatorch.autograd.grad((rank + 1) * y.sum(), x, create_graph=True)[0]

    summed = dist.nn.all_reduce(x)
    assert (summed.tolist(), x.tolist()) == ([total] * 2, [rank + 1] * 2)
    assert slope(summed).tolist() == [total] * 2
    assert slope(dist.nn.all_reduce(x, dist.ReduceOp.AVG)).tolist() == [total / size] * 2
    parts = dist.nn.all_gather(x)
    assert [part.tolist() for part in parts] == [[r + 1] * 2 for r in range(size)]
    assert slope(parts[1]).tolist() == [total if rank == 1 else 0] * 2
    first = slope(novatorch.cat(dist.nn.all_gather(x)).square())
    assert first.tolist() == [2 * total * (rank + 1)] * 2
    assert slope(first).tolist() == [2 * total * (rank + 1)] * 2
    assert "MAX has no gradient" in error_of(slope, dist.nn.all_reduce(x, dist.ReduceOp.MAX))


class Model(nn.Module):
    """It has tied weights, a layer that no rank uses and one that only the first sample does."""

    def __init__(self):
        super().__init__()
        self.embed, self.never = nn.Embedding(7, 8), nn.Linear(2, 2)
        self.hidden, self.seldom, self.head = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 7)
        self.head.weight = self.embed.weight

    def forward(self, ids, is_first):
        x = checkpoint(self.hidden, self.embed(ids), use_reentrant=True).tanh()
        if is_first:
            x = novatorch.cat([self.seldom(x[:1]), x[1:]])
        return nn.functional.cross_entropy(self.head(x), (ids + 1) % 7)


def assert_identical_on_all_ranks(tensors):
    own = novatorch.cat([x.detach().flatten().double() for x in tensors])
    whole = own.new_empty((size, len(own)))
    dist.all_gather_into_tensor(whole, own)
    assert (whole == own).all()


def train_beside_one_process(wrap, context=contextlib.nullcontext, tolerance=1e-5):
    novatorch.manual_seed(rank)
    model = Model()
    parallel = DistributedDataParallel(wrap(model), bucket_cap_mb=300 / 2**20)
    alone = copy.deepcopy(model)
    optimizers = [
        novatorch.optim.SGD(m.parameters(), 0.1, 0.9, weight_decay=0.1) for m in (model, alone)
    ]
    novatorch.manual_seed(0)
    for step in range(6):
        for optimizer in optimizers:
            optimizer.zero_grad(set_to_none=step != 2)
        for ids, synchronise in zip(novatorch.randint(7, (2, BATCH)), (False, True), strict=True):
            with contextlib.nullcontext() if synchronise else parallel.no_sync(), context():
                losses = parallel(ids.chunk(size)[rank], rank == 0), alone(ids, True)
            for loss in losses:
                loss.backward()
        for optimizer in optimizers:
            optimizer.step()
    assert model.never.weight.grad is None
    assert_close(model.state_dict(), alone.state_dict(), rtol=tolerance, atol=tolerance)
    assert_identical_on_all_ranks(model.parameters())
    assert copy.deepcopy(parallel).module is not model


def training():
    train_beside_one_process(lambda model: model)


def compiled_training():
    train_beside_one_process(novatorch.compile)


def autocast_training():
    train_beside_one_process(
        lambda model: model, lambda: novatorch.autocast(device, novatorch.bfloat16), 2e-2
    )


def sparse_gradients():
    table = nn.Embedding(size + 1, 2, sparse=True)
    parallel = DistributedDataParallel(table)
    for _ in range(2):
        parallel(novatorch.tensor([rank])).sum().backward()
    assert_close(table.weight.grad[:, 0], novatorch.tensor([2 / size] * size + [0]))


def batch_norm():
    novatorch.manual_seed(0)
    alone = (
        nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3))
        .to(memory_format=novatorch.channels_last)
        .double()
    )
    synchronised = DistributedDataParallel(
        nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone))
    )
    separate = DistributedDataParallel(copy.deepcopy(alone))
    images = novatorch.randn(BATCH, 2, 5, 5).double()
    uneven = images.tensor_split(list(range(1, size)))[rank]
    alone(images).pow(3).sum().backward()
    for model in synchronised, separate:
        (size * model(uneven).pow(3).sum()).backward()
    assert_close(synchronised.module.state_dict(), alone.state_dict())
    assert_close([p.grad for p in synchronised.parameters()], [p.grad for p in alone.parameters()])
    separate.eval()(uneven)
    assert_identical_on_all_ranks(separate.buffers())


def error_of(function, *arguments):
    try:
        function(*arguments)
    except (RuntimeError, ValueError) as error:
        return str(error)
    return "no error"


def different_models():
    model = nn.Linear(2, 3 if rank == 1 else 2)
    assert "rank 1 has 2 with 9" in error_of(DistributedDataParallel, model)


def subgroups():
    """The even ranks make one group, and the odd ones another."""
    halves = [dist.new_group(range(parity, size, 2)) for parity in (0, 1)]
    own, other = halves[rank % 2], halves[1 - rank % 2]
    members = dist.get_process_group_ranks(own)
    assert members == list(range(rank % 2, size, 2))
    assert (dist.get_rank(own), dist.get_world_size(own)) == (rank // 2, size // 2)
    assert dist.get_global_rank(own, rank // 2) == rank
    assert other is dist.GroupMember.NON_GROUP_MEMBER
    assert (dist.get_rank(other), dist.get_world_size(other)) == (-1, -1)
    x = novatorch.tensor([rank + 1.0])
    with warnings.catch_warnings(record=True) as caught:
        dist.all_reduce(x, dist.ReduceOp.SUM, other)
    assert "not in the group" in str(caught[0].message)
    for _ in range(1 + rank % 2):  # the groups need not keep step with each other
        dist.all_reduce(x.fill_(rank), group=own)
    assert x.item() == sum(members)
    dist.broadcast(x.fill_(rank), members[-1], own)
    names = [rank]
    dist.broadcast_object_list(names, members[-1], own)
    assert x.item() == names[0] == members[-1]

    model = DistributedDataParallel(nn.Linear(1, 1), process_group=own)
    model(x.fill_(rank)).sum().backward()
    assert model.module.weight.grad.item() == sum(members) / len(members)
    dist.destroy_process_group(own)

    everyone = dist.new_group(timeout=datetime.timedelta(minutes=5))
    dist.all_reduce(x.fill_(1), group=everyone)
    assert x.item() == size
    for ranks, message in ([rank], "different groups"), ([0, 0], "each once"), ([size], "from 0"):
        assert message in error_of(dist.new_group, ranks)


def launchers_variables():
    assert [os.environ[name] for name in ("RANK", "WORLD_SIZE")] == [str(rank), str(size)]
    assert int(os.environ["LOCAL_RANK"]) <= rank


def report_listeners():
    """Prints the address, as Linux has it, of each TCP socket on which this rank listens."""
    links = set()
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            links.add(os.readlink(f"/proc/self/fd/{name}"))
    for table in "tcp", "tcp6":
        with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{table}") as lines:
            for fields in map(str.split, lines):
                if fields[3] == "0A" and f"socket:[{fields[9]}]" in links:
                    os.write(1, f"listens on {fields[1].partition(':')[0]}\n".encode())


def stall_the_gpu():
    """For some 20 seconds, unless the process ends."""
    loop = "for (const long long start = clock64(); clock64() - start < 40000000000;) {}"
    novatorch.cuda.Kernel(f'extern "C" __global__ void f() {{ {loop} }}', "f")(grid=1, block=1)


def stuck_in_a_subgroup():
    pair = dist.new_group([size - 2, size - 1], datetime.timedelta(seconds=3))
    time.sleep(0 if rank == size - 2 else 600)
    dist.barrier(pair)


def unanswered_message():
    pair = dist.new_group(timeout=datetime.timedelta(seconds=1))
    if rank == 0:
        dist.recv(novatorch.ones(2), 1, pair)


FAULTS = {
    "gpu_stalls": stall_the_gpu,
    "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "stopped": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "stuck": lambda: time.sleep(600),
    "raises": lambda: 1 / 0,
    "leaves": sys.exit,
    "out_of_step": lambda: dist.broadcast(novatorch.ones(2), 0),
}


def fail(fault):
    """The ranks start at different speeds, so the short timeout is only for a second group."""
    novatorch.ones(2).tolist()
    dist.barrier()
    dist.destroy_process_group()
    dist.init_process_group(backend, timeout=datetime.timedelta(seconds=3))
    total = novatorch.ones(2)
    dist.all_reduce(total)  # the first one loads kernels, for which the host waits
    dist.barrier()
    if rank == 1:
        FAULTS[fault]()
    dist.all_reduce(total)
    total.tolist()


def join(backend_name, device_name, init_method=None):
    global backend, device, rank, size
    backend, device = backend_name, device_name
    if backend == "nccl":  # ranks may share a GPU if NCCL takes them for separate machines
        os.environ.update(NCCL_HOSTID=f"host-{os.getpid()}", NCCL_IB_DISABLE="1")
    dist.init_process_group(backend, init_method)
    rank, size = dist.get_rank(), dist.get_world_size()
    if device == "cuda":
        novatorch.cuda.set_device(rank % novatorch.cuda.device_count())
    novatorch.set_default_device(device)
    return rank, size


def run_each(namespace, programs):
    for program in programs:
        fail(program) if program in FAULTS else namespace[program]()
        os.write(1, f"rank {rank} passed {program}\n".encode())


def main(backend_name, device_name, *programs, init_method=None):
    join(backend_name, device_name, init_method)
    run_each(globals(), programs)


def spawned(index, where, *arguments):
    os.environ.update(RANK=str(index), WORLD_SIZE="2")
    if where.isdecimal():
        os.environ.update(MASTER_ADDR="localhost", MASTER_PORT=where)
    main(*arguments, init_method=None if where.isdecimal() else where)


if __name__ == "__main__":
    if sys.argv[1] == "--spawn":
        novatorch.multiprocessing.spawn(spawned, tuple(sys.argv[2:]), nprocs=2)
    else:
        main(*sys.argv[1:])
