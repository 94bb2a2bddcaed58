from parity import Case, Input, given, integers, positive, uniform

SHAPE = (3, 4)
SHARES = uniform(SHAPE, 0.1, 0.9)
COINS = Input(SHAPE, lambda rng, shape: rng.integers(0, 2, shape), "int64")


def covariance(fw, x):
    return x @ x.mT + fw.eye(x.shape[-2], dtype=x.dtype, device=x.device)


def simplex(x):
    return x / x.sum(-1, keepdim=True)


def normal_of(matrix):
    return lambda fw, d, loc, x: d.MultivariateNormal(loc, **{matrix: covariance(fw, x)})


FAMILIES = {  # name: (maker, parameters, a value)
    "Normal": (lambda fw, d, *p: d.normal.Normal(*p), [(4,), positive(SHAPE)], SHAPE),
    "LogNormal": (lambda fw, d, *p: d.LogNormal(*p), [SHAPE, SHARES], SHARES),
    "Uniform": (lambda fw, d, high: d.Uniform(-1.0, high + 1), [SHARES], SHARES),
    "Bernoulli": (lambda fw, d, p: d.Bernoulli(p), [SHARES], COINS),
    "Bernoulli-logits": (lambda fw, d, x: d.Bernoulli(logits=x), [SHAPE], COINS),
    "Categorical": (
        lambda fw, d, p: d.categorical.Categorical(p),
        [SHARES],
        integers((2, 3), 0, 4),
    ),
    "Categorical-logits": (lambda fw, d, x: d.Categorical(logits=x), [SHAPE], integers((3,), 0, 4)),
    "Beta": (lambda fw, d, *p: d.Beta(*p), [positive(SHAPE), positive((4,))], SHARES),
    "Gamma": (lambda fw, d, *p: d.Gamma(*p), [uniform(SHAPE, 0.1, 30), positive((4,))], SHARES),
    "Exponential": (lambda fw, d, rate: d.Exponential(rate), [SHARES], SHARES),
    "Dirichlet": (lambda fw, d, a: d.Dirichlet(a), [positive(SHAPE)], SHARES),
    "Independent": (lambda fw, d, x: d.Independent(d.Normal(x, 2.0), 1), [SHAPE], SHAPE),
    "MultivariateNormal": (normal_of("covariance_matrix"), [SHAPE, (4, 4)], (2, 3, 4)),
    "MultivariateNormal-precision": (normal_of("precision_matrix"), [(4,), (4, 4)], SHAPE),
}


def family(name, make, parameters, value):
    def run(fw, x, *inputs):
        d = fw.distributions
        p, q = make(fw, d, *inputs), make(fw, d, *(y * 1.1 for y in inputs))
        x = simplex(x) if name == "Dirichlet" else x.to(inputs[0].dtype)
        moments = [] if "Categorical" in name else [p.mean, p.stddev]
        shapes = p.batch_shape, p.event_shape, p.sample((2,)).shape
        return p.log_prob(x.detach()), p.entropy(), d.kl_divergence(p, q), moments, shapes

    # PyTorch's trigamma, the slope of the entropy, is good to about 1e-9.
    return Case(run, value, *parameters, skip="int64 bfloat16 empty", tolerance=5)


def squashed(fw, x, loc):
    d = fw.distributions
    chain = [d.SigmoidTransform(), d.AffineTransform(0.1, -2.0), d.TanhTransform()]
    return d.TransformedDistribution(d.Normal(loc, 1.0), chain).log_prob(-x)


def quantiles(fw, x, scale):
    normal = fw.distributions.Normal(1.0, scale)
    tails = [fw.special.ndtri(share.detach()) for share in (x * 1e-9, x * 1e-30, x.round(), 9 * x)]
    return normal.cdf(x), normal.icdf(x), fw.special.ndtri(x), tails


def described(make, value, skip=""):
    def run(fw, x, a, b):
        p = make(fw.distributions, a, b)
        facts = [p.log_prob(x.to(a.dtype).detach()), p.sample((2,)).shape]
        facts += [p.mean.detach(), p.variance.detach()]
        for method, arguments in ("entropy", ()), ("cdf", (a,)), ("icdf", (b,)):
            if method in METHODS.get(type(p).__name__, ""):
                facts.append(getattr(p, method)(*arguments))
        return facts

    return Case(
        run, value, positive(SHAPE), SHARES, skip=f"int64 bfloat16 empty 0-d {skip}", tolerance=5
    )


