import math
import pickle

import pytest

import novatorch as nt

COUNT = 20_000
MOMENTS = {  # name: (a way to fill a tensor, the mean, the standard deviation)
    "uniform": (lambda x: x.uniform_(1, 3), 2, 1 / math.sqrt(3)),
    "normal": (lambda x: x.normal_(1, 2), 1, 2),
    "normal-tensors": (lambda x: nt.normal(x + 1, x + 2), 1, 2),
    "exponential": (lambda x: x.exponential_(2), 0.5, 0.5),
    "geometric": (lambda x: x.geometric_(0.4), 2.5, math.sqrt(0.6) / 0.4),
    "cauchy": (lambda x: ((x.cauchy_(1, 2) - 1) / 2).atan(), 0, math.pi / math.sqrt(12)),
    "bernoulli": (lambda x: nt.bernoulli(x + 0.2), 0.2, 0.4),
    "bernoulli_": (lambda x: x.bernoulli_(), 0.5, 0.5),
    "poisson": (lambda x: nt.poisson(x + 3), 3, math.sqrt(3)),
    "poisson-large": (lambda x: nt.poisson(x + 1e6), 1e6, 1e3),
    "binomial": (lambda x: nt.binomial(x + 50, x + 0.8), 40, math.sqrt(8)),
    "binomial-large": (lambda x: nt.binomial(x + 1e4, x + 0.1), 1e3, 30),
    "integers": (lambda x: x.random_(2, 4), 2.5, 0.5),
    "randint": (lambda x: nt.randint(2, x.shape, device=x.device), 0.5, 0.5),
    "multinomial": (lambda x: x.new_tensor([4, 1, 0]).multinomial(COUNT, True), 0.2, 0.4),
}


@pytest.mark.parametrize("name", MOMENTS)
def test_draws_have_their_distribution(name, device):
    draw, mean, deviation = MOMENTS[name]
    nt.manual_seed(0)
    values = draw(nt.zeros(COUNT, device=device)).float()
    assert values.mean().item() == pytest.approx(mean, abs=0.04 * deviation)
    assert values.std().item() == pytest.approx(deviation, rel=0.04)


def test_draws_without_replacement_are_distinct(device):
    for drawn in nt.randperm(50, device=device), nt.ones(50, device=device).multinomial(50):
        assert drawn.tolist() != list(range(50)) == sorted(drawn.tolist())


def test_many_draws_with_replacement_follow_the_uniform_ones(device):
    weights = nt.tensor([[4.0, 0, 1, 3], [0, 1, 1, 0]], device=device)
    nt.manual_seed(0)
    drawn = weights.multinomial(70_001, True)
    nt.manual_seed(0)
    totals = weights.double().cumsum(1)
    draws = nt.rand(2, 70_001, dtype=nt.float64, device=device) * totals[:, -1:]
    assert nt.equal(drawn, (draws[:, :, None] >= totals[:, None]).sum(2))


def test_a_seed_or_a_state_repeats_the_draws(device):
    module = nt.cuda if device == "cuda" else nt
    nt.manual_seed(2**64 - 1)
    first, state, second = (
        nt.rand(4, device=device),
        module.get_rng_state(),
        nt.rand(4, device=device),
    )
    module.set_rng_state(state)
    assert nt.rand(4, device=device).equal(second)
    nt.manual_seed(module.initial_seed())
    assert nt.rand(4, device=device).equal(first) and not first.equal(second)


def test_a_generator_is_a_stream_of_its_own(device):
    generator, state = nt.Generator(device).manual_seed(5), nt.get_rng_state()
    twin = pickle.loads(pickle.dumps(generator))
    first, second = (nt.randn(4, generator=each, device=device) for each in (generator, twin))
    assert first.equal(second) and nt.get_rng_state().equal(state)


OWN_DRAWS = [  # in this order, so that each must also leave the generator where PyTorch does
    lambda fw, g, t: fw.rand(700, generator=g, dtype=t),
    lambda fw, g, t: fw.randn(3, generator=g, dtype=t),
    lambda fw, g, t: fw.randn(2, 16, generator=g, dtype=t),
    lambda fw, g, t: fw.randn(2, generator=g, dtype=t),
    lambda fw, g, t: fw.normal(1.0, 0.5, (7, 11), generator=g, dtype=t),
    lambda fw, g, t: fw.empty(5, 9, dtype=t).T.normal_(generator=g),
    lambda fw, g, t: fw.empty(5, 9, dtype=t).T[::2].uniform_(-3, 2, generator=g),
    lambda fw, g, t: fw.nn.init.kaiming_uniform_(fw.empty(4, 9, dtype=t), generator=g),
    lambda fw, g, t: fw.nn.init.xavier_normal_(fw.empty(4, 9, dtype=t), generator=g),
    lambda fw, g, t: fw.randn(0, generator=g, dtype=t),
    lambda fw, g, t: fw.view_as_real(fw.randn(9, generator=g, dtype=fw.complex64)),
    lambda fw, g, t: fw.randint(-3, 40, (9,), generator=g, dtype=t),
    lambda fw, g, t: fw.randint(2**28, (9,), generator=g),
    lambda fw, g, t: fw.randperm(0, generator=g),
    lambda fw, g, t: fw.randperm(1000, generator=g, dtype=fw.int32),
    lambda fw, g, t: fw.tensor(fw.utils.data.random_split(range(20), [15, 5], g)[1].indices),
    lambda fw, g, t: fw.tensor(list(fw.utils.data.DistributedSampler(range(9), 2, 1, seed=4))),
]


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "float16"])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_generator_for_the_cpu_draws_pytorchs_numbers(torch, dtype, compiled):
    if dtype.endswith("16") and torch.__version__ < "2.13":
        pytest.skip("PyTorch 2.11 draws other 16-bit numbers than 2.13 does")

    def drawn(fw):
        generator = fw.Generator().manual_seed(2**40 + 7)
        return [draw(fw, generator, getattr(fw, dtype)) for draw in OWN_DRAWS]

    tolerance = max(2 * nt.finfo(getattr(nt, dtype)).eps, 1e-5)
    for ours, theirs in zip(
        (nt.compile(drawn) if compiled else drawn)(nt), drawn(torch), strict=True
    ):
        expected = theirs.flatten().tolist()
        if theirs.is_floating_point():
            expected = pytest.approx(expected, rel=tolerance, abs=tolerance)
        assert ours.flatten().tolist() == expected


