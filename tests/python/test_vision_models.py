"""The classifiers and segmenters of novatorch.vision.models against torchvision's."""

import io
import pickle
import re

import numpy as np
import pytest

import novatorch
from twins import assert_same, normal, to_novatorch

models = pytest.importorskip("novatorch.vision.models")


@pytest.fixture(scope="module")
def theirs(torch):
    return pytest.importorskip("torchvision.models")


def test_the_published_weights_are_torchvisions(theirs):
    def facts(weights):
        keys = "categories", "keypoint_names", "min_size", "num_params", "_metrics"
        steps = weights.transforms()
        settings = [
            getattr(steps, key, None) for key in ("resize_size", "crop_size", "mean", "std")
        ]
        mode = getattr(steps, "interpolation", "")
        return repr([weights, weights.url, *map(weights.meta.get, keys), settings, str(mode)])

    for package in "detection", "segmentation":
        ours, reference = (m.list_models(getattr(m, package)) for m in (models, theirs))
        assert ours == reference
    assert models.list_models(models) == theirs.list_models(theirs, exclude=["mnas*", "maxvit*"])
    for name in models.list_models():
        ours, reference = (m.get_model_weights(name).__members__ for m in (models, theirs))
        assert {k: facts(w) for k, w in ours.items()} == {k: facts(w) for k, w in reference.items()}


@pytest.mark.parametrize("name", models.list_models())
def test_each_model_has_as_many_parameters_as_its_weights(name, monkeypatch):
    weights = models.get_model_weights(name).DEFAULT
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_: None)
    monkeypatch.setattr(novatorch.nn.Module, "load_state_dict", lambda *_: None)
    with novatorch.device("meta"):
        model = models.get_model(name, weights=weights)
    assert sum(p.numel() for p in model.parameters()) == weights.meta["num_params"]


def swin(m, version):
    parts = {"block": "SwinTransformerBlock", "downsample_layer": "PatchMerging"}
    kinds = {key: getattr(m.swin_transformer, name + version) for key, name in parts.items()}
    return m.SwinTransformer([2, 2], 8, [2, 2, 2], [2, 2, 4], [4, 5], num_classes=5, **kinds)


def efficientnet(m):
    kinds = m.efficientnet
    stages = [kinds.FusedMBConvConfig(1, 3, 1, 8, 8, 1), kinds.FusedMBConvConfig(2, 3, 2, 8, 16, 2)]
    return m.EfficientNet([*stages, kinds.MBConvConfig(4, 5, 2, 16, 24, 2)], 0.1, num_classes=5)


FRESH = {"weights_backbone": None, "num_classes": 3}
SMALL = {
    "resnet": lambda m: m.ResNet(m.resnet.BasicBlock, [1, 1, 2, 1], 5),
    "resnext": lambda m: m.ResNet(m.resnet.Bottleneck, [1, 1, 2, 1], 5, False, 2, 4, [0, 1, 1]),
    "squeezenet": lambda m: m.squeezenet1_0(num_classes=5),
    "densenet": lambda m: m.DenseNet(4, (2, 3), 8, 2, num_classes=5, memory_efficient=True),
    "mobilenet_v2": lambda m: m.mobilenet_v2(width_mult=0.3, num_classes=5),
    "mobilenet_v3": lambda m: m.mobilenet_v3_small(
        width_mult=0.6, reduced_tail=True, num_classes=5
    ),
    "efficientnet": efficientnet,
    "convnext": lambda m: m.ConvNeXt(
        [m.convnext.CNBlockConfig(8, 12, 2), m.convnext.CNBlockConfig(12, None, 1)], 0.1, 0.5, 5
    ),
    "vit": lambda m: m.VisionTransformer(76, 19, 2, 2, 8, 12, num_classes=5, representation_size=6),
    "swin": lambda m: swin(m, ""),
    "swin_v2": lambda m: swin(m, "V2"),
    "regnet": lambda m: m.regnet_y_400mf(num_classes=5),
    "shufflenet": lambda m: m.shufflenet_v2_x0_5(num_classes=5),
    "googlenet": lambda m: m.googlenet(num_classes=5, transform_input=True, init_weights=False),
    "inception": lambda m: m.inception_v3(num_classes=5, init_weights=False),
    "deeplab": lambda m: m.segmentation.deeplabv3_mobilenet_v3_large(aux_loss=True, **FRESH),
    "lraspp": lambda m: m.segmentation.lraspp_mobilenet_v3_large(**FRESH),
}


@pytest.mark.parametrize("name", SMALL)
def test_models_compute_the_same(torch, theirs, device, name):
    torch.manual_seed(0)
    with novatorch.device("meta"):
        ours = SMALL[name](models)
    reference = SMALL[name](theirs).eval()
    for parameter in reference.parameters():  # so that the signal neither dies nor hides a bias
        spread = 1.3 * parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.1
        parameter.data = spread * torch.randn_like(parameter) + parameter * (parameter.ndim == 1)
    ours.load_state_dict(to_novatorch(reference.state_dict()), assign=True)
    assert list(ours.state_dict()) == list(reference.state_dict())

    def run(fw, model, where):
        x = normal(fw, 1, 3, 76, 76, device=where).requires_grad_()
        y = model.to(where).eval()(x)
        y = fw.cat([*y.values()]) if isinstance(y, dict) else y
        gradient = fw.autograd.grad(y.square().sum(), x)[0].abs().mean((0, 2, 3))
        return y / y.abs().max(), gradient.log() / 100

    assert_same(
        run(novatorch, ours, device),
        run(torch, reference, "cpu"),
        1e-4 if device == "cpu" else 2e-2,
    )


