"""What a sharded test's ranks run: `sharded_programs.py BACKEND DEVICE FOLDER PROGRAM...`."""

import copy
import dataclasses
import gc
import io
import math
import os
import sys
from pathlib import Path

import novatorch
import novatorch.distributed.checkpoint as dcp
import rank_programs
from novatorch import distributed as dist
from novatorch import nn
from novatorch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from novatorch.distributed.checkpoint import state_dict as states
from novatorch.distributed.fsdp import (
    CPUOffloadPolicy,
    MixedPrecisionPolicy,
    fully_shard,
    register_fsdp_forward_method,
)
from novatorch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from novatorch.testing import assert_close
from novatorch.utils.checkpoint import checkpoint
from rank_programs import error_of

BATCH, WORDS, WIDTH = 12, 7, 10


def line():
    return dist.init_device_mesh(device, (size,))


def grid():
    rows = 2 - size % 2
    return dist.init_device_mesh(device, (rows, size // rows), mesh_dim_names=("copies", "parts"))


def meshes():
    mesh = grid()
    rows, columns = mesh.shape
    assert mesh.get_coordinate() == divmod(rank, columns)
    assert mesh["parts"].mesh.tolist() == [rank // columns * columns + i for i in range(columns)]
    assert (
        dist.get_process_group_ranks(mesh.get_group("copies"))
        == [*range(size)][rank % columns :: columns]
    )
    assert (mesh["copies"].size(), mesh.get_local_rank("parts")) == (rows, rank % columns)
    mesh["copies", "parts"]._flatten("all")
    assert mesh["all"] == line() == dist.DeviceMesh.from_group(dist.group.WORLD, device)
    assert "for" in error_of(dist.init_device_mesh, device, (size + 1,))


def dtensors():
    novatorch.manual_seed(0)
    whole, other = novatorch.randn(2, 5, 2).unbind()
    kinds = Shard(0), Shard(1), Replicate()
    mesh = grid()
    for first in [(a, b) for a in kinds for b in kinds]:
        x = distribute_tensor(whole + rank, mesh, first)
        assert (x.shape, x.numel(), len(x)) == (whole.shape, 10, 5)
        for second in (Shard(1), Shard(0)), (Partial(), Shard(0)):
            assert_close(x.redistribute(mesh, second).full_tensor(), whole)

    mesh = line()
    x, y = distribute_tensor(whole, mesh, [Shard(0)]), distribute_tensor(other, mesh, [Shard(1)])
    assert x.to_local().tolist() == whole.split(-(-5 // size))[rank].tolist() if rank < 3 else True
    assert (x * 2 + y).placements == novatorch._foreach_neg([x])[0].placements == (Shard(0),)
    for op in (
        lambda a, b: (2 - a).addcmul(a, b, value=3).sqrt().nan_to_num() > b.mean(),
        lambda a, b: a / b.sum(0) * a.norm() + b.norm(math.inf) - a.norm(1),
        lambda a, b: a.norm(dim=0) + a.norm(p=0) + novatorch.linalg.norm(b, 1),
        lambda a, b: a.T @ b.cumsum(0),
        lambda a, b: novatorch.cat([a, b.double()])[3:],
        lambda a, b: novatorch._foreach_mul([a, a], [a, a + 1])[1] + a.new_ones(a.shape),
    ):
        assert_close(op(x, y).full_tensor(), op(whole, other))
    for a in x, whole:  # writes reach the shards through views, and views see later writes
        row = a[1]
        a.mul_(2)
        row[0].add_(row[1])
        a.data[3:].t().fill_(4)
        a[0, 1] = 9
        novatorch._foreach_add_([a], [a * a], alpha=0.01)
        nn.functional.leaky_relu(a, inplace=True).mul_(0.1)
    assert_close(x.full_tensor(), whole)
    assert "mixed" in error_of(novatorch.add, x, whole)
    assert "full_tensor" in error_of(x.numpy)
    assert "full_tensor" in error_of(novatorch.safetensors.save_file, {"x": x}, folder / "x")
    assert rank > 0 or "Shard(dim=0)" in f"{x}"  # which waits for no other rank

    leaves = x.requires_grad_(), whole.requires_grad_()
    for a, b in zip(leaves, (y, other), strict=True):
        (a * a.sum(0) * b).exp().sum().backward()
    assert_close(x.grad.full_tensor(), whole.grad)
    x.grad = None
    (x.full_tensor(grad_placements=[Partial()]) * rank).sum().backward()
    assert (x.grad.full_tensor() == sum(range(size))).all()
    assert DTensor.from_local(novatorch.ones(2), mesh, [Partial()]).tolist() == [size] * 2

    novatorch.save({"x": x}, stream := io.BytesIO())
    for twin in copy.deepcopy(x), novatorch.load(io.BytesIO(stream.getvalue()))["x"]:
        assert twin.requires_grad and twin.full_tensor().equal(whole)


@dataclasses.dataclass
class Result:
    hidden: novatorch.Tensor


class Block(nn.Module):
    """It has a layer that no rank uses, one that only the first sample does, and a frozen one."""

    def __init__(self):
        super().__init__()
        self.norm, self.never = nn.LayerNorm(WIDTH), nn.Linear(2, 2)
        self.up, self.down = nn.Linear(WIDTH, 5), nn.Linear(5, WIDTH).requires_grad_(False)
        self.seldom = nn.Linear(WIDTH, 1)

    def forward(self, x, is_first):
        x = x + self.down(self.up(self.norm(x)).tanh())
        return Result(novatorch.cat([x[:1] * self.seldom(x[:1]), x[1:]]) if is_first else x)


class Model(nn.Module):
    """Its first block runs twice, and its head is tied to the embedding."""

    run_block = staticmethod(lambda block, *arguments: block(*arguments))

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(WORDS, WIDTH, padding_idx=4), nn.Linear(WIDTH, WORDS)
        self.blocks = nn.ModuleList([Block(), Block(), Block()])
        self.head.weight = self.embed.weight

    def forward(self, ids, is_first=False):
        x = self.embed(ids)
        for block in [*self.blocks, self.blocks[0]]:
            x = self.run_block(block, x, is_first).hidden
        return nn.functional.cross_entropy(self.head(x).float(), (ids + 1) % WORDS)

    def first_row(self):
        return self.embed.weight[0].clone()


def new_model(seed=0):
    novatorch.manual_seed(seed)
    return Model()


def sharded(model, **options):
    options.setdefault("mesh", line())
    for block in model.blocks:
        fully_shard(block, **options)
    return fully_shard(model, **options)


def adamw(model):
    return novatorch.optim.AdamW(model.parameters(), 0.01, eps=1e-3, weight_decay=0.1)


def train(model, optimizer, steps, before_part=lambda is_last: None):
    """Each step has two batches, of which a sharded model gets its rank's part."""
    is_sharded, norms = isinstance(next(model.parameters()), DTensor), []
    for step in steps:
        novatorch.manual_seed(step)
        optimizer.zero_grad(set_to_none=step != 1)
        for part, ids in enumerate(novatorch.randint(WORDS, (2, BATCH))):
            before_part(part == 1)
            (model(ids.chunk(size)[rank], rank == 0) if is_sharded else model(ids, True)).backward()
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 1).item())
        optimizer.step()
    return norms


def whole_state(model):
    options = states.StateDictOptions(full_state_dict=True)
    return {k: x.cpu() for k, x in states.get_model_state_dict(model, options=options).items()}


def assert_trains_as_one_process(model, make=adamw, tolerance=2e-5, **options):
    alone = new_model()
    norms = train(model, make(model), range(3), **options), train(alone, make(alone), range(3))
    assert_close(*norms, rtol=tolerance, atol=tolerance)
    assert_close(whole_state(model), whole_state(alone), rtol=tolerance, atol=tolerance)
    assert all(block.never.weight.grad is None for block in model.blocks)


def training():
    assert_trains_as_one_process(sharded(new_model()))
    assert_trains_as_one_process(sharded(new_model(), reshard_after_forward=False))
    assert_trains_as_one_process(sharded(new_model(), offload_policy=CPUOffloadPolicy()))
    assert_trains_as_one_process(sharded(new_model(), shard_placement_fn=lambda p: Shard(-1)))

    model = new_model()
    fully_shard([model.embed, model.head], mesh=line())
    assert_trains_as_one_process(sharded(model))
    assert_trains_as_one_process(
        sharded(new_model()), lambda model: novatorch.optim.Adafactor(model.parameters()), 1e-3
    )


def accumulation():
    model = sharded(new_model(), reshard_after_forward=2 - size % 2)
    assert_trains_as_one_process(model, before_part=model.set_requires_gradient_sync)
    model = sharded(new_model(), mesh=grid())
    assert_trains_as_one_process(model, before_part=model.set_requires_all_reduce)
    model = sharded(new_model())
    model.set_reshard_after_backward(False)  # so each step outdates what was gathered
    parameters, alone = list(model.parameters()), new_model()
    ids = novatorch.arange(WORDS)
    for each, trained in (model, parameters), (alone, list(alone.parameters())):
        optimizer = novatorch.optim.SGD(trained, 0.1)
        for _ in range(3):
            (each(ids) + each(ids[1:])).backward()
            optimizer.step()
    assert_close(whole_state(model), whole_state(alone))


def evaluation():
    """Passes with no backward, under autocast, and a cast of the shards come between the steps."""

    def evaluate(is_last):
        with novatorch.set_grad_enabled(is_last), novatorch.autocast(device, novatorch.bfloat16):
            model(novatorch.arange(WORDS))
        model.double().float()
        model(novatorch.arange(WORDS))

    model = sharded(new_model())
    parameters = list(model.parameters())
    assert_trains_as_one_process(model, before_part=evaluate)
    assert list(map(id, model.parameters())) == list(map(id, parameters))


def mixed_precision():
    policy = MixedPrecisionPolicy(novatorch.bfloat16, novatorch.float32)
    model, seen = sharded(new_model(), mp_policy=policy), set()
    model.blocks[1].up.register_forward_hook(lambda up, x, y: seen.add((up.weight.dtype, y.dtype)))
    batches = novatorch.randint(WORDS, (size, 4))
    copies = [new_model().bfloat16() for _ in batches]
    for each, ids in (model, batches[rank]), *zip(copies, batches, strict=True):
        each(ids, True).backward()
    assert seen == {(novatorch.bfloat16,) * 2}
    for own, *others in zip(*(each.parameters() for each in (model, *copies)), strict=True):
        if others[0].grad is not None:
            assert_close(own.grad.full_tensor(), sum(p.grad.float() for p in others) / size)

    optimizer, scaler = adamw(model), novatorch.amp.GradScaler(device, init_scale=4)
    before = whole_state(model)
    scaler.scale(model(novatorch.arange(WORDS))).backward()
    model.head.bias.grad.to_local()[: int(rank == 1)] = math.inf
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == 2
    assert_close(whole_state(model), before)


def recomputation():
    model = new_model()
    model.run_block = checkpoint
    assert_trains_as_one_process(sharded(model))
    model = new_model()
    model.blocks = nn.ModuleList(map(checkpoint_wrapper, model.blocks))
    assert_trains_as_one_process(sharded(model))


def compiled():
    model = sharded(new_model())
    assert_trains_as_one_process(novatorch.compile(model))
    model = new_model()
    for block in model.blocks:
        block.compile()
    assert_trains_as_one_process(sharded(model, mesh=grid()))

    layers = nn.Sequential(*(nn.Sequential(nn.Linear(9, 9), nn.GELU()) for _ in range(3)))
    replicated = nn.parallel.DistributedDataParallel(copy.deepcopy(layers), bucket_cap_mb=1e-4)
    for module in *layers, layers:
        fully_shard(module, mesh=grid())
    for model, collective in (layers, "reduce_scatter"), (replicated, "all_reduce"):
        step, x = novatorch.compile(model), novatorch.randn(4, 9)
        novatorch.compiler.reset()
        for _ in range(4):
            model.zero_grad()
            step(x).square().sum().backward()
        last = novatorch.compiler.explain().split("plan ")[-1]
        assert "runs: 3" in last or "runs: 4" in last, last
        assert last.count(collective) >= 3 * (grid().shape[1] > 1) and "gelu" in last, last
        assert last.index("gelu") < last.rindex("wait") and "the backward pass ended" in last


def memory_share():
    def allocated():
        return novatorch._C._memory_stats(device)[0]

    layer_bytes, count, peak = 240 * 240 * 4 * size, 12, 0
    gc.collect()  # the models of earlier programs
    start = allocated()
    with novatorch.device("meta"):
        model = nn.Sequential(*(nn.Linear(240, 240 * size, bias=False) for _ in range(count)))
    for layer in model:
        layer.register_forward_hook(lambda _, x, y: y[:, :240].tanh())
        fully_shard(layer, mesh=line())
    fully_shard(model, mesh=line()).to_empty(device=device)
    optimizer = adamw(model)

    def note(*_):
        nonlocal peak
        peak = max(peak, allocated() - start)

    for layer in model:
        layer.reset_parameters()
        layer.register_forward_pre_hook(note)
        layer.weight.register_post_accumulate_grad_hook(note)
    for _ in range(2):
        optimizer.zero_grad()
        model(novatorch.ones(1, 240)).sum().backward()
        optimizer.step()
    share = 4 * count * layer_bytes / size  # of parameters, gradients and two moments
    assert share <= allocated() - start < 1.1 * share
    assert peak < 1.1 * share + 4 * layer_bytes


def meta_start():
    def initialised(model):
        novatorch.manual_seed(3)
        for module in model.modules():
            getattr(module, "reset_parameters", lambda: None)()
        nn.init.orthogonal_(model.blocks[0].up.weight)
        nn.init.trunc_normal_(model.blocks[1].up.weight)
        return whole_state(model)

    def on_meta():
        with novatorch.device("meta"):
            return sharded(Model(), mesh=grid())

    model = on_meta()
    assert "to_empty" in error_of(model, novatorch.arange(2))
    assert_close(initialised(model.to_empty(device=device)), initialised(new_model()))

    model = on_meta()
    options = states.StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    states.set_model_state_dict(model, {} if rank else whole_state(new_model()), options=options)
    model.head.weight = model.embed.weight
    assert_trains_as_one_process(model)


def mistakes():
    model = new_model()
    fully_shard(model.embed, mesh=line())
    assert "tied" in error_of(fully_shard, model.head)
    assert "forward" in error_of(fully_shard, model.blocks)

    model, kept = sharded(new_model()), []
    assert "mixed" in error_of(model.head, novatorch.ones(WIDTH))
    register_fsdp_forward_method(model, "first_row")
    assert_close(model.first_row(), new_model().first_row())
    hook = model.blocks[1].up.register_forward_hook(
        lambda up, x, y: kept.append(up.weight) or (y.register_hook(int) and None)
    )
    assert "scalar" in error_of(model(novatorch.arange(WORDS)).backward).lower()
    hook.remove()
    model(novatorch.arange(2))
    assert "fully_shard has freed" in error_of(kept[0].tolist)
    model.reshard()
    assert_trains_as_one_process(model)  # the pass that failed has left nothing behind


class Progress:
    def __init__(self, model, optimizer):
        self.pair = model, optimizer

    def state_dict(self):
        return dict(zip(("model", "optimizer"), states.get_state_dict(*self.pair), strict=True))

    def load_state_dict(self, state):
        states.set_state_dict(
            *self.pair, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )


def resume():
    """Goes on from the checkpoint that a job of another size has left, and leaves its own."""
    model = sharded(new_model(os.path.exists(folder / "index.json")), mesh=grid())
    optimizer, alone = adamw(model), new_model()
    state = {"progress": Progress(model, optimizer), "steps": 0}
    if (folder / "index.json").exists():
        dcp.load(state, checkpoint_id=folder)
        assert state["steps"] > 0
    train(model, optimizer, range(state["steps"], steps := state["steps"] + 2))
    train(alone, adamw(alone), range(steps))
    assert_close(whole_state(model), whole_state(alone), rtol=5e-5, atol=5e-5)

    dcp.save(state | {"steps": -1}, checkpoint_id=folder)
    saving = dcp.async_save(state | {"steps": steps, f"own{rank}": rank}, checkpoint_id=folder)
    train(model, optimizer, [steps])  # which the checkpoint must not see
    assert set(saving.result().state_dict_metadata) > {f"own{r}" for r in range(size)}
    assert "rank 1 could not save" in error_of(
        lambda: dcp.save({rank: (lambda: 0) if rank == 1 else 0}, checkpoint_id=folder)
    )

    for flat in False, True:
        options = states.StateDictOptions(
            full_state_dict=True,
            cpu_offload=True,
            broadcast_from_rank0=True,
            flatten_optimizer_state_dict=flat,
        )
        whole = states.get_optimizer_state_dict(model, optimizer, options=options)
        assert bool(whole) == (rank == 0)
        states.set_optimizer_state_dict(model, fresh := adamw(model), whole, options=options)
        moments = (each.state[model.head.bias]["exp_avg"] for each in (fresh, optimizer))
        assert_close(*(moment.to_local() for moment in moments))


if __name__ == "__main__":
    backend, device, folder = *sys.argv[1:3], Path(sys.argv[3])
    rank, size = rank_programs.join(backend, device)
    rank_programs.run_each(globals(), sys.argv[4:])
