"""Each layer has PyTorch's state, and from the same state its outputs and gradients."""

import re
import warnings
from functools import partial

import numpy as np
import pytest

import novatorch
from novatorch import nn
from twins import array, assert_same, normal, to_novatorch


def on(*shapes, **keywords):
    """Call the layer on normal values of these shapes. A list stands for those very values."""

    def run(layer, draw, given):
        def convert(value):
            return (
                given(value)
                if isinstance(value, list)
                else draw(*value)
                if isinstance(value, tuple)
                else value
            )

        return layer(
            *map(convert, shapes), **{name: convert(value) for name, value in keywords.items()}
        )

    return run


def self_attention(**keywords):
    return lambda layer, draw, given: on(*[draw(3, 2, 8)] * 3, **keywords)(layer, draw, given)


def lstm_with_state(layer, draw, given):
    return layer(draw(2, 5, 3), (draw(4, 2, 2), draw(4, 2, 4)))


def packed(layer, draw, given):
    rnn = (nn if isinstance(layer, nn.Module) else pytest.importorskip("torch").nn).utils.rnn
    output, state = layer(rnn.pack_padded_sequence(draw(5, 3, 3), [2, 4, 3], enforce_sorted=False))
    return tuple(output), rnn.pad_packed_sequence(output, True, -1.0, total_length=6), state


def twice(layer, draw, given):
    return layer(draw(2, 4)), layer(draw(2, 4)), layer.eval()(draw(2, 4))


def make(name, *args, **kwargs):
    return lambda nn: getattr(nn, name)(*args, **kwargs)


def encoder(nn, **keywords):
    return nn.TransformerEncoder(
        nn.TransformerEncoderLayer(8, 2, 16, 0.0, **keywords), 2, enable_nested_tensor=False
    )


