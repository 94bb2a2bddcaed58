"""A write into memory that the same op reads raises, as it does in PyTorch."""

import itertools
import operator

import pytest

import novatorch as nt

VIEWS = {
    "whole": lambda x: x[:4],
    "shifted": lambda x: x[1:5],
    "apart": lambda x: x[4:],
    "transposed": lambda x: x[:4].t(),
    "every other row": lambda x: x[::2],
    "row": lambda x: x[0],
    "column": lambda x: x[:4, 0],
    "element": lambda x: x[0, 0],
    "repeated": lambda x: x[0].expand(4, 4),
}


def order(x):
    return x.new_tensor([2, 0, 3, 1]).long()


WRITES = {
    "copy_": lambda fw, x, y: x.copy_(y),
    "+=": lambda fw, x, y: operator.iadd(x, y),
    "**=": lambda fw, x, y: operator.ipow(x, y),
    "mul_": lambda fw, x, y: x.mul_(y),
    "add_ with alpha": lambda fw, x, y: x.add_(y, alpha=2),
    "clamp_": lambda fw, x, y: x.clamp_(min=y),
    "lerp_": lambda fw, x, y: x.lerp_(y, 0.5),
    "addcmul_": lambda fw, x, y: x.addcmul_(y, y),
    "hypot_": lambda fw, x, y: x.hypot_(y),
    "exp": lambda fw, x, y: fw.exp(y.expand_as(x), out=x),
    "sub": lambda fw, x, y: fw.sub(fw.ones_like(x), y, out=x),
    "where": lambda fw, x, y: fw.where(x > 0.5, y, fw.ones_like(x), out=x),
    "[:]": lambda fw, x, y: operator.setitem(x, slice(None), y),
    "[1:]": lambda fw, x, y: operator.setitem(x, slice(1, None), y[:3] if y.ndim == 2 else y),
    "[mask]": lambda fw, x, y: operator.setitem(x, x > 0.5, y[(0,) * y.ndim]),
    "fill_": lambda fw, x, y: x.fill_(y[(0,) * y.ndim]),
    "masked_fill_": lambda fw, x, y: x.masked_fill_(x > 0.5, y[(0,) * y.ndim]),
    "index_fill_": lambda fw, x, y: x.index_fill_(0, order(x)[:1], y[(0,) * y.ndim]),
    "index_add_": lambda fw, x, y: x.index_add_(0, order(x), y.expand_as(x)),
    "index_copy_": lambda fw, x, y: x.index_copy_(0, order(x), y.expand_as(x)),
    "scatter_": lambda fw, x, y: x.scatter_(1, order(x).expand(4, 4), y.expand_as(x)),
    "put_": lambda fw, x, y: x.put_(fw.arange(y.numel()).to(x.device), y),
    "[index]": lambda fw, x, y: operator.setitem(x, order(x), y if y.ndim else y.expand(4)),
    "[:, index]": lambda fw, x, y: operator.setitem(x, (slice(None), order(x)), y.expand_as(x)),
    "index_select": lambda fw, x, y: fw.index_select(y.expand_as(x), 0, order(x), out=x),
}


def outcome(fw, device, write, target, operand, clones=False):
    memory = fw.linspace(0.1, 1, 32, device=device).view(8, 4)
    y = VIEWS[operand](memory)
    try:
        WRITES[write](fw, VIEWS[target](memory), y.clone() if clones else y)
    except RuntimeError as error:
        assert "unsupported operation" in str(error)
        return None
    return memory.flatten().tolist()


@pytest.mark.parametrize("write", WRITES)
def test_overlap_raises_as_in_pytorch_or_reads_the_old_values(torch, device, write):
    targets = ["whole", "transposed", "every other row"]
    for target, operand in itertools.product(targets, VIEWS):
        # PyTorch misses that two views with gaps coincide, and we let a lookup replace its input.
        if target == operand and (target == "every other row" or write == "index_select"):
            continue
        ours = outcome(nt, device, write, target, operand)
        theirs = outcome(torch, "cpu", write, target, operand)
        assert (ours is None) == (theirs is None), (target, operand)
        if ours is not None:
            expected = outcome(torch, "cpu", write, target, operand, clones=True)
            assert ours == pytest.approx(expected, rel=1e-5, abs=1e-6), (target, operand)


def test_an_index_may_not_be_the_tensor_that_is_written(device):
    index = nt.tensor([2, 1, 0], device=device)
    for write in (index.index_add_, index.index_copy_, index.scatter_):
        with pytest.raises(RuntimeError, match="clone the operand"):
            write(0, index, index.clone())
    assert index.tolist() == [2, 1, 0]


def test_a_mask_may_clear_itself(device):
    mask = nt.tensor([True, False], device=device)
    mask[mask] = False
    assert mask.tolist() == [False, False]


def test_two_storages_over_one_array_read_the_old_values():
    array = nt.arange(4.0).numpy()
    nt.from_numpy(array[1:]).copy_(nt.from_numpy(array[:-1]))
    assert array.tolist() == [0, 0, 1, 2]
