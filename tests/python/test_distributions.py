"""Samples have the right moments and gradients. parity/distributions.py checks the formulas."""

import math

import pytest

import novatorch
from novatorch import distributions as d
from twins import array

DRAWS = 4000
FAMILIES = {  # each from two positive parameters
    "Normal": lambda p: d.Normal(*p),
    "Uniform": lambda p: d.Uniform(*p),
    "Beta": lambda p: d.Beta(*p),
    "Gamma": lambda p: d.Gamma(*p),
    "Exponential": lambda p: d.Exponential(p),
    "Dirichlet": lambda p: d.Dirichlet(p),
    "LogNormal": lambda p: d.LogNormal(*p / 8),
    "Laplace": lambda p: d.Laplace(*p),
    "Gumbel": lambda p: d.Gumbel(*p),
    "StudentT": lambda p: d.StudentT(p[1] + 8, *p),
    "Poisson": lambda p: d.Poisson(p * p.new_tensor([1, 5000])),
    "Binomial": lambda p: d.Binomial(p.new_tensor([3, 100000]), logits=p),
    "Geometric": lambda p: d.Geometric(p / 4),
    "NegativeBinomial": lambda p: d.NegativeBinomial(p * 3, logits=p),
    "Multinomial": lambda p: d.Multinomial(6, p),
    "Wishart": lambda p: d.Wishart(p[1] + 2, p.diag() + 0.3),
    "Mixture": lambda p: d.MixtureSameFamily(d.Categorical(p), d.Normal(3 * p, p)),
    "Bernoulli": lambda p: d.Bernoulli(logits=p),
    "OneHotCategorical": lambda p: d.OneHotCategorical(p),
    "MultivariateNormal": lambda p: d.MultivariateNormal(p, p.diag() + 0.3),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_samples_follow_the_distribution(name, device):
    novatorch.manual_seed(0)
    parameters = novatorch.tensor([0.4, 2.0], device=device, requires_grad=True)
    distribution = FAMILIES[name](parameters)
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
    with pytest.raises(NotImplementedError, match="Normal and q type Beta"):
        d.kl_divergence(d.Normal(0.0, 1.0), d.Beta(1.0, 1.0))


def test_a_transform_that_broadcasts_gets_a_draw_for_each_element():
    shifted = d.TransformedDistribution(
        d.Normal(0.0, 1.0), d.AffineTransform(novatorch.zeros(3), 1)
    )
    assert shifted.batch_shape == (3,)
    assert len(set(shifted.sample((2,)).flatten().tolist())) == 6