def mixture(d, a, b):
    return d.MixtureSameFamily(d.Categorical(b[:, 0]), d.Independent(d.Normal(a, b), 1))


def divergences(fw, a, b):
    d = fw.distributions
    return [
        d.kl_divergence(make(a, b), make(b, a)) for make in (d.Laplace, lambda x, _: d.Poisson(x))
    ]


def shares(name):
    def run(fw, x, a):
        p = getattr(fw.distributions, name)(x.new_tensor(0.7) if "Relaxed" in name else 5, logits=a)
        value = simplex(x) if "OneHot" in name else x if "Relaxed" in name else x.new_tensor(TALLY)
        return p.log_prob(value.detach()), p.sample((2,)).shape, p.batch_shape, p.event_shape

    return Case(run, SHARES, SHAPE, skip="int64 bfloat16 empty 0-d", tolerance=5)


def wishart(fw, df, x, y):
    p = fw.distributions.Wishart(df + 3, covariance(fw, x))
    check = fw.distributions.constraints.positive_definite.check
    checks = (
        check(fw.stack([covariance(fw, x), -covariance(fw, x)])),
        check(covariance(fw, x).tril()),
    )
    return p.log_prob(covariance(fw, y).detach()), p.mean, p.variance, p.rsample([2]).shape, checks


def affine_of_vectors(fw, x, loc, scale):
    d = fw.distributions
    affine = d.AffineTransform(loc, scale, event_dim=1)
    bases = d.Normal(loc, 2.0), d.Independent(d.Normal(loc, 2.0), 1)
    results = [d.TransformedDistribution(base, [affine]) for base in bases]
    return [(p.log_prob(x), p.batch_shape, p.event_shape, p.sample([2]).shape) for p in results]


NUMBERS = {  # from two parameters between 0 and 1
    "Beta": lambda d, a, b: d.Beta(3 * a, 3 * b),
    "ContinuousBernoulli": lambda d, a, b: d.ContinuousBernoulli(a),
    "Exponential": lambda d, a, b: d.Exponential(a),
    "Gamma": lambda d, a, b: d.Gamma(3 * a, b),
    "Gumbel": lambda d, a, b: d.Gumbel(a, b + 1),
    "Laplace": lambda d, a, b: d.Laplace(a, b),
    "Normal": lambda d, a, b: d.Normal(a, b),
    "Pareto": lambda d, a, b: d.Pareto(a, 2 + b),
    "Uniform": lambda d, a, b: d.Uniform(a - 0.3, a + b / 2),
}
# PyTorch has no formula for these, nor for most with Laplace's as the second.
UNKNOWN = {
    *((p, "Gumbel") for p in ("Beta", "ContinuousBernoulli", "Laplace", "Pareto")),
    *(("ContinuousBernoulli", q) for q in ("Beta", "Gamma")),
    *((p, "Laplace") for p in NUMBERS if p not in ("Laplace", "Normal")),
}


def between_families(fw, a, b):
    d = fw.distributions
    pairs = [(p, q) for p in NUMBERS for q in NUMBERS if (p, q) not in UNKNOWN]
    return [d.kl_divergence(NUMBERS[p](d, a, b), NUMBERS[q](d, b, a)) for p, q in pairs]


def rarer_divergences(fw, a, b):
    d = fw.distributions

    def vectors(a, b):
        low_rank = d.LowRankMultivariateNormal(a, fw.stack([a, b], -1), b)
        return low_rank, d.MultivariateNormal(b[0], covariance(fw, a.mT).expand(3, 4, 4))

    pairs = [(p, q) for p in vectors(a, b) for q in vectors(b, a)]
    pairs += [(d.Cauchy(a, b), d.Cauchy(b, a)), (d.Geometric(a), d.Geometric(b))]
    pairs += [(d.Binomial(5, a), d.Binomial(5, b)), (d.Bernoulli(a), d.Poisson(b))]
    pairs += [(d.HalfNormal(a), d.HalfNormal(b)), (d.OneHotCategorical(a), d.OneHotCategorical(b))]
    return [d.kl_divergence(*pair) for pair in pairs]