def test_generator_states_pass_to_pytorch_and_back(torch):
    ours, theirs = nt.Generator().manual_seed(1), torch.Generator()
    for fw, generator, other_fw, other in (nt, ours, torch, theirs), (torch, theirs, nt, ours):
        fw.randn(3, generator=generator)  # which leaves a spare normal value
        other.set_state(other_fw.tensor(generator.get_state().tolist(), dtype=other_fw.uint8))
        expected = fw.randn(2, generator=generator).tolist()
        assert other_fw.randn(2, generator=other).tolist() == pytest.approx(expected)
        assert other.initial_seed() == 1
    with nt.random.fork_rng():
        with pytest.warns(UserWarning, match="new stream"):
            nt.set_rng_state(nt.tensor(theirs.get_state().tolist(), dtype=nt.uint8))
        with nt.random.fork_rng():
            first = nt.rand(5), nt.dropout(nt.ones(99), 0.5, True)
        assert nt.rand(5).tolist() == first[0].tolist() == torch.rand(5, generator=theirs).tolist()
        assert nt.dropout(nt.ones(99), 0.5, True).equal(first[1])


def test_a_state_of_the_first_release_continues_its_stream():
    generator = nt.Generator().set_state(nt.tensor([5, 1]).view(nt.uint8))
    with nt.random.fork_rng():
        nt.manual_seed(5)
        assert nt.rand(4, generator=generator).equal([nt.rand(4), nt.rand(4)][1])


@pytest.mark.parametrize("left, position", [(0, 0), (-1, 0), (626, 0), (600, 600), (2, -1)])
def test_a_damaged_state_is_refused(left, position):
    generator = nt.Generator()
    state = generator.get_state()
    state.view(nt.int32)[2], state.view(nt.int64)[2] = left, position
    for damaged in state, state[:100]:
        with pytest.raises(RuntimeError, match="not a saved state"):
            generator.set_state(damaged)


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_a_generator_draws_under_vmap(randomness):
    generator = nt.Generator()
    for draw in nt.rand, nt.randperm:
        rows = nt.vmap(
            lambda x, draw=draw: x + draw(20, generator=generator), randomness=randomness
        )(nt.zeros(2))
        assert rows[0].equal(rows[1]) == (randomness == "same")


def test_sobol_points_are_those_of_pytorch(torch):
    pytest.importorskip("scipy")
    ours, theirs = (fw.quasirandom.SobolEngine(7).fast_forward(3).draw(20) for fw in (nt, torch))
    assert ours.tolist() == theirs.tolist()
    engine = nt.quasirandom.SobolEngine(2, scramble=True, seed=1)
    points = engine.draw_base2(3)
    assert (points * 8).long().sort(0).values.T.tolist() == [list(range(8))] * 2
    assert engine.reset().draw(8).equal(points)
    with pytest.raises(ValueError):
        engine.draw_base2(1)


@pytest.mark.parametrize("shape", [0.05, 1, 7.5])
def test_gamma_draws_are_uniform_under_their_distribution_function(shape, device):
    nt.manual_seed(0)
    shapes = nt.full((COUNT,), shape, dtype=nt.float64, device=device)
    quantiles = nt.igamma(shapes, nt._C._draw_gamma(shapes)).sort().values.cpu()
    assert (quantiles - nt.linspace(0, 1, COUNT)).abs().max() < 2 / math.sqrt(COUNT)


def test_counts_at_the_ends_of_their_parameters(device):
    ends = nt.tensor([[0, 1], [0, math.nan]], device=device).T
    assert nt.poisson(ends[0]).tolist() == [0, 0]
    assert nt.poisson(ends[:0]).shape == (0, 2)
    assert nt.binomial(ends.new_tensor(900), ends).nan_to_num(-1).tolist() == [[0, 0], [900, -1]]
