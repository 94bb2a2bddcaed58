"""vmap: its results against a loop's, and that it runs each op once."""

import copy

import pytest

import novatorch as nt
from novatorch import func, nn
from twins import assert_same, normal


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(7, 16, padding_idx=0), nn.LayerNorm(16)
        self.project, self.positions = nn.Linear(16, 48), nn.Parameter(nt.randn(7, 16))

    def forward(self, x):
        ids = (x.flatten(1)[:, :5].abs() * 3).long().clamp(max=6)
        parts = self.project(self.norm(self.table(ids) + self.positions[ids]))
        heads = parts.unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        return nn.functional.scaled_dot_product_attention(*heads, is_causal=True)


MODELS = {
    "linear": lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 5), nn.GELU(), nn.Linear(5, 3)),
    "convolution": lambda: nn.Sequential(
        nn.Conv2d(4, 6, 3, padding=1, groups=2),
        nn.GroupNorm(2, 6),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(6, 2, 2, stride=2),
        nn.AvgPool2d(2),
    ),
    "norms": lambda: nn.Sequential(
        nn.BatchNorm2d(4).eval(), nn.InstanceNorm2d(4, affine=True), nn.RMSNorm(4), nn.Softmax(1)
    ),
    "attention": Attending,
}


@pytest.fixture(autouse=True)
def exact_convolutions(monkeypatch):
    monkeypatch.setattr(nt.backends.cudnn, "allow_tf32", False)


def loss_of(model, parameters, x):
    y = func.functional_call(model, parameters, (x,)).flatten(1)
    return nn.functional.cross_entropy(y, nt.ones(len(y), dtype=nt.int64, device=y.device))


def stacked(results):
    return nt.utils._pytree.tree_map(lambda *parts: nt.stack(parts), *results)


def kernels_in(work):
    with nt.profiler.profile() as session:
        work()
    return sum(event.count for event in session.key_averages())


@pytest.mark.parametrize("name", MODELS)
def test_per_sample_gradients_take_the_same_ops_for_any_batch(name, device):
    model, samples = MODELS[name]().to(device), normal(nt, 6, 2, 4, 4, 4, device=device)
    parameters = {key: value.detach() for key, value in model.named_parameters()}
    of_one = func.grad(lambda parameters, x: loss_of(model, parameters, x))
    of_each = nt.vmap(of_one, (None, 0))
    assert_same(of_each(parameters, samples), stacked(of_one(parameters, x) for x in samples))
    few, many = (kernels_in(lambda n=n: of_each(parameters, samples[:n])) for n in (3, 6))
    assert few == many


@pytest.mark.parametrize("name", MODELS)
def test_an_ensemble_trains_as_its_members_do(name, device):
    members = [MODELS[name]().to(device).train() for _ in range(3)]
    state, x = func.stack_module_state(members), normal(nt, 2, 4, 4, 4, device=device)
    skeleton = copy.deepcopy(members[0]).to("meta")
    losses = nt.vmap(lambda *state: loss_of(skeleton, state, x))(*state)
    losses.sum().backward()
    for i, member in enumerate(members):
        (loss := loss_of(member, {}, x)).backward()
        assert_same(losses[i], loss)
        for key, parameter in member.named_parameters():
            assert_same(state[0][key].grad[i], parameter.grad)
        for key, buffer in member.named_buffers():
            assert_same(state[1][key][i], buffer)


@pytest.mark.parametrize("name", MODELS)
def test_a_loss_on_jacobians_reaches_the_shared_weights(name, device):
    model, samples = MODELS[name]().to(device), normal(nt, 2, 1, 4, 4, 4, device=device)

    def output(scale, x):
        scaled = {key: value * scale for key, value in model.named_parameters()}
        return func.functional_call(model, scaled, (x,)).flatten()[:3]

    def gradients(jacobians):
        return nt.autograd.grad(jacobians.square().sum(), [*model.parameters()])

    one = nt.ones((), device=device)
    wanted = gradients(nt.stack([func.jacrev(output, chunk_size=1)(one, x) for x in samples]))
    for jacobian in func.jacrev, func.jacfwd:
        assert_same(gradients(nt.vmap(jacobian(output), (None, 0))(one, samples)), wanted, 2e-3)