PADDING = [[False, False, True], [False, False, False]]
CAUSAL = np.triu(np.ones((3, 3), bool), 1).tolist()
IDS, OFFSETS = [1, 4, 0, 1, 2, 2], [0, 2, 2, 5]
ONE_INPUT = {
    "ReLU": (),
    "ReLU6": (),
    "SiLU": (),
    "Mish": (),
    "SELU": (),
    "Sigmoid": (),
    "Tanh": (),
    "LogSigmoid": (),
    "Softsign": (),
    "Tanhshrink": (),
    "Hardsigmoid": (),
    "Hardswish": (),
    "GELU": ("tanh",),
    "ELU": (0.5,),
    "CELU": (0.5,),
    "LeakyReLU": (0.2,),
    "Hardtanh": (-0.5, 0.5),
    "Threshold": (0.1, 2.0),
    "Softplus": (2.0, 3.0),
    "Hardshrink": (0.3,),
    "Softshrink": (0.3,),
    "Softmax": (1,),
    "LogSoftmax": (-1,),
    "Softmin": (0,),
    "Softmax2d": (),
    "GLU": (),
    "PReLU": (4,),
    "Identity": (1,),
    "Flatten": (),
    "Unflatten": (1, (2, 2)),
    "PixelShuffle": (2,),
    "PixelUnshuffle": (2,),
    "ChannelShuffle": (2,),
    "LocalResponseNorm": (2, 0.5),
    "SyncBatchNorm": (4,),
    "Unfold": (2, 1, 1, 2),
    "Linear": (6, 3),
    "LayerNorm": ((2, 6),),
    "RMSNorm": (6,),
    "Dropout": (0.0,),
    "Dropout2d": (1.0,),
}
TWO_INPUTS = [
    "MSELoss",
    "L1Loss",
    "SmoothL1Loss",
    "HuberLoss",
    "MultiLabelSoftMarginLoss",
    "CosineSimilarity",
    "PairwiseDistance",
]
LAYERS = {
    **{name: (make(name, *args), on((3, 4, 2, 6))) for name, args in ONE_INPUT.items()},
    **{name: (make(name), on((3, 4), (3, 4))) for name in TWO_INPUTS},
    "MultiMarginLoss": (make("MultiMarginLoss"), on((2, 3), [2, 0])),
    "TripletMarginWithDistanceLoss": (
        make("TripletMarginWithDistanceLoss", swap=True),
        on(*[(3, 4)] * 3),
    ),
    "Fold": (make("Fold", (3, 3), 2), on((2, 8, 4))),
    "MaxUnpool2d": (make("MaxUnpool2d", 2), on((1, 1, 2), [[[4, 3]]])),
    "SyncBatchNorm-converted": (
        lambda nn: nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(nn.BatchNorm1d(4))),
        on((5, 4)),
    ),
    "GaussianNLLLoss": (make("GaussianNLLLoss"), on((2, 3), (2, 3), 0.5)),
    "PoissonNLLLoss": (make("PoissonNLLLoss"), on((2,), [3.0, 0.0])),
    "CTCLoss": (
        make("CTCLoss"),
        lambda loss, draw, given: loss(draw(5, 3).log_softmax(1), given([1, 2]), (5,), (2,)),
    ),
    "Bilinear": (make("Bilinear", 3, 4, 5), on((2, 3), (2, 4))),
    "Linear-no-bias": (make("Linear", in_features=3, out_features=2, bias=False), on((3,))),
    "LayerNorm-no-bias": (make("LayerNorm", 4, bias=False), on((3, 4))),
    "LayerNorm-plain": (make("LayerNorm", 4, elementwise_affine=False), on((3, 4))),
    "Embedding": (make("Embedding", 5, 3, padding_idx=1, max_norm=1.0), on(IDS)),
    **{
        f"EmbeddingBag-{mode}": (
            make("EmbeddingBag", 5, 3, mode=mode, padding_idx=4),
            on(IDS, OFFSETS),
        )
        for mode in ("sum", "mean", "max")
    },
    "EmbeddingBag-rows": (
        make("EmbeddingBag", 5, 3, mode="sum"),
        on([IDS[:3], IDS[3:]], per_sample_weights=(2, 3)),
    ),
    "EmbeddingBag-last-offset": (
        make("EmbeddingBag", 5, 3, include_last_offset=True),
        on(IDS, [0, 2, 6]),
    ),
    "CrossEntropyLoss": (
        make("CrossEntropyLoss", ignore_index=-1, label_smoothing=0.1),
        on((3, 4), [1, -1, 3]),
    ),
    "NLLLoss": (make("NLLLoss", reduction="sum"), on((3, 4), [1, 0, 3])),
    "KLDivLoss": (make("KLDivLoss", reduction="batchmean", log_target=True), on((3, 4), (3, 4))),
    "BCELoss": (
        make("BCELoss", reduce=False),
        lambda loss, draw, given: loss(draw(2).sigmoid(), given([0.0, 1.0])),
    ),
    "BCEWithLogitsLoss": (make("BCEWithLogitsLoss"), on((2,), [0.0, 1.0])),
    "SoftMarginLoss": (make("SoftMarginLoss"), on((2,), [-1.0, 1.0])),
    "HingeEmbeddingLoss": (make("HingeEmbeddingLoss"), on((2,), [-1.0, 1.0])),
    "MarginRankingLoss": (make("MarginRankingLoss", 1.0), on((2,), (2,), [-1.0, 1.0])),
    "CosineEmbeddingLoss": (make("CosineEmbeddingLoss"), on((2, 3), (2, 3), [-1.0, 1.0])),
    "TripletMarginLoss": (make("TripletMarginLoss"), on((2, 3), (2, 3), (2, 3))),
    "RNN": (make("RNN", 3, 4, 2, nonlinearity="relu", bias=False), on((5, 2, 3))),
    "RNN-unbatched": (make("RNN", 3, 4), on((5, 3), (1, 4))),
    "GRU": (make("GRU", 3, 4, 2, batch_first=True, bidirectional=True), on((2, 5, 3), (4, 2, 4))),
    "GRU-packed": (make("GRU", 3, 4), packed),
    "LSTM": (make("LSTM", 3, 4), on((5, 2, 3))),
    "LSTM-projected": (
        make("LSTM", 3, 4, 2, True, True, bidirectional=True, proj_size=2),
        lstm_with_state,
    ),
    "LSTM-packed": (make("LSTM", 3, 4, 2, bidirectional=True), packed),
    "RNNCell": (make("RNNCell", 3, 4), on((2, 3), (2, 4))),
    "GRUCell": (make("GRUCell", 3, 4, bias=False), on((3,))),
    "LSTMCell": (make("LSTMCell", 3, 4), on((2, 3))),
    "attention": (
        make("MultiheadAttention", 8, 2),
        self_attention(attn_mask=CAUSAL, key_padding_mask=PADDING),
    ),
    "attention-fused": (
        make("MultiheadAttention", 8, 2),
        self_attention(attn_mask=CAUSAL, is_causal=True, need_weights=False),
    ),
    "attention-extra-keys": (
        make("MultiheadAttention", 8, 2, add_bias_kv=True, add_zero_attn=True),
        self_attention(key_padding_mask=PADDING, average_attn_weights=False),
    ),
    "attention-cross": (
        make("MultiheadAttention", 8, 2, kdim=5, vdim=6, batch_first=True, bias=False),
        on((2, 4, 8), (2, 3, 5), (2, 3, 6), attn_mask=(4, 4, 3), need_weights=False),
    ),
    "attention-unbatched": (
        make("MultiheadAttention", 8, 2),
        on((4, 8), (3, 8), (3, 8), PADDING[0]),
    ),
    "encoder": (encoder, on((3, 2, 8), CAUSAL, PADDING)),
    "encoder-norm-first": (
        partial(encoder, activation="gelu", norm_first=True, batch_first=True),
        on((2, 3, 8)),
    ),
    "Transformer": (
        make("Transformer", 8, 2, 1, 2, 16, 0.0, batch_first=True),
        on((2, 3, 8), (2, 3, 8), tgt_mask=CAUSAL, memory_key_padding_mask=PADDING),
    ),
    "weight_norm": (lambda nn: nn.utils.weight_norm(nn.Linear(4, 3)), twice),
    "weight_norm-whole": (lambda nn: nn.utils.weight_norm(nn.Linear(4, 3), dim=None), twice),
    "spectral_norm": (lambda nn: nn.utils.spectral_norm(nn.Linear(4, 3)), twice),
    "parametrized-weight_norm": (
        lambda nn: nn.utils.parametrizations.weight_norm(nn.Linear(4, 3), dim=1),
        twice,
    ),
    "parametrized-spectral_norm": (
        lambda nn: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 3)),
        twice,
    ),
    "parametrized": (
        lambda nn: nn.utils.parametrize.register_parametrization(
            nn.Linear(4, 3), "weight", nn.Tanh()
        ),
        twice,
    ),
}


