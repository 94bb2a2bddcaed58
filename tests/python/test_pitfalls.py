"""Rules that tensor libraries often break silently on ordinary input.

Expected values come from NumPy, a closed form or a literal.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import novatorch as torch
from twins import array

DEVICE = "cpu"


@pytest.fixture(autouse=True)
def on_each_device(device, monkeypatch):
    monkeypatch.setitem(globals(), "DEVICE", device)


def tensor(values, grad=False):
    values = np.array(values, dtype=np.float32)
    return torch.tensor(values, device=DEVICE, requires_grad=grad)


def indices(values):
    return torch.tensor(values, dtype=torch.int64, device=DEVICE)


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


# Views and memory layout


def test_inplace_ops_write_through_a_transposed_view():
    start, a, b = normal(0, 5, 7), normal(1, 7, 5), np.abs(normal(2, 7, 5)) + 1
    base = tensor(start)
    view = base.t()
    view.mul_(0.5)
    view.addcmul_(tensor(a), tensor(b), value=2.0)
    view.addcdiv_(tensor(a), tensor(b), value=-3.0)
    expected = 0.5 * start + (2 * a * b - 3 * a / b).T
    assert_allclose(array(base), expected, rtol=1e-5, atol=1e-5)


def test_overlapping_assignment_is_refused_or_reads_the_old_values():
    start = np.arange(6000, dtype=np.float32).reshape(2000, 3)
    x = tensor(start)
    expected = start.copy()
    try:
        x[2:] = x[:-2]
    except RuntimeError as error:
        assert not isinstance(error, NotImplementedError)
    else:
        expected[2:] = start[:-2]
    assert_array_equal(array(x), expected)


def test_column_major_data_keeps_its_values_through_save_and_load(tmp_path):
    values = normal(3, 4, 6)
    column_major = torch.from_numpy(np.asfortranarray(values)).to(DEVICE)
    path = str(tmp_path / "views.pt")
    torch.save({"whole": column_major, "part": column_major[1:, ::2]}, path)
    loaded = torch.load(path)
    assert_array_equal(array(loaded["whole"]), values)
    assert_array_equal(array(loaded["part"]), values[1:, ::2])


def test_elements_past_offset_two_to_the_31_are_addressable():
    # Reserves 3 GiB of address space but touches only a few pages.
    width = 2**30 + 64
    x = torch.empty((3, width), dtype=torch.uint8, device=DEVICE)
    assert x.numel() == 3 * width
    for row in range(3):
        x[row, -2:] = 10 + row
    x[:, -1].add_(100)
    assert x[:, -2:].tolist() == [[10, 110], [11, 111], [12, 112]]
    assert x.view(-1)[3 * width - 1].item() == 112


def test_matmul_accepts_empty_dimensions():
    a, b = tensor(np.ones((3, 0)), grad=True), tensor(np.ones((0, 4)), grad=True)
    product = a @ b
    assert tuple(product.shape) == (3, 4)
    assert_array_equal(array(product), np.zeros((3, 4)))
    product.sum().backward()
    assert tuple(a.grad.shape) == (3, 0)

    weight = tensor(np.ones((5, 2)), grad=True)
    no_rows = tensor(np.ones((0, 5))) @ weight
    assert tuple(no_rows.shape) == (0, 2)
    no_rows.sum().backward()
    assert_array_equal(array(weight.grad), np.zeros((5, 2)))


# Autograd


def test_backward_raises_when_the_base_of_a_saved_view_was_modified():
    data = tensor(normal(4, 4, 3))
    weight = tensor(normal(5, 4, 2), grad=True)
    loss = (data.t() @ weight).sum()
    data[0].zero_()
    with pytest.raises(RuntimeError) as caught:
        loss.backward()
    assert not isinstance(caught.value, NotImplementedError)


def test_gradients_are_summed_over_every_broadcast_dimension():
    a0, b0, upstream = normal(6, 2, 1, 4), normal(7, 3, 1), normal(8, 2, 3, 4)
    a, b, c = tensor(a0, grad=True), tensor(b0, grad=True), tensor(2.0, grad=True)
    (a * b + c).backward(tensor(upstream))
    assert [tuple(p.grad.shape) for p in (a, b, c)] == [(2, 1, 4), (3, 1), ()]
    assert_allclose(array(a.grad), (upstream * b0).sum(1, keepdims=True), atol=1e-5)
    assert_allclose(array(b.grad), (upstream * a0).sum((0, 2))[:, None], atol=1e-5)
    assert_allclose(c.grad.item(), upstream.sum(), atol=1e-5)


@pytest.mark.parametrize("op", ["gather", "subscript", "index_select", "embedding"])
def test_repeated_indices_accumulate_their_gradients(op):
    rows = [3, 1, 3, 3, 0, 1] * 500
    table, index = tensor(normal(9, 5, 2), grad=True), indices(rows)
    if op == "gather":
        picked = table.gather(0, index[:, None].expand(-1, 2))
    elif op == "subscript":
        picked = table[index]
    elif op == "index_select":
        picked = table.index_select(0, index)
    else:
        picked = torch.nn.functional.embedding(index, table)
    upstream = np.arange(2 * len(rows)).reshape(-1, 2) % 7
    picked.backward(tensor(upstream))
    expected = np.zeros((5, 2))
    np.add.at(expected, rows, upstream)
    assert_array_equal(array(table.grad), expected)


# Numerics


def test_nan_passes_through_relu_clamp_maximum_and_max():
    values = np.linspace(-3, 3, 37, dtype=np.float32)
    values[[5, 36]] = np.nan
    x, zero = tensor(values), tensor(np.zeros(37))
    assert_array_equal(array(torch.relu(x)), np.maximum(values, 0))
    assert_array_equal(array(x.clamp(-2, 1)), np.clip(values, -2, 1))
    assert_array_equal(array(torch.maximum(x, zero)), np.maximum(values, 0))
    assert_array_equal(array(torch.maximum(zero, x)), np.maximum(values, 0))
    assert np.isnan(x[:30].max().item())
    assert np.isnan(x[:30].min().item())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_sum_and_mean_accumulate_in_a_wider_type(dtype):
    dtype = getattr(torch, dtype)
    x = torch.full((12288, 2), 1.0, dtype=dtype, device=DEVICE)
    assert x.sum().dtype == dtype
    assert x.sum().item() == 24576
    assert x.sum(0).tolist() == [12288, 12288]
    # The total does not fit in float16, but the mean does.
    assert (x * 48).mean().item() == 48


def test_layer_norm_is_accurate_when_the_mean_dwarfs_the_spread():
    values = normal(10, 3, 96) + np.float32(5000)
    centred = values - values.astype(np.float64).mean(-1, keepdims=True)
    expected = centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
    got = torch.nn.functional.layer_norm(tensor(values), (96,))
    assert_allclose(array(got), expected, atol=1e-2)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_and_its_gradient_saturate_on_large_input(approximate):
    values = np.array([-900, -60, -17, 17, 60, 900] * 7)
    x = tensor(values, grad=True)
    y = torch.nn.functional.gelu(x, approximate=approximate)
    y.sum().backward()
    assert_allclose(array(y), np.maximum(values, 0), rtol=1e-6, atol=1e-4)
    assert_allclose(array(x.grad), (values > 0) * 1.0, atol=1e-4)


# Layers and losses


def test_ignored_targets_count_in_neither_the_mean_nor_the_gradient():
    values, targets = normal(11, 5, 4), np.array([2, -100, 0, -100, 3])
    logits = tensor(values, grad=True)
    loss = torch.nn.functional.cross_entropy(logits, indices(targets.tolist()))
    loss.backward()
    kept, p = np.flatnonzero(targets >= 0), softmax(values)
    assert_allclose(loss.item(), -np.log(p[kept, targets[kept]]).mean(), rtol=1e-5)
    expected = np.zeros((5, 4))
    expected[kept] = (p[kept] - np.eye(4)[targets[kept]]) / len(kept)
    assert_allclose(array(logits.grad), expected, atol=1e-6)


def test_a_fully_masked_attention_row_gives_zeros_and_finite_gradients():
    q0, k0, v0 = (normal(seed, 1, 2, 4, 8) for seed in (12, 13, 14))
    q, k, v = (tensor(x, grad=True) for x in (q0, k0, v0))
    allowed = np.tril(np.ones((4, 4), dtype=bool))
    allowed[:, 0] = False  # Left padding: the first query can see no key.
    out = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, attn_mask=torch.tensor(allowed, device=DEVICE)
    )
    scores = np.where(allowed, q0 @ k0.swapaxes(-1, -2) / np.sqrt(8), -np.inf)
    expected = np.zeros_like(q0)
    expected[:, :, 1:] = softmax(scores[:, :, 1:]) @ v0
    assert_allclose(array(out), expected, atol=1e-4)
    out.sum().backward()
    assert all(np.isfinite(array(x.grad)).all() for x in (q, k, v))


@pytest.mark.parametrize("bad", [7, -1])
def test_embedding_rejects_an_index_outside_the_table(bad):
    # Always on the CPU: a GPU reports this only at the next wait.
    layer = torch.nn.Embedding(7, 4)
    assert tuple(layer(torch.tensor([0, 6])).shape) == (2, 4)
    with pytest.raises(IndexError):
        layer(torch.tensor([0, bad]))


# Training state


def test_tied_weights_survive_conversion_and_loading_and_step_once():
    model = torch.nn.Sequential(torch.nn.Embedding(3, 2), torch.nn.Linear(2, 3, bias=False))
    model[1].weight = model[0].weight
    model.to(DEVICE).to(torch.float16).to(torch.float32)
    start = normal(15, 3, 2)
    model.load_state_dict({"0.weight": tensor(start), "1.weight": tensor(start)})
    assert model[1].weight is model[0].weight
    assert len(list(model.parameters())) == 1

    optimizer = torch.optim.SGD(model.parameters(), lr=0.25)
    model(indices([1])).sum().backward()
    optimizer.step()
    gradient = np.tile(start[1], (3, 1))
    gradient[1] += start.sum(0)
    assert_allclose(array(model[0].weight), start - 0.25 * gradient, atol=1e-5)


@pytest.mark.parametrize("saved_after", [0, 3])
def test_resumed_adam_continues_as_if_never_interrupted(saved_after, tmp_path):
    start, gradients = normal(16, 6), normal(17, 7, 6)

    def train(weight, optimizer, batch):
        for g in batch:
            optimizer.zero_grad()
            (weight * tensor(g)).sum().backward()
            optimizer.step()

    first = torch.nn.Parameter(tensor(start))
    optimizer = torch.optim.Adam([first], lr=0.05, betas=(0.8, 0.95))
    train(first, optimizer, gradients[:saved_after])
    path = str(tmp_path / "optimizer.pt")
    torch.save(optimizer.state_dict(), path)

    second = torch.nn.Parameter(first.detach().clone())
    optimizer = torch.optim.Adam([second])  # lr and betas come from the file.
    optimizer.load_state_dict(torch.load(path))
    train(second, optimizer, gradients[saved_after:])

    expected, m, v = start.astype(np.float64), 0.0, 0.0
    for step, g in enumerate(gradients, 1):
        m, v = 0.8 * m + 0.2 * g, 0.95 * v + 0.05 * g * g
        scale = np.sqrt(v / (1 - 0.95**step)) + 1e-8
        expected -= 0.05 * m / (1 - 0.8**step) / scale
    assert_allclose(array(second), expected, atol=1e-5)


class RandomDraws:
    """Each item is one draw from NumPy's global generator and one from ours."""

    def __len__(self):
        return 4

    def __getitem__(self, index):
        draws = [
            int(np.random.randint(2**31 - 1)),
            torch.randint(2**31 - 1, (1,)).item(),
        ]
        return torch.tensor(draws)


def test_loader_workers_draw_different_random_numbers_in_every_epoch():
    torch.manual_seed(0)
    np.random.seed(0)
    loader = torch.utils.data.DataLoader(RandomDraws(), batch_size=2, num_workers=2)
    draws = np.concatenate([array(batch) for _ in range(2) for batch in loader])
    assert draws.shape == (8, 2)
    assert len(set(draws[:, 0])) == 8
    assert len(set(draws[:, 1])) == 8
