"""The detectors of novatorch.vision.models against torchvision's, on the same weights."""

import importlib
import re

import numpy as np
import pytest

import novatorch
from twins import assert_same, to_novatorch

detection = pytest.importorskip("novatorch.vision.models.detection")

SIZES = {"min_size": 48, "max_size": 70}
# With samples as large as this, training draws nothing at random.
TWO_STAGES = {"rpn_batch_size_per_image": 9999, "box_batch_size_per_image": 999, **SIZES}
TWO_STAGES |= {
    "rpn_post_nms_top_n_train": 30,
    "rpn_pre_nms_top_n_test": 40,
    "box_detections_per_img": 9,
}
ONE_STAGE = {"score_thresh": 0.3, "topk_candidates": 20, "detections_per_img": 25}


@pytest.fixture(scope="module")
def theirs(torch):
    return pytest.importorskip("torchvision.models.detection")


def pyramid(fw, d, width=8):
    """Maps with strides of 4, 8 and 16."""
    convs = fw.nn.Conv2d(3, 4, 4, 4), fw.nn.Conv2d(4, 6, 2, 2)
    return d.backbone_utils.BackboneWithFPN(
        fw.nn.Sequential(*convs), {"0": "0", "1": "1"}, [4, 6], width
    )


def two_stages(fw, d, kind, **options):
    anchors = d.rpn.AnchorGenerator(((10, 16),) * 3, (0.5, 2.0))
    ops = importlib.import_module(d.__name__.replace("models.detection", "ops"))
    return kind(
        pyramid(fw, d),
        rpn_anchor_generator=anchors,
        box_roi_pool=ops.MultiScaleRoIAlign(["0", "1"], 3, 2, canonical_scale=40),
        box_head=d.faster_rcnn.FastRCNNConvFCHead((8, 3, 3), [4], [16]),
        box_predictor=d.faster_rcnn.FastRCNNPredictor(16, 4),
        **TWO_STAGES | options,
    )


def mask_rcnn(fw, d):
    head, predictor = d.mask_rcnn.MaskRCNNHeads(8, [4], 2), d.mask_rcnn.MaskRCNNPredictor(4, 4, 4)
    return two_stages(fw, d, d.MaskRCNN, mask_head=head, mask_predictor=predictor)


def keypoint_rcnn(fw, d):
    kinds = d.keypoint_rcnn
    head, predictor = kinds.KeypointRCNNHeads(8, [4]), kinds.KeypointRCNNPredictor(4, 3)
    return two_stages(fw, d, d.KeypointRCNN, keypoint_head=head, keypoint_predictor=predictor)


def retinanet(fw, d, loss):
    anchors = d.anchor_utils.AnchorGenerator((12, 20, 36), (0.5, 1.0))
    model = d.RetinaNet(pyramid(fw, d), 4, anchor_generator=anchors, **SIZES, **ONE_STAGE)
    model.head.regression_head._loss_type = loss
    return model


def fcos(fw, d):
    anchors, head = d.anchor_utils.AnchorGenerator((4, 8, 16), (1.0,)), d.fcos.FCOSHead(32, 1, 4, 1)
    return d.FCOS(pyramid(fw, d, 32), 4, anchor_generator=anchors, head=head, **SIZES, **ONE_STAGE)


def ssd(fw, d, steps):
    backbone = pyramid(fw, d)
    del backbone.out_channels
    anchors = d.anchor_utils.DefaultBoxGenerator([[2], [2, 3], [2]], steps=steps)
    return d.ssd.SSD(backbone, anchors, (56, 40), 4, iou_thresh=0.4, **ONE_STAGE)


SMALL = {
    "faster_rcnn": lambda fw, d: two_stages(fw, d, d.FasterRCNN, box_bg_iou_thresh=0.3),
    "mask_rcnn": mask_rcnn,
    "keypoint_rcnn": keypoint_rcnn,
    "retinanet": lambda fw, d: retinanet(fw, d, "l1"),
    "retinanet-giou": lambda fw, d: retinanet(fw, d, "giou"),
    "fcos": fcos,
    "ssd": lambda fw, d: ssd(fw, d, None),
    "ssd-steps": lambda fw, d: ssd(fw, d, [4, 8, 15]),
}


def batch(fw, device, counts=(3, 0, 1), dtype=None):
    rng, images, targets = np.random.default_rng(0), [], []
    for count, shape in zip(counts, [(40, 61), (50, 45), (33, 40)], strict=False):
        corners, sizes = 12 * rng.random((count, 2)), 9 + 12 * rng.random((count, 2))
        points = corners[:, None] + 1.2 * sizes[:, None] * rng.random((count, 3, 2))
        target = {
            "boxes": np.hstack([corners, corners + sizes]),
            "labels": rng.integers(1, 4, count),
            "masks": rng.integers(2, size=(count, *shape), dtype="uint8"),
            "keypoints": np.dstack([points, np.resize([1, 1, 0], (count, 3))]),
        }
        floats = {key: x.astype("float32") for key, x in target.items() if x.dtype.kind == "f"}
        images.append(fw.tensor(rng.random((3, *shape), "float32"), dtype=dtype, device=device))
        targets.append({key: fw.tensor(x, device=device) for key, x in (target | floats).items()})
    return images, targets


