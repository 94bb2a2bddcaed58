"""Samples have the right moments and gradients. parity/distributions.py checks the formulas."""

import contextlib
import math
import pickle

import pytest

import novatorch
from novatorch import distributions as d
from twins import array, assert_same, normal, to_novatorch

DRAWS = 4000
FAMILIES = {  # each from two positive parameters
    "Normal": lambda d, p: d.Normal(*p),
    "Uniform": lambda d, p: d.Uniform(*p),
    "Beta": lambda d, p: d.Beta(*p),
    "Gamma": lambda d, p: d.Gamma(*p),
    "Exponential": lambda d, p: d.Exponential(p),
    "Dirichlet": lambda d, p: d.Dirichlet(p),
    "LogNormal": lambda d, p: d.LogNormal(*p / 8),
    "Laplace": lambda d, p: d.Laplace(*p),
    "Gumbel": lambda d, p: d.Gumbel(*p),
    "StudentT": lambda d, p: d.StudentT(p[1] + 8, *p),
    "Poisson": lambda d, p: d.Poisson(p * p.new_tensor([1, 5000])),
    "Binomial": lambda d, p: d.Binomial(p.new_tensor([3, 100000]), logits=p),
    "Geometric": lambda d, p: d.Geometric(p / 4),
    "NegativeBinomial": lambda d, p: d.NegativeBinomial(p * 3, logits=p),
    "Multinomial": lambda d, p: d.Multinomial(6, p),
    "Wishart": lambda d, p: d.Wishart(p[1] + 2, p.diag() + 0.3),
    "Mixture": lambda d, p: d.MixtureSameFamily(d.Categorical(p), d.Normal(3 * p, p)),
    "Bernoulli": lambda d, p: d.Bernoulli(logits=p),
    "OneHotCategorical": lambda d, p: d.OneHotCategorical(p),
    "MultivariateNormal": lambda d, p: d.MultivariateNormal(p, p.diag() + 0.3),
    "LowRank": lambda d, p: d.LowRankMultivariateNormal(p, p[:, None] - 1, p),
    "Chi2": lambda d, p: d.Chi2(p + 2),
    "FisherSnedecor": lambda d, p: d.FisherSnedecor(30.0, p + 20),
    "HalfNormal": lambda d, p: d.HalfNormal(p),
    "InverseGamma": lambda d, p: d.InverseGamma(p + 9, p),
    "Kumaraswamy": lambda d, p: d.Kumaraswamy(p + 1, p),
    "Weibull": lambda d, p: d.Weibull(p, p + 1),
    "StraightThrough": lambda d, p: d.OneHotCategoricalStraightThrough(p),
}
OTHERS = {  # whose draws have no moments to compare
    "Categorical": lambda d, p: d.Categorical(logits=p),
    "Coins": lambda d, p: d.Binomial(4, logits=p),
    "HalfCauchy": lambda d, p: d.HalfCauchy(p),
    "Independent": lambda d, p: d.Independent(d.Gamma(p, 2.0), 1),
    "LogisticNormal": lambda d, p: d.LogisticNormal(p, p / 4),
    "Pareto": lambda d, p: d.Pareto(p, p + 1),
    "Relaxed": lambda d, p: d.RelaxedOneHotCategorical(p[1], p),
    "VonMises": lambda d, p: d.VonMises(p, 3 * p),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_samples_follow_the_distribution(name, device):
    novatorch.manual_seed(0)
    parameters = novatorch.tensor([0.4, 2.0], device=device, requires_grad=True)
    distribution = FAMILIES[name](d, parameters)
    draws = (distribution.rsample if distribution.has_rsample else distribution.sample)([DRAWS])
    spread = array(distribution.stddev)
    assert (abs(array(draws.mean(0) - distribution.mean)) < 4 * spread / math.sqrt(DRAWS)).all()
    assert array(draws.std(0)) == pytest.approx(spread, rel=0.1)
    if distribution.has_rsample:
        got, want = (
            novatorch.autograd.grad(mean.flatten()[0], parameters, retain_graph=True)[0]
            for mean in (draws.mean(0), distribution.mean)
        )
        assert array(got) == pytest.approx(array(want), rel=0.08, abs=0.05)


def test_relaxed_draws_round_to_the_classes_probabilities():
    novatorch.manual_seed(0)
    probs = novatorch.tensor([0.1, 0.3, 0.6])
    coins = d.RelaxedBernoulli(0.5, probs).rsample([DRAWS]) > 0.5
    classes = d.RelaxedOneHotCategorical(0.5, probs).rsample([DRAWS]).argmax(-1)
    for counts in coins.sum(0), classes.bincount():
        assert array(counts / DRAWS) == pytest.approx(array(probs), abs=0.03)


def test_sampling_first_does_not_lose_the_gradient():
    logits = novatorch.zeros(3, requires_grad=True)
    policy = d.Categorical(logits=logits)
    with novatorch.no_grad():
        action = policy.sample()
    policy.probs[action].backward()
    assert logits.grad[action].item() == pytest.approx(2 / 9)


def test_bad_parameters_and_values_are_refused():
    with pytest.raises(ValueError, match="scale must be positive"):
        d.Normal(0.0, -1.0)
    with pytest.raises(ValueError, match="from 0 to 1"):
        d.Categorical(novatorch.ones(2)).log_prob(novatorch.tensor(2))
    assert d.Normal(0.0, -1.0, validate_args=False).scale == -1
    with pytest.raises(NotImplementedError, match="Normal and q type Poisson"):
        d.kl_divergence(d.Normal(0.0, 1.0), d.Poisson(1.0))


def test_a_transform_that_broadcasts_gets_a_draw_for_each_element():
    shifted = d.TransformedDistribution(
        d.Normal(0.0, 1.0), d.AffineTransform(novatorch.zeros(3), 1)
    )
    assert shifted.batch_shape == (3,)
    assert len(set(shifted.sample((2,)).flatten().tolist())) == 6


def facts_of(fw, p, value):
    """All that a distribution will say about itself and a value."""
    questions = dict.fromkeys(("entropy", "enumerate_support"), ())
    questions |= {"log_prob": (value,), "cdf": (value,), "icdf": (fw.tensor(0.3).to(value.device),)}
    facts = {"shapes": (tuple(p.batch_shape), tuple(p.event_shape), tuple(p.sample((2,)).shape))}
    for name in "mean", "mode", "variance", "precision_matrix", *questions:
        with contextlib.suppress(NotImplementedError, AttributeError):
            answer = getattr(p, name)
            facts[name] = answer(*questions[name]) if name in questions else answer
    with contextlib.suppress(NotImplementedError):
        facts["support"] = p.support.check(value), p.support.event_dim, p.support.is_discrete
    return facts


# By family: what PyTorch answers and novatorch does not.
UNANSWERED = {
    "Multinomial": "entropy",
    "Kumaraswamy": "mode",
    "Wishart": "mode entropy precision_matrix",
    "Mixture": "support",
}


@pytest.mark.parametrize("name", [*FAMILIES, *OTHERS])
def test_expanded_distributions_are_pytorchs(torch, name, device):
    def made(fw, where):
        p = (FAMILIES | OTHERS)[name](fw.distributions, fw.tensor([0.4, 2.0], device=where))
        return p.expand((3, *p.batch_shape))

    torch.manual_seed(0)
    ours, theirs = made(novatorch, device), made(torch, "cpu")
    value = theirs.sample((2,))
    want, got = (
        facts_of(torch, theirs, value),
        facts_of(novatorch, ours, to_novatorch(value).to(device)),
    )
    for key in want.keys() - UNANSWERED.get(name, "").split():
        # The large counts of two families have logarithms of factorials that cancel in float32.
        assert_same(got[key], want[key], 0.3 if name in ("Poisson", "Binomial") else 1e-4, key)


def test_a_subclass_expands_only_if_it_says_how():
    class Wide(d.Normal):
        def __init__(self, loc):
            super().__init__(loc, 9.0)

    with pytest.raises(NotImplementedError, match="Wide"):
        Wide(1.0).expand([2])
    Wide.expand = lambda self, shape: d.Normal.expand(self, shape, Wide.__new__(Wide))
    assert Wide(1.0).expand([2]).stddev.tolist() == [9, 9]


TRANSFORMS = {
    "softplus-power": lambda t, p: t.ComposeTransform(
        [t.SoftplusTransform(), t.PowerTransform(-p)]
    ),
    "sticks": lambda t, p: t.ComposeTransform(
        [t.AffineTransform(p, -2), t.StickBreakingTransform()]
    ),
    "correlations": lambda t, p: t.CorrCholeskyTransform(),
    "reshaped": lambda t, p: t.ComposeTransform(
        [t.ExpTransform(), t.ReshapeTransform((2, 3), (6,)), t.ExpTransform().inv]
    ),
    "independent": lambda t, p: t.IndependentTransform(t.TanhTransform(), 2),
    "cdf": lambda t, p: t.CumulativeDistributionTransform(t.Normal(p, 2)),
    "cat": lambda t, p: t.CatTransform([t.ExpTransform(), t.SigmoidTransform()], -1, [1, 2]),
    "stack": lambda t, p: t.StackTransform([t.ExpTransform(), t.identity_transform], 1),
    "interval": lambda t, p: t.biject_to(
        t.constraints.independent(t.constraints.interval(-1, p), 1)
    ),
    "below": lambda t, p: t.biject_to(t.constraints.less_than(p)),
    "simplex": lambda t, p: t.transform_to(t.constraints.simplex),
    "definite": lambda t, p: t.ComposeTransform(
        [t.ReshapeTransform((4, 2, 3), (6, 2, 2)), t.transform_to(t.constraints.positive_definite)]
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_are_pytorchs(torch, device, name):
    def facts(fw, where):
        p, x = fw.tensor([0.4, 2.0, 1.0], device=where), normal(fw, 4, 2, 3, device=where) / 2
        transform = TRANSFORMS[name](fw.distributions, p)
        y, shapes = transform(x), transform.forward_shape(x.shape)
        found = [y, transform.inv(y), transform.codomain.check(y), transform.domain.event_dim]
        found += [tuple(shapes), tuple(transform.inverse_shape(shapes)), transform.bijective]
        if transform.bijective:
            changed = fw.distributions.TransformedDistribution(
                fw.distributions.Normal(x, 1), transform
            )
            found += [transform.inv.log_abs_det_jacobian(y, x), changed.log_prob(y)]
            found += [
                tuple(changed.event_shape),
                tuple(changed.expand([5, *changed.batch_shape]).batch_shape),
            ]
        return found

    assert_same(facts(novatorch, device), facts(torch, "cpu"))


def test_a_cache_makes_going_back_exact():
    squash, x = (
        d.ComposeTransform([d.AffineTransform(0, 2), d.TanhTransform()]),
        novatorch.tensor(30.0),
    )
    assert squash.inv(squash(x)).isinf()
    remembering = pickle.loads(pickle.dumps(squash)).with_cache()
    assert remembering.inv(remembering(x)) is x and remembering == squash != squash.inv


def test_a_transform_or_a_distribution_may_also_be_a_module(fw):
    class Shift(fw.distributions.Transform, fw.nn.Module):
        pass

    class Prior(fw.distributions.Distribution, fw.nn.Module):
        pass

    for module in Shift(), Prior(validate_args=False):
        module.amount = fw.nn.Parameter(fw.ones(1))
        assert list(module.state_dict()) == ["amount"]


def test_a_constraint_can_be_derived_from_the_class_of_another(fw):
    sets = fw.distributions.constraints

    class Root(type(sets.lower_cholesky)):
        pass

    registry = fw.distributions.constraint_registry.ConstraintRegistry()
    registry.register(Root(), lambda constraint: "found")
    assert registry(Root()) == "found" and Root().check(fw.eye(2)) and not Root().check(-fw.eye(2))
    copied = pickle.loads(pickle.dumps(sets.simplex))
    assert isinstance(fw.distributions.biject_to(copied), fw.distributions.StickBreakingTransform)


def test_angles_have_the_circular_moments():
    novatorch.manual_seed(0)
    angles = d.VonMises(3.0, novatorch.tensor([1e-4, 0.7, 500]))
    draws = angles.sample([DRAWS])
    assert draws.abs().max() <= math.pi
    assert array(1 - (draws - 3).cos().mean(0)) == pytest.approx(array(angles.variance), rel=0.07)


def test_the_entropy_of_an_exponential_family_follows_from_its_normalizer():
    class Waiting(d.ExponentialFamily):
        _natural_params, _mean_carrier_measure = (-novatorch.tensor([0.5, 3.0]),), 0

        def _log_normalizer(self, x):
            return -(-x).log()

    assert_same(Waiting([2]).entropy(), d.Exponential(novatorch.tensor([0.5, 3.0])).entropy())


def test_counts_follow_their_generator():
    def drawn(generator):
        rates = novatorch.tensor([0.5, 300]).expand(DRAWS, 2)
        return novatorch.poisson(rates, generator), novatorch.binomial(
            rates.ceil(), rates / 600, generator
        )

    first, again = (drawn(novatorch.Generator().manual_seed(1)) for _ in range(2))
    assert_same(first, again, 0)
    assert array(first[0].var(0)) == pytest.approx([0.5, 300], rel=0.1)
    assert array(first[1].mean(0)) == pytest.approx([0, 150], abs=0.5)


def test_correlations_have_the_spread_of_their_prior(device):
    novatorch.manual_seed(0)
    prior = d.LKJCholesky(4, novatorch.tensor(1.5, device=device))
    roots = prior.sample((4000,))
    assert prior.support.check(roots).all()
    spread = d.utils.tril_matrix_to_vec(roots @ roots.mT, -1).var(0)
    assert spread.tolist() == pytest.approx([1 / (2 * 1.5 + 3)] * 6, rel=0.1)


@pytest.mark.parametrize("logit", [-200, 0, 3, 200])
def test_a_continuous_bernoulli_is_drawn_around_its_mean(device, logit):
    novatorch.manual_seed(0)
    p = d.ContinuousBernoulli(logits=novatorch.tensor(float(logit), device=device))
    draws = p.rsample((4000,))
    assert abs(draws.mean() - p.mean) < 0.07 * p.stddev and p.log_prob(draws).isfinite().all()