def test_a_shared_weight_gets_one_gradient_and_not_one_for_each_sample():
    """One for each would take a terabyte."""
    weight, ids = nt.zeros(1 << 22, 1, requires_grad=True), nt.arange(1 << 16)
    nt.vmap(lambda i: weight[i] + nn.functional.embedding(i, weight))(ids).sum().backward()
    assert weight.grad.sum().item() == 2 << 16


def test_the_gradient_of_a_shared_matrix_is_one_matmul():
    square = nt.zeros(8, 8, requires_grad=True)
    y = nt.vmap(lambda x: square @ x)(nt.ones(64, 8))
    seed = nt.ones_like(y)
    with nt.profiler.profile() as session:
        y.backward(seed)
    assert square.grad.unique().tolist() == [64]
    assert {event.key for event in session.key_averages()} <= {"matmul", "copy"}


def writing(fw, x, w):
    total = w * 2
    earlier = total.sum()
    total[1:] += x[:2]
    return fw.cat([total * total, earlier[None]])


def test_a_write_maps_a_tensor_that_was_made_inside(device):
    x, w = normal(nt, 4, 3, device=device), normal(nt, 3, device=device).requires_grad_()
    ours = nt.vmap(lambda x: writing(nt, x, w))(x)
    wanted = nt.stack([writing(nt, row, w) for row in x])
    assert_same(*((y, nt.autograd.grad(y.sum(), w)) for y in (ours, wanted)))


def test_a_write_to_an_argument_reaches_it_with_its_gradient(device):
    x = nt.tensor([[-1.0, 2.0], [3.0, -4.0]], device=device, requires_grad=True)
    changed = x * 2
    nt.vmap(lambda row: row.relu_(), 1)(changed)
    assert changed.tolist() == [[0, 4], [6, 0]]
    assert nt.autograd.grad(changed.sum(), x)[0].tolist() == [[0, 2], [2, 0]]


