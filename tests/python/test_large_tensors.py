"""Tensors of more than 2^31 elements on a GPU. test_cuda_wide_offsets.c has the ops on images."""

import pytest

import novatorch
from novatorch import cuda
from novatorch.nn import functional as F

ROWS, WIDTH, TAIL = (1 << 21) + 64, 1024, 64  # the last 64 rows start at element 2^31
NEEDED_BYTES = 40 << 30


@pytest.fixture(autouse=True)
def room(most_of_the_gpu):
    cuda.empty_cache()
    if cuda.mem_get_info()[0] < NEEDED_BYTES:
        pytest.skip(f"needs a GPU with {NEEDED_BYTES >> 30} GiB free")
    yield
    cuda.empty_cache()


def pattern(*shape):
    """Small whole numbers, so that products are exact."""
    count = novatorch.Size(shape).numel()
    return (novatorch.arange(count, device="cuda") * 7 % 11 - 5).view(shape).bfloat16()


def attend(x):
    heads = x.view(-1, 16, TAIL, 64)
    return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).reshape_as(x)


# Each treats every TAIL rows by themselves.
BY_ROWS = {
    "pointwise": lambda x: F.gelu(x + pattern(WIDTH)),
    "matmul": lambda x: F.linear(x, pattern(WIDTH, WIDTH)),
    "softmax": lambda x: x.softmax(1),
    "layer_norm": lambda x: F.layer_norm(x, [WIDTH]),
    "cross_entropy": lambda x: F.cross_entropy(x, x[:, 0].detach().abs().long(), reduction="none"),
    "sum": lambda x: x.sum(1),
    "compiled": novatorch.compile(lambda x: (x.tanh() * x).sum(1)),
    "cumsum": lambda x: x.cumsum(1),
    "cat": lambda x: novatorch.cat([x[:, 9:], x[:, :9]], 1),
    "index_select": lambda x: x.index_select(1, novatorch.arange(WIDTH, device="cuda").flip(0)),
    "attention": attend,
    "conv": lambda x: F.conv2d(x.view(-1, 16, 8, 8), pattern(16, 16, 3, 3), padding=1).view_as(x),
}


@pytest.mark.parametrize("name", BY_ROWS)
def test_the_last_rows_and_their_gradients_are_as_if_alone(name):
    whole = novatorch.randn(ROWS, WIDTH, dtype=novatorch.bfloat16, device="cuda")
    results = []
    for x in whole, whole[-TAIL:].clone():
        y = BY_ROWS[name](x.requires_grad_())
        y.backward(y.detach())
        results.append((y.detach()[-TAIL:].float(), x.grad[-TAIL:].float()))
    for got, want in zip(*results, strict=True):
        assert want.abs().max() > 0 and (got - want).abs().max() <= 2**-6 * want.abs().max()


@pytest.mark.parametrize("count", [2**31 + 5, 2**32 + 5])
def test_positions_and_counts_do_not_wrap(count):
    x = novatorch.ones(count, dtype=novatorch.uint8, device="cuda")
    assert x.sum().item() == count
    places = novatorch.tensor([3, count - 2], device="cuda")
    x.zero_()[places] = novatorch.tensor([5, 9], dtype=novatorch.uint8, device="cuda")
    assert x[-3:].tolist() == [0, 9, 0] and x[places].tolist() == [5, 9]
    assert x.argmax().item() == count - 2
    assert x.flip(0)[1].item() == x[1::2].contiguous()[-1].item() == 9


def test_a_mask_finds_the_last_places():
    x = novatorch.zeros(2**31 + 5, dtype=novatorch.uint8, device="cuda")
    x[3], x[-2] = 5, 9
    assert x.nonzero().tolist() == [[3], [2**31 + 3]]


def test_random_values_do_not_repeat():
    x = novatorch.rand(2**32 + 999, dtype=novatorch.bfloat16, device="cuda")
    for part in x[2**31 :][:999], x[2**32 :]:
        assert 0.4 < part.mean().item() < 0.6 and not part.equal(x[:999])


def test_a_large_table_is_looked_up_and_updated():
    table = novatorch.zeros(ROWS, WIDTH, dtype=novatorch.bfloat16, device="cuda")
    table[-1] = 3
    optimizer = novatorch.optim.SGD([table.requires_grad_()], lr=1, momentum=0.5)
    looked_up = F.embedding(novatorch.tensor([ROWS - 1], device="cuda"), table)
    looked_up.sum().backward()
    assert novatorch.nn.utils.clip_grad_norm_([table], 99).item() == WIDTH**0.5
    optimizer.step()
    assert looked_up[0, -1].item() == 3 and table[-1, -1].item() == 2
    assert table.detach().sum(0).tolist() == [2] * WIDTH


def test_it_goes_to_the_host_and_back():
    x = novatorch.zeros(2**31 + 5, dtype=novatorch.uint8, device="cuda")
    x[-1] = 7
    assert x.cpu().cuda()[-2:].tolist() == [0, 7]