def rarer_facts(fw, a, b):
    d, temperature = fw.distributions, a.new_tensor(0.7)
    root = d.CorrCholeskyTransform()(a[:, :3] - 0.5)
    triangle = d.utils.vec_to_tril_matrix(a[:, :3], -1)
    scatter = d.Wishart(a[0, 0] + 5, covariance(fw, b))
    return (
        d.LKJCholesky(3, 3 * b[:, 0]).log_prob(root),
        d.relaxed_bernoulli.LogitRelaxedBernoulli(temperature, a).log_prob(b),
        d.relaxed_categorical.ExpRelaxedCategorical(temperature, a).log_prob(b.log_softmax(-1)),
        d.Multinomial(4, a).entropy(),
        (scatter.entropy(), scatter.mode, scatter.precision_matrix),
        (triangle, d.utils.tril_matrix_to_vec(triangle)),
        mixture(d, a, b).support.check(a),
    )


TALLY = [2, 0, 1, 2]
COUNTS = integers(SHAPE, 0, 6)
METHODS = {
    **dict.fromkeys(["Laplace", "Cauchy", "Gumbel", "GeneralizedPareto"], "entropy cdf icdf"),
    **dict.fromkeys(["StudentT", "Pareto", "Geometric"], "entropy"),
}
CASES = {
    "Laplace": described(lambda d, a, b: d.Laplace(b, a), SHAPE),
    "Cauchy": described(lambda d, a, b: d.Cauchy(b, a), SHAPE),
    "Gumbel": described(lambda d, a, b: d.Gumbel(b, a), SHAPE),
    "StudentT": described(lambda d, a, b: d.StudentT(a, 1.0, b), SHAPE),
    "Pareto": described(lambda d, a, b: d.Pareto(b, a), uniform(SHAPE, 1, 5)),
    "GeneralizedPareto": described(
        lambda d, a, b: d.GeneralizedPareto(-b, a + 3, b - 0.5), SHARES, "float64"
    ),  # which PyTorch refuses
    "ContinuousBernoulli": Case(
        lambda fw, x, logits: [
            (p.log_prob(x), p.cdf(x), p.icdf(x), p.mean, p.variance, p.entropy())
            for p in [fw.distributions.ContinuousBernoulli(logits=logits)]
        ],
        SHARES,
        given([-4, -0.09, 0.08, 2.5]),
        skip="int64 bfloat16 empty float32 strided",  # PyTorch's formulas cancel near 0
        tolerance=1000,
    ),
    "between-families": Case(
        between_families,
        SHARES,
        SHARES,
        skip="int64 bfloat16 empty 0-d",
        gradient=False,
        tolerance=5,
    ),
    "rarer-divergences": Case(
        rarer_divergences, SHARES, SHARES, skip="int64 bfloat16 empty 0-d", tolerance=10
    ),
    "rarer-facts": Case(rarer_facts, SHARES, SHARES, skip="int64 bfloat16 empty 0-d", tolerance=10),
    "Poisson": described(lambda d, a, b: d.Poisson(a), COUNTS),
    "Binomial": described(lambda d, a, b: d.Binomial(7, b), COUNTS),
    "Geometric": described(lambda d, a, b: d.Geometric(logits=a), COUNTS),
    "NegativeBinomial": described(lambda d, a, b: d.NegativeBinomial(a, b), COUNTS),
    "Multinomial": shares("Multinomial"),
    "RelaxedBernoulli": shares("RelaxedBernoulli"),
    "RelaxedOneHotCategorical": shares("RelaxedOneHotCategorical"),
    "Wishart": Case(
        wishart, positive((2,)), (3, 3), (3, 3), skip="int64 bfloat16 empty 0-d", tolerance=5
    ),
    "affine-vectors": Case(affine_of_vectors, SHAPE, SHAPE, SHARES, skip="int64 bfloat16"),
    "MixtureSameFamily": described(mixture, SHAPE),
    "divergences": Case(divergences, SHARES, positive(SHAPE), skip="int64 bfloat16"),
    **{name: family(name, *row) for name, row in FAMILIES.items()},
    "transformed": Case(squashed, SHARES, SHAPE, skip="int64 bfloat16"),
    "quantiles": Case(quantiles, SHARES, SHARES, skip="int64 bfloat16"),
}
