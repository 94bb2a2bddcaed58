"""The table of names that libraries expect: placeholders refuse work, and the bodies do it."""

import importlib
import subprocess
import sys
import types

import pytest

import novatorch
from novatorch._compat.missing import answer_for_missing_names
from novatorch._compat.placeholder import Placeholder
from novatorch._compat.table import TABLE
from twins import assert_same, normal


@pytest.mark.parametrize("path", TABLE)
def test_each_name_is_pytorchs_and_comes_from_the_table(path, torch):
    ours = importlib.import_module(f"novatorch.{path}".rstrip("."))
    answer_for_missing_names()  # as each import through the alias does
    their_path = f"torch.{path}".rstrip(".").replace("torch.vision", "torchvision")
    theirs = importlib.import_module(their_path)
    for name, entry in TABLE[path].items():
        assert hasattr(theirs, name), name
        value = getattr(ours, name)
        if entry is Placeholder:  # a row that a real name has overtaken must go
            assert value.__bases__ == (Placeholder,), name
        elif isinstance(entry, types.FunctionType | type):
            assert value is entry, name


def test_a_folder_left_by_an_older_release_does_not_hide_a_module(tmp_path):
    (tmp_path / "_inductor" / "__pycache__").mkdir(parents=True)
    program = (
        f"import novatorch; novatorch.__path__.append({str(tmp_path)!r});"
        "from novatorch._inductor import cudagraph_mark_step_begin"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.parametrize("mode", ["pointwise", "generic"])
@pytest.mark.parametrize("length", [1, 2, 7, 12])
def test_an_associative_scan_solves_a_recurrence(length, mode):
    from novatorch._higher_order_ops.associative_scan import associative_scan

    def combine(earlier, later):
        return earlier[0] * later[0], later[0] * earlier[1] + later[1]

    decay, x = normal(novatorch, 2, 3, length)
    states = [x[:, -1]]
    for step in reversed(range(length - 1)):
        states.insert(0, decay[:, step] * states[0] + x[:, step])
    got = associative_scan(combine, (decay, x), -1, reverse=True, combine_mode=mode)[1]
    assert_same(got, novatorch.stack(states, 1), 1e-5)


def test_a_placeholder_can_be_mentioned_but_not_used():
    from novatorch.distributed.algorithms.join import Join

    class Joined(Join, novatorch.nn.Module):
        pass

    assert not isinstance(novatorch.ones(1), Join | novatorch.SymInt)
    for use in Join, Joined:
        with pytest.raises(NotImplementedError, match=r"distributed\.algorithms\.join\.Join"):
            use()


def test_private_functions_answer_as_pytorchs(torch):
    def answers(fw):
        shares, half = normal(fw, 3, 4).softmax(0), fw.ones(1, dtype=fw.float16)
        calls = (["cpu", fw.int8, True], {}), ([half], {}), ([], {"dtype": fw.bool})
        with fw._tensor_str.printoptions(precision=1):
            short = str(fw.tensor([0.125]))
        texts = [
            [str(fw._C._nn._parse_to(*args, **kwargs)) for args, kwargs in calls],
            [fw.typename(value) for value in (half, 1, normal)],
            [short, str(fw.tensor([0.125]))],
            [fw._utils._get_device_index(device, allow_cpu=True) for device in ("cuda:1", "cpu")],
        ]
        return texts, fw._softmax_backward_data(normal(fw, 3, 4, seed=1), shares, 0, fw.float32)

    (our_texts, ours), (their_texts, theirs) = answers(novatorch), answers(torch)
    assert our_texts == their_texts
    assert_same(ours, theirs)


@pytest.mark.parametrize("start", ["cpu", "meta"])
def test_a_state_dict_is_set_through_wrappers_and_in_parts(start):
    from novatorch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict

    layer = novatorch.nn.Linear(2, 1, device=start)
    model = novatorch.nn.Sequential(novatorch.compile(layer))
    parts = {"0.weight": novatorch.ones(1, 2)}, {"0.bias": novatorch.tensor([3.0])}
    for part in parts:
        set_model_state_dict(model, part, options=StateDictOptions(full_state_dict=True))
    assert layer(novatorch.ones(2)).item() == 5
    with pytest.raises(RuntimeError, match="bias"):
        set_model_state_dict(model, parts[0])


def test_checks_raise_what_they_are_given():
    novatorch._check_tensor_all(novatorch.tensor([True, True]))
    with pytest.raises(RuntimeError, match="Expected cond to be True"):
        novatorch._check(False)
    with pytest.raises(KeyError, match="mine"):
        novatorch._check_tensor_all_with(KeyError, novatorch.tensor([True, False]), lambda: "mine")


def test_cuda_is_initialized_by_its_first_use(gpu):
    source = (
        "from novatorch import cuda; assert not cuda.is_initialized(); cuda.manual_seed(5); "
        "assert cuda.is_initialized() and cuda.default_generators[0].initial_seed() == 5"
    )
    subprocess.run([sys.executable, "-c", source], check=True)


def test_the_random_state_of_the_tensors_gpus_is_restored(gpu):
    x = novatorch.ones(4, device="cuda")
    saved = novatorch.utils.checkpoint.get_device_states(novatorch.ones(1), [x])
    first = novatorch.rand_like(x)
    novatorch.utils.checkpoint.set_device_states(*saved)
    assert saved[0] == [0] and novatorch.rand_like(x).equal(first)


def test_libraries_can_tell_that_they_are_inside_a_transform():
    def probe(x):
        (level,) = functorch.get_interpreter_stack()
        seen.append(
            (level.key().name, functorch.is_batchedtensor(x), functorch.get_unwrapped(x).ndim)
        )
        assert novatorch._C._are_functorch_transforms_active()
        return x * 2

    functorch, seen, x = novatorch._C._functorch, [], novatorch.ones(2)
    novatorch.vmap(probe)(x)
    novatorch.func.jvp(probe, (x,), (x,))
    assert seen == [("Vmap", True, 1), ("Jvp", False, 1)]
    assert not novatorch._C._are_functorch_transforms_active()


def test_helpers_that_libraries_reuse(torch):
    def results(fw):
        def load(path):
            return importlib.import_module(f"{fw.__name__}.{path}")

        x = normal(fw, 3, 3)
        tensors = [x, x.double(), x, x[0], x, fw.ones(99)]
        groups = load("_utils")._take_tensors(tensors, 80)
        return (
            sorted([t.nbytes for t in group] for group in groups),
            load("distributions.transforms")._clipped_sigmoid(x * 200).log(),
            load("distributions.multivariate_normal")._precision_to_scale_tril(x @ x.T + fw.eye(3)),
        )

    assert_same(results(novatorch), results(torch), 1e-5)


class ReadyBatches:
    _dataset_kind, _auto_collation = 1, False
    pin_memory, timeout, generator, worker_init_fn, collate_fn = False, 0, None, None, tuple
    dataset, num_workers = [[1, 2], [3]], 0


def test_an_iterator_over_a_stand_in_for_a_loader():
    from novatorch.utils.data.dataloader import _SingleProcessDataLoaderIter

    assert list(_SingleProcessDataLoaderIter(ReadyBatches())) == [(1, 2), (3,)]


def test_a_distribution_can_also_be_a_module():
    class Prior(novatorch.distributions.LogNormal, novatorch.nn.Module):
        def __init__(self):
            novatorch.nn.Module.__init__(self)
            super().__init__(0.0, 1.0)

    prior = Prior()
    prior.base_dist.loc = novatorch.tensor(2.0)
    assert prior.mean.log().item() == pytest.approx(2.5)


def test_one_tensor_is_read_from_a_checkpoint(fw, tmp_path):
    x = fw.arange(6.0).view(2, 3).t()
    fw.save([x], tmp_path / "file")
    reader = fw.PyTorchFileReader(str(tmp_path / "file"))
    assert b"_rebuild_tensor_v2" in reader.get_record("data.pkl")
    assert "data/0" in reader.get_all_records() and not reader.has_record("data/1")
    with pytest.raises(RuntimeError, match="data/1"):
        reader.get_record("data/1")
    values = reader.get_storage_from_record("data/0", 24, fw.UntypedStorage).untyped_storage()
    storage = fw.TypedStorage(wrap_storage=values, dtype=fw.float32, _internal=True)
    assert fw._utils._rebuild_tensor_v2(storage, 0, (3, 2), (1, 3), False, {}).equal(x)
    unread = fw.TypedStorage(dtype=fw.float32, device="meta", _internal=True)
    assert fw._utils._rebuild_tensor_v2(unread, 0, (3, 2), (1, 3), False, {}).stride() == (1, 3)
