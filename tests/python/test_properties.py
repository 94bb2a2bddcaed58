"""Properties of views, indexing, broadcasting and gradients, with NumPy and finite differences as
the references. The examples are the same on every run."""

import numpy as np
import pytest

import novatorch

hypothesis = pytest.importorskip("hypothesis")
st, arrays = hypothesis.strategies, pytest.importorskip("hypothesis.extra.numpy")


def for_many(test):
    settings = hypothesis.settings(
        max_examples=10 if novatorch.cuda.is_available() else 150,  # a GPU compiles for each
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    return settings(hypothesis.given(data=st.data())(test))


SHAPES = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)
FULL_SHAPES = arrays.array_shapes(min_dims=1, max_dims=3, min_side=1, max_side=3)


def counting(shape):
    return np.arange(np.prod(shape, dtype=int), dtype=np.float64).reshape(shape)


def assert_same(x, want):
    assert tuple(x.shape) == np.shape(want)
    np.testing.assert_array_equal(x.detach().cpu().numpy(), want)


@st.composite
def slices(draw, size):
    bound = st.none() | st.integers(-size - 1, size + 1)
    return slice(draw(bound), draw(bound), draw(st.sampled_from([None, 1, 2, 3])))


@st.composite
def basic_indices(draw, shape):
    index = [
        draw(slices(size) | st.integers(-size, size - 1) if size else slices(size))
        for size in shape
    ]
    start = draw(st.integers(0, len(index)))
    index[start : draw(st.integers(start, len(index)))] = [...]
    if draw(st.booleans()):
        index.insert(draw(st.integers(0, len(index))), None)
    return tuple(index)


def draw_view(data, x, a):
    """One step of viewing, taken by a tensor and by an array."""
    kinds = ["index", "permute", "unsqueeze", "reshape", *["unfold"][: a.size and a.ndim]]
    kind = data.draw(st.sampled_from(kinds + ["diagonal"] * (a.ndim > 1)))
    dims = data.draw(st.permutations(range(a.ndim)))
    if kind == "index":
        index = data.draw(basic_indices(a.shape))
        return x[index], a[index]
    if kind == "permute":
        return x.permute(dims), a.transpose(dims)
    if kind == "unsqueeze":
        dim = data.draw(st.integers(-a.ndim - 1, a.ndim))
        return x.unsqueeze(dim), np.expand_dims(a, dim)
    if kind == "diagonal":
        offset = data.draw(st.integers(-2, 2))
        return x.diagonal(offset, *dims[:2]), a.diagonal(offset, *dims[:2])
    if kind == "unfold":
        size = data.draw(st.integers(1, a.shape[dims[0]]))
        windows = np.lib.stride_tricks.sliding_window_view(a, size, dims[0])
        return x.unfold(dims[0], size, size), windows[(slice(None),) * dims[0] + (np.s_[::size],)]
    sizes, cut = [a.shape[dim] for dim in dims], data.draw(st.integers(0, a.ndim))
    shape = [int(np.prod(sizes[:cut])), *sizes[cut:]]
    reshaped = a.reshape(shape)
    if a.size and not np.shares_memory(reshaped, a):  # exactly where NumPy must copy, view refuses
        with pytest.raises(RuntimeError):
            x.view(shape)
        assert_same(x.reshape(shape), reshaped)
        return x, a
    return x.view(shape), reshaped


def draw_views(data, base):
    """A view of `base`, and for each of its elements the position in `base`."""
    x, a = base, counting(tuple(base.shape))
    for _ in range(data.draw(st.integers(1, 4))):
        x, a = draw_view(data, x, a)
    return x, a.astype(int)


@for_many
def test_a_view_reads_and_writes_its_own_elements(data, device):
    want = counting(data.draw(SHAPES))
    base = novatorch.tensor(want, device=device)
    view, positions = draw_views(data, base)
    assert_same(view, positions)
    assert_same(view.contiguous(), positions)
    view.mul_(-2)
    want.reshape(-1)[positions] *= -2
    assert_same(base, want)


@for_many
def test_gradients_flow_through_views_and_writes_to_them(data, device):
    values = counting(data.draw(SHAPES))
    leaf = novatorch.tensor(values, device=device, requires_grad=True)
    base = leaf * 1
    (read, read_at), (written, written_at) = draw_views(data, base), draw_views(data, base)
    written.mul_(3)
    (read * novatorch.tensor(read_at + 1.0, device=device)).sum().backward()
    want = np.zeros(values.size)
    want[read_at] = read_at + 1
    want[written_at] *= 3
    assert_same(leaf.grad, want.reshape(values.shape))


def draw_strided(data, values, device):
    """A tensor of these values, with its dimensions in any order in memory, perhaps with gaps."""
    order = data.draw(st.permutations(range(values.ndim)))
    step = data.draw(st.integers(1, 2))
    stored = np.repeat(values.transpose(order)[..., None], step, -1)
    x = novatorch.tensor(np.ascontiguousarray(stored), device=device)[..., step - 1]
    return x.permute(np.argsort(order).tolist())