@pytest.fixture
def exact_convolutions(monkeypatch):
    """A small error would change which boxes are chosen."""
    monkeypatch.setattr(novatorch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("name", SMALL)
def test_losses_gradients_and_detections(torch, theirs, device, exact_convolutions, name):
    torch.manual_seed(0)
    ours, reference = SMALL[name](novatorch, detection), SMALL[name](torch, theirs)
    for parameter in reference.parameters():
        parameter.data.normal_(0, parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.3)
    ours.load_state_dict(to_novatorch(reference.state_dict()))

    def run(fw, model, where):
        # In float32, rounding can put a value on the other side of a ReLU.
        dtype = fw.float64 if name == "mask_rcnn" else fw.float32
        images, targets = batch(fw, where, dtype=dtype)
        losses = model.to(where, dtype)(images, targets)
        sum(losses.values()).backward()
        with fw.no_grad():
            found = model.eval()(images)
            assert all(len(each["boxes"]) for each in found)
            no_objects = model.train()(*batch(fw, where, (0, 0), dtype))
        # Some of torchvision's losses are float32 whatever the model is.
        losses, no_objects = ({k: x.float() for k, x in d.items()} for d in (losses, no_objects))
        return losses, {key: p.grad for key, p in model.named_parameters()}, found, no_objects

    assert_same(run(novatorch, ours, device), run(torch, reference, "cpu"), 2e-4)


@pytest.mark.parametrize("name", ["mask_rcnn", "keypoint_rcnn", "retinanet", "fcos", "ssd"])
def test_autocast_keeps_coordinates_wide_and_nothing_may_be_found(device, name):
    model, (images, targets) = (
        SMALL[name](novatorch, detection).to(device),
        batch(novatorch, device),
    )
    with novatorch.autocast(device, novatorch.bfloat16):
        loss = sum(model(images, targets).values())
        getattr(model, "roi_heads", model).score_thresh = 1.0
        found = model.eval()(images)
    loss.backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())
    assert {len(x) for each in found for x in each.values()} == {0}
    assert found[0]["boxes"].dtype == novatorch.float32


SETTINGS = """min_size max_size image_mean image_std fixed_size score_thresh nms_thresh eps momentum
    detections_per_img topk_candidates _pre_nms_top_n _post_nms_top_n _loss_type sizes scales"""


@pytest.mark.parametrize("name", novatorch.vision.models.list_models(detection))
def test_published_detectors_have_torchvisions_state_and_settings(torch, theirs, monkeypatch, name):
    def describe(fw, d):
        weights = importlib.import_module(d.__name__.rpartition(".")[0]).WeightsEnum
        monkeypatch.setattr(weights, "get_state_dict", lambda *_, **__: None)
        monkeypatch.setattr(fw.nn.Module, "load_state_dict", lambda *_: None)
        with fw.device("meta"):
            model = getattr(d, name)(weights="DEFAULT")
        settings = [
            (path, key, str(np.round(value, 9) if key in ("sizes", "scales") else value))
            for path, module in model.named_modules()
            for key in SETTINGS.split()
            if (value := getattr(module, key, None)) is not None and not path.endswith("roi_pool")
        ]
        state = model.state_dict(keep_vars=True)
        return settings, [(key, tuple(x.shape), x.requires_grad) for key, x in state.items()]

    assert describe(novatorch, detection) == describe(torch, theirs)


def test_files_from_before_convolutions_were_wrapped_load():
    renames = {
        r"(_blocks\.\d|rpn\.head\.conv)(\.0)+\.": r"\1.",
        r"mask_head\.0\.0": "mask_head.mask_fcn1",
        r"(n_head\.conv)\.(\d)\.0": lambda match: f"{match[1]}.{2 * int(match[2])}",
    }
    for name in "mask_rcnn", "retinanet":
        model = SMALL[name](novatorch, detection)
        older = state = {key: x + 1 for key, x in model.state_dict().items()}
        for pattern, replacement in renames.items():
            older = {re.sub(pattern, replacement, key): x for key, x in older.items()}
        assert len(older.keys() - state.keys()) >= 12
        model.load_state_dict(older)
        assert_same(model.state_dict(), state, 0)


def test_each_target_gets_its_best_anchor_however_poor():
    quality = novatorch.tensor([[0.9, 0.6, 0.1, 0.0], [0.2, 0.3, 0.2, 0.0], [0.0, 0.1, 0.4, 0.1]])
    assert detection._utils.SSDMatcher(0.5)(quality).tolist() == [0, 1, 2, -1]
    assert detection._utils.Matcher(0.7, 0.3)(quality).tolist() == [0, -2, -2, -1]
    assert detection._utils.Matcher(0.7, 0.3, True)(quality).tolist() == [0, 0, 2, -1]


def test_the_sampler_draws_its_share_of_positives():
    labels = novatorch.tensor([2, 0, -1, 0, 1] * 20)
    sampler = detection._utils.BalancedPositiveNegativeSampler(16, 0.25)
    positives, negatives = sampler([labels, labels[:5], labels])
    assert [(labels[: len(mask)][mask] > 0).sum() for mask in positives] == [4, 2, 4]
    assert [labels[: len(mask)][mask].tolist() for mask in negatives[:2]] == [[0] * 12, [0] * 2]
    assert not negatives[0].equal(negatives[2])


def test_bad_targets_are_named():
    model, (images, targets) = mask_rcnn(novatorch, detection), batch(novatorch, "cpu")
    with pytest.raises(ValueError, match=r"eval\(\)"):
        model(images)
    with pytest.raises(TypeError, match="from 0 to 1"):
        model([image.byte() for image in images], targets)
    del targets[0]["masks"]
    with pytest.raises(ValueError, match="masks"):
        model(images, targets)
    targets[2]["boxes"][0] = novatorch.tensor([5, 5, 5, 9])
    with pytest.raises(ValueError, match=r"target 2 has the box \[5"):
        model(images, targets)