def tensors_in(value):
    if isinstance(value, tuple):
        return [x for item in value for x in tensors_in(item)]
    return [] if value is None else [value]


def observe(fw, layer, run, device):
    inputs = []

    def draw(*shape):
        inputs.append(normal(fw, *shape, seed=len(inputs), device=device).requires_grad_())
        return inputs[-1]

    outputs = run(layer, draw, partial(fw.tensor, device=device))
    differentiable = [y for y in tensors_in(outputs) if y.requires_grad]
    sum((y * normal(fw, *y.shape, seed=9, device=device)).sum() for y in differentiable).backward()
    gradients = {name: parameter.grad for name, parameter in layer.named_parameters()}
    return outputs, [x.grad for x in inputs], gradients, layer.state_dict()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", LAYERS)
def test_layer(name, device, torch):
    build, run = LAYERS[name]
    torch.manual_seed(0)
    ours, theirs = build(nn), build(torch.nn)
    for parameter in theirs.parameters():  # so that no bias is 0 and no gain 1
        parameter.data += 0.1 * torch.randn_like(parameter)
    ours.to(device).load_state_dict(to_novatorch(theirs.state_dict()))
    assert_same(observe(novatorch, ours, run, device), observe(torch, theirs, run, "cpu"), 2e-4)
    # Older releases print fewer of a norm's arguments.
    if name in ONE_INPUT and torch.__version__ >= "2.13":
        assert repr(ours) == repr(theirs)


@pytest.mark.parametrize(
    "name", [name for name in LAYERS if not re.search("(weight|spectral)_norm|parametrized", name)]
)
def test_a_whole_layer_that_pytorch_saved_loads(name, torch, tmp_path):
    build, run = LAYERS[name]
    with warnings.catch_warnings(action="ignore"):
        torch.save(theirs := build(torch.nn), tmp_path / "layer.pt")
        ours = novatorch.load(tmp_path / "layer.pt", weights_only=False)
        want = observe(torch, theirs, run, "cpu")
        assert_same(observe(novatorch, ours, run, "cpu"), want, 2e-4)


