"""novatorch.vision.models against torchvision's."""

import pytest

import novatorch
from twins import assert_same, normal, to_novatorch

models = pytest.importorskip("novatorch.vision.models")
NAMES = [name.removesuffix("_Weights") for name in dir(models) if name.endswith("_Weights")]


@pytest.fixture(scope="module")
def theirs(torch):
    return pytest.importorskip("torchvision.models")


@pytest.mark.parametrize("name", NAMES)
def test_state_and_published_weights_are_torchvisions(torch, theirs, name):
    def describe(fw, library):
        with fw.device("meta"):
            state = getattr(library, name.lower())().state_dict()
        choices = getattr(library, f"{name}_Weights")
        urls = [choices[version].url for version in ("IMAGENET1K_V1", "DEFAULT")]
        return [(key, tuple(x.shape)) for key, x in state.items()], urls

    assert describe(novatorch, models) == describe(torch, theirs)


@pytest.mark.parametrize("block", ["BasicBlock", "Bottleneck"])
def test_resnets_compute_the_same(torch, theirs, device, block):
    options = {"groups": 2, "width_per_group": 4, "replace_stride_with_dilation": [0, 1, 1]}
    ours, reference = (
        m.ResNet(getattr(m.resnet, block), [1, 1, 2, 1], 5, **options if block[1] == "o" else {})
        for m in (models, theirs)
    )
    ours.load_state_dict(to_novatorch(reference.state_dict()))
    got = ours.to(device).eval()(normal(novatorch, 2, 3, 32, 32, device=device))
    assert_same(
        got, reference.eval()(normal(torch, 2, 3, 32, 32)), 1e-4 if device == "cpu" else 2e-2
    )


def test_weights_come_from_pytorchs_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(models._weights, "SERVER", f"{tmp_path.as_uri()}/")
    state = models.resnet18().state_dict()
    (tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    novatorch.save(state, tmp_path / "hub" / "checkpoints" / "resnet18-f37072fd.pth")
    assert_same(models.resnet18(weights="DEFAULT").fc.bias, state["fc.bias"])
    with pytest.raises(ValueError, match="IMAGENET1K_V1"):
        models.resnet18(weights=models.ResNet50_Weights.DEFAULT)


def test_the_preprocessing_is_torchvisions(torch, theirs):
    from PIL import Image

    photo = Image.effect_noise((300, 260), 60).convert("RGB")
    for version in "IMAGENET1K_V1", "IMAGENET1K_V2":
        assert_same(*(m.ResNet50_Weights[version].transforms()(photo) for m in (models, theirs)))
