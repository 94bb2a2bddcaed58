from parity import Case, Input, given, integers, uniform

SHAPE = (3, 5)
PROBABILITIES = uniform(SHAPE, 0.05, 0.95)
SIGNS = Input((3,), lambda rng, shape: rng.choice([-1.0, 1.0], shape), "float32")
SIGNS_AND_ZERO = given([1, 0, -1], "int64")
CLASSES = given([0, 4, -100], "int64")
WEIGHTS = Input((5,), lambda rng, shape: rng.uniform(0.5, 2, shape))

LOSSES = {  # name: (function, inputs, keywords)
    "mse": ("mse_loss", [SHAPE, SHAPE], {}),
    "mse-broadcast": ("mse_loss", [SHAPE, (3, 1)], {}),
    "l1": ("l1_loss", [SHAPE, SHAPE], {}),
    "smooth_l1": ("smooth_l1_loss", [SHAPE, SHAPE], {"beta": 0.7}),
    "smooth_l1-sharp": ("smooth_l1_loss", [SHAPE, SHAPE], {"beta": 0}),
    "huber": ("huber_loss", [SHAPE, SHAPE], {"delta": 0.7}),
    "kl_div": ("kl_div", [SHAPE, PROBABILITIES], {}),
    "kl_div-log": ("kl_div", [SHAPE, SHAPE], {"log_target": True}),
    "bce": ("binary_cross_entropy", [PROBABILITIES, PROBABILITIES], {}),
    "bce_with_logits": ("binary_cross_entropy_with_logits", [SHAPE, PROBABILITIES], {}),
    "nll": ("nll_loss", [SHAPE, CLASSES], {}),
    "nll-single": ("nll_loss", [(5,), integers((), 0, 5)], {}),
    "nll-spatial": ("nll_loss", [(2, 5, 3, 4), integers((2, 3, 4), -1, 5)], {"ignore_index": -1}),
    "cross_entropy": ("cross_entropy", [SHAPE, CLASSES], {"label_smoothing": 0.1}),
    "gaussian_nll": (
        "gaussian_nll_loss",
        [SHAPE, SHAPE, uniform((3,), 0.1, 1)],
        {"full": True, "eps": 0.3},
    ),
    "poisson_nll": ("poisson_nll_loss", [SHAPE, uniform(SHAPE, 0.1, 5)], {"full": True}),
    "poisson_nll-rates": ("poisson_nll_loss", [PROBABILITIES, PROBABILITIES], {"log_input": False}),
    "multilabel_soft_margin": ("multilabel_soft_margin_loss", [SHAPE, PROBABILITIES], {}),
    "multilabel_soft_margin-bytes": (
        "multilabel_soft_margin_loss",
        [SHAPE, integers(SHAPE, 0, 2, "uint8")],
        {},
    ),
    "soft_margin": ("soft_margin_loss", [(3,), SIGNS], {}),
    "hinge_embedding": ("hinge_embedding_loss", [(3,), SIGNS], {"margin": 0.5}),
    "hinge_embedding-zero": ("hinge_embedding_loss", [(3,), SIGNS_AND_ZERO], {"margin": 2.0}),
    "margin_ranking": ("margin_ranking_loss", [(3,), (3,), SIGNS], {"margin": 0.5}),
    "cosine_embedding": ("cosine_embedding_loss", [SHAPE, SHAPE, SIGNS], {"margin": -0.2}),
    "cosine_embedding-zero": (
        "cosine_embedding_loss",
        [SHAPE, SHAPE, SIGNS_AND_ZERO],
        {"margin": -1.0},
    ),
    "multi_margin-single": ("multi_margin_loss", [(5,), integers((1,), 0, 5)], {}),
    "triplet_margin": ("triplet_margin_loss", [SHAPE] * 3, {"swap": True, "margin": 2.0}),
}


def every_reduction(name, inputs, keywords):
    def run(fw, x, *others):
        others = [y.to(x.dtype) if y.is_floating_point() else y for y in others]
        loss = getattr(fw.nn.functional, name)
        return [loss(x, *others, reduction=how, **keywords) for how in ("mean", "sum", "none")]

    return Case(run, *inputs, skip="int64", tolerance=2)


def weighted(name, keyword, *inputs):
    def run(fw, x, target, weight):
        return getattr(fw.nn.functional, name)(x, target, **{keyword: weight.detach()})

    return Case(run, *inputs, skip="int64")


def with_fixed_target(name, x, target, **keywords):
    def run(fw, x, target):
        return getattr(fw.nn.functional, name)(x, target.detach(), **keywords)

    # In float64, PyTorch's limit on a saturated gradient is 1e12 rounded to float32.
    return Case(run, x, target, skip="int64 bfloat16 float64")


def ctc(targets, steps, lengths, **keywords):
    # PyTorch's gradient is right only once it has passed back through log_softmax.
    def run(fw, x):
        labels = fw.tensor(targets, device=x.device)
        return fw.nn.functional.ctc_loss(x.log_softmax(-1), labels, steps, lengths, **keywords)

    return Case(run, (6, 3, 4), skip="int64 bfloat16 empty 0-d")


def several_labels(fw, x, target):
    each = fw.nn.MultiLabelMarginLoss(reduction="none")
    return (
        each(x, target),
        each(x[0], target[0]),
        fw.nn.functional.multilabel_margin_loss(x, target),
    )


CASES = {
    "multi_margin": Case(
        lambda fw, x, t: fw.nn.functional.multi_margin_loss(
            x, t, 2, 0.5, x.new_tensor([1, -0.5, 2, 0.25, 3]), reduction="none"
        ),
        *((3, 5), integers((3,), 0, 5)),
        skip="int64 empty",
    ),
    "ctc-padded": ctc([[1, 1, 2], [3, 0, 0], [0, 0, 0]], [6, 4, 2], [3, 1, 0]),
    "ctc-joined": ctc(
        [0, 1, 0, 2, 2, 1], [5, 2, 6], [3, 2, 1], blank=3, reduction="none", zero_infinity=True
    ),
    **{name: every_reduction(*row) for name, row in LOSSES.items()},
    "mse-weight": weighted("mse_loss", "weight", SHAPE, SHAPE, PROBABILITIES),
    "nll-weight": weighted("nll_loss", "weight", SHAPE, CLASSES, WEIGHTS),
    "bce-weight": weighted("binary_cross_entropy", "weight", PROBABILITIES, PROBABILITIES, WEIGHTS),
    "bce_with_logits-weight": weighted(
        "binary_cross_entropy_with_logits", "weight", SHAPE, PROBABILITIES, WEIGHTS
    ),
    "bce_with_logits-pos_weight": weighted(
        "binary_cross_entropy_with_logits", "pos_weight", SHAPE, PROBABILITIES, WEIGHTS
    ),
    "bce-saturated": with_fixed_target(
        "binary_cross_entropy", given([0.0, 1, 0, 1]), given([0.0, 1, 1, 0])
    ),
    "bce_with_logits-large": with_fixed_target(
        "binary_cross_entropy_with_logits", given([-200.0, 200, 0]), given([1.0, 0, 1])
    ),
    "kl_div-zeros": with_fixed_target(
        "kl_div", (2, 2), given([[0.0, 1], [0.5, 0.5]]), reduction="batchmean"
    ),
    "old-flags": with_fixed_target("l1_loss", SHAPE, SHAPE, size_average=False),
    "multilabel_margin": Case(
        several_labels,
        (3, 4),
        given([[3, 0, -1, 1], [-1, 2, 2, 0], [1, 1, 2, 0]], "int64"),
        skip="int64 empty 0-d",
    ),
}