@pytest.mark.parametrize(
    "name,args",
    [
        ("Linear", (200, 300)),
        ("Bilinear", (30, 20, 300)),
        ("Embedding", (99, 99)),
        ("LSTM", (30, 300)),
        ("MultiheadAttention", (128, 2)),
    ],
)
def test_first_values_are_spread_as_in_pytorch(name, args, torch):
    novatorch.manual_seed(0)
    torch.manual_seed(0)
    pairs = zip(
        getattr(nn, name)(*args).parameters(),
        getattr(torch.nn, name)(*args).parameters(),
        strict=True,
    )
    for ours, theirs in pairs:
        assert array(ours).std() == pytest.approx(array(theirs).std(), rel=0.1)


INITIALISERS = {
    "uniform_": {"a": -1, "b": 3},
    "normal_": {"mean": 2, "std": 0.5},
    "constant_": {"val": 3},
    "ones_": {},
    "zeros_": {},
    "trunc_normal_": {"mean": 0.5, "std": 2, "a": -1, "b": 1.5},
    "xavier_uniform_": {"gain": 2},
    "xavier_normal_": {},
    "kaiming_uniform_": {"a": 2},
    "kaiming_normal_": {"mode": "fan_out", "nonlinearity": "relu"},
    "orthogonal_": {"gain": 3},
    "dirac_": {"groups": 2},
}


@pytest.mark.parametrize("name", INITIALISERS)
def test_initialiser(name, device, torch):
    novatorch.manual_seed(0)
    torch.manual_seed(0)
    weight = nn.Parameter(novatorch.empty(40, 30, 3, 4, device=device))
    assert getattr(nn.init, name)(weight, **INITIALISERS[name]) is weight
    want = array(getattr(torch.nn.init, name)(torch.empty(40, 30, 3, 4), **INITIALISERS[name]))
    shares = [0.02, 0.25, 0.5, 0.75, 0.98]
    np.testing.assert_allclose(
        np.quantile(array(weight), shares), np.quantile(want, shares), atol=0.12 * want.std()
    )
    if name == "dirac_":
        np.testing.assert_array_equal(array(weight), want)
    if name == "orthogonal_":
        rows = array(weight).reshape(40, -1)
        np.testing.assert_allclose(rows @ rows.T, 9 * np.eye(40), atol=1e-4)


def test_gains_and_fans(torch):
    for arguments in (
        ("linear",),
        ("tanh",),
        ("relu",),
        ("selu",),
        ("leaky_relu",),
        ("leaky_relu", 0.3),
    ):
        assert nn.init.calculate_gain(*arguments) == torch.nn.init.calculate_gain(*arguments)
    assert nn.init._calculate_fan_in_and_fan_out(novatorch.empty(2, 3, 4, 5)) == (60, 40)


def test_channel_dropout_treats_a_channel_alike_and_only_in_training(device):
    novatorch.manual_seed(0)
    layer, x = nn.Dropout2d(0.25), novatorch.ones(20, 50, 2, 2, device=device)
    y = array(layer(x))
    assert (y == y[:, :, :1, :1]).all()
    assert np.unique(y).tolist() == pytest.approx([0, 4 / 3])
    assert y.mean() == pytest.approx(1, abs=0.06)
    assert layer.eval()(x) is x


def test_alpha_dropout_keeps_mean_and_variance(device):
    novatorch.manual_seed(0)
    y = array(nn.AlphaDropout(0.3)(normal(novatorch, 20000, device=device)))
    assert (y.mean(), y.std()) == pytest.approx((0, 1), abs=0.03)


def test_feature_alpha_dropout_saturates_whole_channels(device):
    novatorch.manual_seed(0)
    y = nn.FeatureAlphaDropout(0.3)(normal(novatorch, 50, 60, 4, device=device))
    assert array(y.std(2) == 0).mean() == pytest.approx(0.3, abs=0.03)
    assert (y.mean().item(), y.std().item()) == pytest.approx((0, 1), abs=0.05)