MISTAKES = {
    "not mapped": lambda row, outside: outside.add_(row),
    "batch norm": lambda row, outside: nn.functional.batch_norm(
        row.expand(3, 2), outside, outside.clone(), training=True
    ),
    "cannot be read": lambda row, outside: row if row.sum() > 0 else -row,
    "depends on them": lambda row, outside: row[row > 0],
    "func.grad": lambda row, outside: (outside.requires_grad_() * row).sum().backward(),
    "randomness": lambda row, outside: nn.functional.dropout(row),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_what_cannot_be_mapped_is_refused(message, device):
    rows, outside = nt.ones(3, 2, device=device), nt.zeros(2, device=device)
    with pytest.raises(RuntimeError, match=message):
        nt.vmap(MISTAKES[message], (0, None))(rows, outside)
    assert nt.rand(1).item() < 1  # the level has ended


def test_dims_are_checked():
    assert nt.vmap(lambda x: nt.ones(()), out_dims=None)(nt.arange(3.0)).item() == 1
    for in_dims, out_dims in (0, None), (1, 0), (None, 0), ((0, 0), 0):
        with pytest.raises(ValueError, match="vmap"):
            nt.vmap(nt.neg, in_dims, out_dims)(nt.arange(3.0))


@pytest.mark.parametrize("chunk_size", [None, 2])
def test_samples_draw_as_they_are_told(device, chunk_size):
    def noise(x):
        return nt.rand_like(x).sum() + nn.functional.dropout(x + nt.arange(32).to(x)).sum()

    def draws(inner, outer):
        rows = nt.vmap(noise, randomness=inner, chunk_size=chunk_size)
        return nt.vmap(rows, randomness=outer)(nt.zeros(3, 4, 32, device=device))

    counts = {("same", "same"): 1, ("different", "same"): 4, ("same", "different"): 3}
    for modes, count in (counts | {("different", "different"): 12}).items():
        assert len(draws(*modes).unique()) == count


def test_a_jacobian_sees_one_dropout_mask(device):
    x = nt.ones(64, device=device)
    y, pull_back = func.vjp(nn.functional.dropout, x)
    assert_same(nt.vmap(pull_back)(nt.eye(64, device=device))[0], y.diag())


MASKS = {
    "window": lambda fw, t, b, q, k: q.new_ones((), dtype=fw.bool) & (abs(q - k) < 2),
    "lookup": lambda fw, t, b, q, k: t[b, q] == t[b, fw.where(k < 4, k, 0)],
    "dtypes": lambda fw, t, b, q, k: 1 - q.int() // 2 * t[0, 1] + k / 2,
    "rows": lambda fw, t, b, q, k: t[b][q] + k,
    "reduction": lambda fw, t, b, q, k: q.sum() + (t[0] < k).sum(),
    "constant": lambda fw, t, b, q, k: t[0, 0] * 1,
}


@pytest.mark.parametrize("name", MASKS)
def test_nested_maps_over_indices(name, device, torch):
    def built(fw, device):
        table = fw.tensor([[3, 3, 1, 0], [2, 1, 1, 2]], device=device)

        def mapped(*indices):
            return MASKS[name](fw, table, *indices)

        for dims in (None, 0, None), (None, None, 0), (0, None, None):
            mapped = fw.vmap(mapped, dims)
        return mapped(*(fw.arange(count, device=device) for count in (2, 3, 5)))

    assert_same(built(nt, device), built(torch, "cpu"))


def test_a_function_may_bring_its_own_rule():
    class Scale(nt.autograd.Function):
        @staticmethod
        def forward(x, factor):
            return nt.from_numpy(x.detach().numpy() * factor)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.factor = inputs[1]

        @staticmethod
        def backward(ctx, gradient):
            return Scale.apply(gradient, ctx.factor), None

        @staticmethod
        def vmap(info, in_dims, x, factor):
            assert in_dims == (0, None) and info.batch_size == len(x)
            return Scale.apply(x, factor), 0

    def cube(x):
        return Scale.apply(x**3, 2).sum()

    x = normal(nt, 2, 3, 4)
    assert_same(nt.vmap(nt.vmap(func.grad(cube)))(x), 6 * x * x)
    assert_same(func.grad(lambda x: nt.vmap(cube)(x).sum())(x), 6 * x * x)


def test_a_compiled_function_may_map(device):
    of_each = nt.vmap(func.grad(lambda w, x: (x @ w).tanh().sum()), (None, 0))
    w, x, compiled = (
        normal(nt, 4, 4, device=device),
        normal(nt, 3, 4, device=device),
        nt.compile(of_each),
    )
    for scale in 1, 2, 3:
        assert_same(compiled(w, x * scale), of_each(w, x * scale))


def test_mapped_and_dual_tensors_can_be_printed():
    texts = []
    nt.vmap(lambda x: texts.append(str(x)) or x)(nt.ones(2))
    func.jvp(lambda x: texts.append(str(x)) or x, (nt.ones(1),), (nt.zeros(1),))
    assert texts == [
        "Mapped(size=(), samples=tensor([1., 1.]))",
        "tensor([1.], tangent=tensor([0.]))",
    ]


def test_checkpoint_may_recompute_inside_and_around_a_map(device):
    w, x = normal(nt, 3, 3, device=device).requires_grad_(), normal(nt, 2, 4, 3, device=device)

    def layer(x):
        return (x @ w).tanh().sin()

    def recomputed(function):
        return lambda x: nt.utils.checkpoint.checkpoint(function, x, use_reentrant=False)

    wanted = nt.autograd.grad(layer(x).sum(), w)
    for mapped in recomputed(nt.vmap(nt.vmap(layer))), nt.vmap(recomputed(nt.vmap(layer))):
        assert_same(nt.autograd.grad(mapped(x).sum(), w), wanted)


def test_a_mapped_tensor_can_grow(device):
    x = normal(nt, 3, 2, device=device)
    grown = nt.vmap(lambda row: row.clone().resize_(40).index_fill_(0, nt.arange(2, 40), 7))(x)
    assert grown[:, :2].equal(x) and grown[:, 2:].unique().tolist() == [7]


def test_a_custom_op_runs_in_a_loop_or_by_its_rule():
    shapes = []

    @nt.library.custom_op("mapping::scale", mutates_args=())
    def scale(x: nt.Tensor, factor: float) -> nt.Tensor:
        shapes.append(tuple(x.shape))
        return nt.from_numpy(x.detach().numpy() * factor)

    scale.register_autograd(lambda ctx, gradient: (gradient * 3, None))
    x = normal(nt, 2, 4)
    assert_same(nt.vmap(func.grad(lambda row: scale(row, 3.0).square().sum()))(x), 18 * x)
    scale.register_vmap(lambda info, in_dims, x, factor: (scale(x, factor), in_dims[0]))
    assert_same(nt.vmap(scale, (0, None))(x, 3.0), 3 * x)
    assert shapes == [(4,), (4,), (2, 4)]
    assert_same(func.jvp(lambda x: scale(x, 3.0), (x,), (x,))[1], 3 * x)