@pytest.mark.parametrize("name", ["alexnet", "vgg11_bn", "squeezenet1_1", "fcn_resnet50"])
def test_large_models_have_torchvisions_layers(torch, theirs, name):
    def describe(fw, library):
        with fw.device("meta"):
            model = library.get_model(name, **FRESH if name.startswith("fcn") else {})
        settings = "kernel_size", "stride", "padding", "dilation"
        layers = [m for m in model.modules() if isinstance(m, fw.nn.Conv2d | fw.nn.MaxPool2d)]
        sizes = [np.resize(getattr(m, key), 2).tolist() for m in layers for key in settings]
        return [(key, tuple(x.shape)) for key, x in model.state_dict().items()], sizes

    assert describe(novatorch, models) == describe(torch, theirs)


def test_auxiliary_classifiers_answer_only_in_training():
    model, x = models.googlenet(num_classes=3), novatorch.ones(2, 3, 32, 32)
    model.aux1.fc2 = novatorch.nn.Linear(1024, 4)
    assert {name: y.shape[1] for name, y in model(x)._asdict().items()} == {
        "logits": 3,
        "aux_logits2": 3,
        "aux_logits1": 4,
    }
    assert model.eval()(x).shape == (2, 3)


@pytest.mark.parametrize("name", [*SMALL, "alexnet", "vgg11_bn"])
def test_a_whole_model_that_pytorch_saved_works_or_is_refused(torch, theirs, name):
    reference = SMALL[name](theirs) if name in SMALL else theirs.get_model(name)
    if name not in SMALL:
        reference.classifier = torch.nn.Identity()
    torch.save(reference.eval(), file := io.BytesIO())
    file.seek(0)
    if re.match("alex|vgg|res|mobile|efficient|convnext", name):
        got = novatorch.load(file, weights_only=False)(normal(novatorch, 1, 3, 76, 76))
        assert_same(got, reference(normal(torch, 1, 3, 76, 76)), 1e-4)
    else:
        with pytest.raises(pickle.UnpicklingError, match="state_dict"):
            novatorch.load(file, weights_only=False)


def test_extracted_features_are_torchvisions(torch, theirs):
    from torchvision.models import feature_extraction

    ours, reference = SMALL["resnet"](models), SMALL["resnet"](theirs)
    ours.load_state_dict(to_novatorch(reference.state_dict()))
    names = models.feature_extraction.get_graph_node_names(ours)
    assert names == feature_extraction.get_graph_node_names(reference)
    nodes = {"layer3": "late", "layer1.0.relu": "early", "layer2.0.add": "sum"}
    extractor = models.feature_extraction.create_feature_extractor(ours, nodes)
    want = feature_extraction.create_feature_extractor(reference, nodes)(
        normal(torch, 2, 3, 32, 32)
    )
    x = normal(novatorch, 2, 3, 32, 32)
    assert_same(pickle.loads(pickle.dumps(extractor))(x), want)
    extractor(x)
    assert [ours.get_submodule(f"layer{i}.0.bn1").num_batches_tracked for i in (3, 4)] == [1, 0]
    assert ours(x).shape == (2, 5)
    with pytest.raises(ValueError, match="layer5"):
        models.feature_extraction.create_feature_extractor(ours, ["layer5"])


@pytest.mark.parametrize("name", SMALL)
def test_an_extractor_of_the_last_node_follows_the_model_into_evaluation(name):
    model = SMALL[name](models)
    last = models.feature_extraction.get_graph_node_names(model, None, True)[1][-1]
    extractor = models.feature_extraction.create_feature_extractor(
        model, {last: "y"}, suppress_diff_warning=True
    )
    x = normal(novatorch, 1, 3, 76, 76)
    want = model.eval()(x)
    assert extractor.eval()(x)["y"].equal([*want.values()][-1] if isinstance(want, dict) else want)


def test_files_from_before_layers_were_renamed_load():
    for model, pattern, older in [
        (SMALL["densenet"](models), r"(layer\d\.[a-z]+)(\d)", r"\1.\2"),
        (SMALL["vit"](models), r"mlp\.(\d)", lambda match: f"mlp.linear_{int(match[1]) // 3 + 1}"),
    ]:
        state = {key: x + 1 for key, x in model.state_dict().items()}
        model.load_state_dict({re.sub(pattern, older, key): x for key, x in state.items()})
        assert_same(model.state_dict(), state, 0)


def test_weights_come_from_pytorchs_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    weights = models.get_weight("SqueezeNet1_1_Weights.DEFAULT")
    monkeypatch.setattr(weights.value, "url", f"{tmp_path.as_uri()}/squeezenet1_1-b8a52dc0.pth")
    state = models.squeezenet1_1().state_dict()
    (tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    novatorch.save(state, tmp_path / "hub" / "checkpoints" / "squeezenet1_1-b8a52dc0.pth")
    for choice in {"weights": "DEFAULT"}, {"pretrained": True}, {"weights": weights}:
        assert_same(models.squeezenet1_1(**choice).state_dict(), state)
    assert pickle.loads(pickle.dumps(weights)) is weights
    with pytest.raises(ValueError, match="IMAGENET1K_V1"):
        models.squeezenet1_1(weights=models.ResNet50_Weights.DEFAULT)
    with pytest.raises(ValueError, match="num_classes=1000"):
        models.squeezenet1_1(weights=weights, num_classes=2)


@pytest.mark.parametrize("name", ["ResNet50", "Swin_T", "FCN_ResNet50", "SSD300_VGG16"])
def test_the_preprocessing_is_torchvisions(torch, theirs, name):
    from PIL import Image

    photo = Image.effect_noise((300, 260), 60).convert("RGB")
    steps = (m.get_weight(f"{name}_Weights.DEFAULT").transforms() for m in (models, theirs))
    assert_same(*(step(photo) for step in steps))