@pytest.mark.parametrize("inplace", [False, True])
def test_rrelu_draws_a_slope_for_each_negative_value(device, inplace):
    novatorch.manual_seed(0)
    x = normal(novatorch, 2000, device=device).requires_grad_()
    y = nn.RReLU(0.1, 0.3, inplace)(x * 1)
    y.sum().backward()
    assert array(x.grad) == pytest.approx(array(y / x), rel=1e-5)
    assert (x.grad[x > 0] == 1).all()
    assert np.quantile(array(x.grad[x < 0]), [0, 0.5, 1]) == pytest.approx(
        [0.1, 0.2, 0.3], abs=0.01
    )


def test_hard_gumbel_softmax_draws_by_the_probabilities(device):
    novatorch.manual_seed(0)
    logits = novatorch.tensor([0.1, 0.6, 0.3], device=device).log().expand(4000, 3)
    draws = array(nn.functional.gumbel_softmax(logits, tau=0.5, hard=True))
    assert np.unique(draws).tolist() == [0, 1]
    assert draws.mean(0) == pytest.approx([0.1, 0.6, 0.3], abs=0.03)


@pytest.mark.parametrize(
    "keywords", [{}, {"batch_first": True, "padding_value": 7.0, "padding_side": "left"}]
)
def test_pad_sequence(keywords, torch):
    def run(fw):
        sequences = [normal(fw, length, 2, seed=length) for length in (2, 4, 1)]
        rnn = fw.nn.utils.rnn
        return rnn.pad_sequence(sequences, **keywords), rnn.unpack_sequence(
            rnn.pack_sequence(sequences, False)
        )

    assert_same(run(novatorch), run(torch))


@pytest.mark.parametrize("name", ["weight_norm", "spectral_norm"])
def test_removing_a_norm_keeps_the_result(name):
    x = normal(novatorch, 2, 4)
    for apply, remove in (
        (getattr(nn.utils, name), getattr(nn.utils, f"remove_{name}")),
        (
            getattr(nn.utils.parametrizations, name),
            partial(nn.utils.parametrize.remove_parametrizations, tensor_name="weight"),
        ),
    ):
        layer = apply(nn.Linear(4, 3)).eval()
        before = layer(x)
        assert_same(remove(layer)(x), before)
        assert type(layer) is nn.Linear
        assert (
            sorted(dict(layer.named_parameters()))
            == sorted(layer.state_dict())
            == ["bias", "weight"]
        )


def test_from_pretrained_freezes_the_given_values():
    values = normal(novatorch, 4, 2)
    table = nn.Embedding.from_pretrained(values, padding_idx=0)
    assert not table.weight.requires_grad
    assert_same(table(novatorch.tensor([0, 3])), values[[0, 3]])


def test_focal_loss_follows_its_formula(device, torch):
    alpha, labels = [0.5, 1.0, 2.0], [2, 0, -100, 1]
    theirs = normal(torch, 4, 3).requires_grad_()
    entropy = torch.nn.functional.cross_entropy(theirs, torch.tensor(labels), reduction="none")
    want = (torch.tensor([2.0, 0.5, 0, 1]) * (1 - (-entropy).exp()) ** 2 * entropy).sum() / 3
    ours = normal(novatorch, 4, 3, device=device).requires_grad_()
    got = novatorch.FocalLoss(alpha).to(device)(
        ours, novatorch.tensor(labels, device=device).float()
    )
    got.backward()
    want.backward()
    assert_same([got, ours.grad], [want, theirs.grad])


def test_class_labels_may_be_whole_floats():
    logits, loss = normal(novatorch, 2, 3), novatorch.CrossEntropyLoss()
    assert loss(logits, novatorch.tensor([2.0, 0.0])) == loss(logits, novatorch.tensor([2, 0]))
    with pytest.raises(ValueError, match=r"whole numbers.*0\.5"):
        loss(logits, novatorch.tensor([2.0, 0.5]))


@pytest.mark.parametrize("dtype", ["uint8", "bool", "int64"])
@pytest.mark.parametrize(
    "name", ["BCELoss", "BCEWithLogitsLoss", "HingeEmbeddingLoss", "SoftMarginLoss", "L1Loss"]
)
def test_labels_of_zero_and_one_count_alike_in_any_dtype(name, dtype, device):
    loss = getattr(nn, name)(reduction="none")
    x, labels = (novatorch.tensor(values, device=device) for values in ([0.3, 0.6], [0.0, 1.0]))
    got = loss(x, labels.to(getattr(novatorch, dtype)))
    np.testing.assert_allclose(array(got), array(loss(x, labels)), rtol=1e-6)