def draw_advanced_index(data, shape):
    """Slices with integer arrays, or with a mask. A number beside an array is left out, since
    NumPy takes it for an array and PyTorch does not."""
    index = [data.draw(slices(size)) for size in shape]
    dims = sorted(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))
    if data.draw(st.booleans()):
        mask = data.draw(arrays.arrays(bool, shape[dims[0] : dims[-1] + 1]))
        return (*index[: dims[0]], mask, *index[dims[-1] + 1 :])
    shapes = arrays.mutually_broadcastable_shapes(num_shapes=len(dims), min_dims=1, max_dims=2)
    for dim, its_shape in zip(dims, data.draw(shapes).input_shapes, strict=True):
        positions = st.integers(-shape[dim], shape[dim] - 1)
        index[dim] = data.draw(arrays.arrays(np.int64, its_shape, elements=positions))
    return tuple(index)


@for_many
def test_indexing_reads_writes_and_accumulates_as_numpy_does(data, device):
    values = counting(data.draw(FULL_SHAPES))
    x, index = draw_strided(data, values, device), draw_advanced_index(data, values.shape)
    ours = tuple(i if isinstance(i, slice) else novatorch.tensor(i, device=device) for i in index)
    leaf, weights = x.detach().requires_grad_(), counting(values[index].shape) + 1
    assert_same(leaf[ours], values[index])

    leaf[ours].backward(novatorch.tensor(weights, device=device))
    gradient = np.zeros_like(values)
    np.add.at(gradient, index, weights)
    assert_same(leaf.grad, gradient)

    x[ours] = draw_strided(data, -values[index], device)  # repeated places get equal values
    values[index] = -values[index]
    assert_same(x, values)


DTYPES = st.sampled_from([np.int8, np.int64, np.float16, np.float32, np.float64])


@for_many
def test_operands_broadcast_and_their_gradients_are_summed_back(data, device):
    shapes = arrays.mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_side=3, max_dims=4)
    (*input_shapes,), shape = data.draw(shapes)
    a, b, c = (counting(its_shape) % 5 for its_shape in input_shapes)
    x = draw_strided(data, a, device).requires_grad_()
    y, z = (draw_strided(data, np.asarray(v, data.draw(DTYPES)), device) for v in (b, c))
    result = novatorch.where(z > 1, x * y, x - z)
    assert_same(result, np.where(c > 1, a * b, a - c))
    assert_same(x.expand(shape), np.broadcast_to(a, shape))

    result.sum().backward()
    positions = np.broadcast_to(counting(a.shape).astype(int), shape)
    slopes = np.broadcast_to(np.where(c > 1, b, 1), shape)
    assert_same(x.grad, np.bincount(positions.ravel(), slopes.ravel(), a.size).reshape(a.shape))


@for_many
def test_shapes_are_refused_exactly_where_numpy_refuses_them(data):
    first, second = data.draw(SHAPES), data.draw(SHAPES)
    x, y = novatorch.ones(first), novatorch.ones(second)
    try:
        shape = np.broadcast_shapes(first, second)
    except ValueError:
        shape = None
    for operation, fits in (x.add, shape is not None), (x.add_, shape == first):
        if fits:
            assert tuple(operation(y).shape) == shape
        else:
            with pytest.raises(RuntimeError):
                operation(y)


# Each is smooth, takes two tensors of one shape and a dimension, and gives that shape.
STEPS = [
    lambda a, b, dim: a * b,
    lambda a, b, dim: a / (b * b + 1),
    lambda a, b, dim: a.tanh() - b.sigmoid(),
    lambda a, b, dim: a.lerp(b, a.cos()),
    lambda a, b, dim: a - b.mean(dim, keepdim=True),
    lambda a, b, dim: a.softmax(dim) + b.logsumexp(dim, keepdim=True),
    lambda a, b, dim: a.cumsum(dim).flip(dim),
    lambda a, b, dim: novatorch.cat([a, b], dim).narrow(dim, 1, a.shape[dim]),
    lambda a, b, dim: (a[..., None] @ b[..., None, :]).mean(-1),
    lambda a, b, dim: novatorch.nn.functional.layer_norm(a, a.shape[dim:], eps=0.5),
    lambda a, b, dim: (a + 0).mul_(b).roll(1, dim),
]


@for_many
def test_the_gradient_of_any_program_matches_finite_differences(data, device):
    shape, program = data.draw(FULL_SHAPES), []
    for count in range(2, data.draw(st.integers(3, 7))):
        operand, dim = st.integers(0, count - 1), st.integers(0, len(shape) - 1)
        program.append(data.draw(st.tuples(st.sampled_from(STEPS), operand, operand, dim)))

    def run(*inputs):
        values = list(inputs)
        for step, first, second, dim in program:
            values.append(step(values[first], values[second], dim))
        return sum(value.sin().sum() for value in values)

    def moved(distance):
        return [x.detach() + distance * d for x, d in zip(inputs, direction, strict=True)]

    def slope(points, function=run, **keywords):
        gradients = novatorch.autograd.grad(function(*points), points, **keywords)
        return sum((g * d).sum() for g, d in zip(gradients, direction, strict=True))

    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    tensors = [draw_strided(data, random.uniform(-1, 1, shape), device) for _ in range(4)]
    inputs, direction, h = [x.requires_grad_() for x in tensors[:2]], tensors[2:], 1e-6
    first = pytest.approx((run(*moved(h)) - run(*moved(-h))).item() / (2 * h), 1e-5, 1e-6)
    assert slope(inputs).item() == first
    assert slope(inputs, novatorch.compile(run)).item() == first

    ahead, behind = (slope([x.requires_grad_() for x in moved(d)]).item() for d in (h, -h))
    second = slope(inputs, lambda *points: slope(points, create_graph=True))
    assert second.item() == pytest.approx((ahead - behind) / (2 * h), 1e-5, 1e-6)