def test_ids_past_the_last_offset_belong_to_no_bag():
    ids, offsets = novatorch.arange(4), novatorch.tensor([0, 1, 3])
    bags = novatorch.nn.functional.embedding_bag(
        ids, ids.float().view(4, 1), offsets, mode="sum", include_last_offset=True
    )
    assert bags.tolist() == [[0.0], [3.0]]


FUSED_PAIRS = {
    "conv": (lambda nn: (nn.Conv2d(4, 6, 3, groups=2), nn.BatchNorm2d(6)), (2, 4, 5, 5)),
    "conv-bare": (
        lambda nn: (nn.Conv1d(4, 6, 3, bias=False), nn.BatchNorm1d(6, affine=False)),
        (2, 4, 5),
    ),
    "conv-transposed": (lambda nn: (nn.ConvTranspose1d(4, 6, 3), nn.BatchNorm1d(6)), (2, 4, 5)),
    "linear": (lambda nn: (nn.Linear(4, 6), nn.BatchNorm1d(6)), (2, 4)),
    "linear-bare": (lambda nn: (nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6)), (2, 4)),
}


@pytest.mark.parametrize("name", FUSED_PAIRS)
def test_a_batch_norm_folds_into_the_layer_before(name, device, torch):
    build, shape = FUSED_PAIRS[name]

    def fuse(nn, pair):
        if name.startswith("linear"):
            return nn.utils.fuse_linear_bn_eval(*pair)
        return nn.utils.fuse_conv_bn_eval(*pair, transpose="transposed" in name)

    ours, theirs = nn.Sequential(*build(nn)), torch.nn.Sequential(*build(torch.nn)).eval()
    for values in theirs[1].state_dict().values():
        values.copy_(0.5 + torch.rand(values.shape))
    ours.to(device).load_state_dict(to_novatorch(theirs.state_dict()))
    with pytest.raises(AssertionError, match="call eval"):
        fuse(nn, ours)
    fused, wanted = fuse(nn, ours.eval()), fuse(torch.nn, theirs)
    assert_same(fused.state_dict(), wanted.state_dict())
    assert fused.bias.requires_grad == wanted.bias.requires_grad
    assert_same(ours.state_dict(), theirs.state_dict())
    x = normal(novatorch, *shape, device=device)
    assert_same(fused(x), ours(x), 2e-3)  # convolutions may use TF32


def test_adaptive_softmax(device, torch):
    layers = [
        fw.nn.AdaptiveLogSoftmaxWithLoss(8, 9, [2, 5], 2.0, True) for fw in (novatorch, torch)
    ]
    layers[0].load_state_dict(to_novatorch(layers[1].state_dict()))

    def results(fw, layer, device):
        x, targets = normal(fw, 6, 8, device=device), fw.tensor([0, 8, 3, 1, 5, 4], device=device)
        output, loss = layer.to(device)(x, targets)
        loss.backward()
        gradients = [p.grad for p in layer.parameters()]
        return (
            output,
            gradients,
            layer.log_prob(x),
            layer.predict(x),
            layer(x[1], targets[1]).output,
        )

    assert_same(results(novatorch, layers[0], device), results(torch, layers[1], "cpu"))


def test_sparse_initialisation():
    weight = nn.init.sparse_(nn.Parameter(novatorch.empty(50, 40)), 0.25, std=2)
    assert (weight == 0).sum(0).tolist() == [13] * 40 and (weight == 0).sum(1).max() < 30
    assert weight[weight != 0].std().item() == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize(
    ("error", "mistake"),
    [
        (TypeError, lambda fw, x: fw.nn.ParameterList().extend(fw.nn.Parameter(x))),
        (ValueError, lambda fw, x: fw.nn.MaxUnpool1d(2)(x, x.long(), output_size=[9])),
        (AssertionError, lambda fw, x: list(fw.utils.data.ChainDataset([[x]]))),
    ],
)
def test_a_mistake_raises_pytorchs_error(error, mistake, torch):
    for fw in novatorch, torch:
        with pytest.raises(error):
            mistake(fw, fw.zeros(1, 1, 2))
