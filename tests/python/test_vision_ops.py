"""novatorch.vision.ops against torchvision's."""

import numpy as np
import pytest

import novatorch
from twins import array, assert_same, normal, to_novatorch

ops = pytest.importorskip("novatorch.vision.ops")


@pytest.fixture(scope="module")
def theirs(torch):
    return pytest.importorskip("torchvision.ops")


@pytest.fixture
def both(torch, theirs, device):
    """Compares `compute(ops, *tensors)`, and the gradients of the first `differentiated` ones."""

    def compare(compute, *arrays, differentiated=0, tolerance=1e-5):
        def run(fw, library, where):
            tensors = [fw.tensor(values, device=where) for values in arrays]
            leaves = [x.requires_grad_() for x in tensors[:differentiated]]
            y = compute(library, *tensors)
            if leaves:
                y.backward(normal(fw, *y.shape, device=where).to(y.dtype))
            return y, [x.grad for x in leaves]

        assert_same(run(novatorch, ops, device), run(torch, theirs, "cpu"), tolerance)

    return compare


def noise(*shape, seed=0, dtype="float32"):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def boxes(count, side=20, seed=0, dtype="float32"):
    corner, size = np.random.default_rng(seed).random((2, count, 2))
    return (side * np.hstack([corner, corner + 0.05 + size / 2]) - side / 8).astype(dtype)


@pytest.mark.parametrize("name", ["", "generalized_", "distance_", "complete_"])
def test_overlaps_and_their_losses(both, name):
    a, b = boxes(6), boxes(6, seed=1)
    both(lambda o, *x: getattr(o, f"{name}box_iou")(*x), a, b[:4], differentiated=2)
    for reduction in ("none", "mean", "sum") if name else ():
        loss = f"{name}box_iou_loss"
        both(lambda o, *x, r=reduction, f=loss: getattr(o, f)(*x, r), a, b, differentiated=2)


def test_box_formats_and_sizes(both):
    for kind, values in [
        (("xyxy", "xywh", "cxcywh"), boxes(5)),
        (("xywhr", "cxcywhr"), np.abs(40 * noise(5, 5))),
    ]:
        for old, new in ((old, new) for old in kind for new in kind):
            both(lambda o, x, old=old, new=new: o.box_convert(x, old, new), values, tolerance=1e-4)
    corners = array(ops.box_convert(novatorch.tensor(values), "xywhr", "xyxyxyxy"))
    both(lambda o, x: o.box_convert(x, "xywhr", "xyxyxyxy"), values, tolerance=1e-4)
    both(lambda o, x: o.box_convert(x, "xyxyxyxy", "cxcywhr"), corners, tolerance=1e-4)
    both(lambda o, x: o.box_area(x), boxes(5, 1000, dtype="float16"))
    both(lambda o, x: o.box_iou(x, x, "cxcywh"), np.abs(boxes(5)))
    both(lambda o, x: o.clip_boxes_to_image(x, (9, 14)), boxes(9))
    both(lambda o, x: o.remove_small_boxes(x, 4), boxes(20))
    both(lambda o, x: o.masks_to_boxes(x), noise(9, 5, 7) > 1.9)
    with pytest.raises(ValueError, match="xywhr"):
        ops.box_convert(novatorch.ones(1, 4), "xyxy", "xywhr")


def test_focal_loss(both):
    targets = (noise(4, 5, seed=1) > 0).astype("float32")
    both(lambda o, x, y: o.sigmoid_focal_loss(x, y), 3 * noise(4, 5), targets, differentiated=1)


@pytest.mark.parametrize("count", [0, 1, 40, 700])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_non_maximum_suppression(both, count, dtype):
    places, scores = boxes(count, dtype=dtype) + 3, noise(count, dtype=dtype)
    groups = np.arange(count) * 7 % 3
    for threshold in 0.0, 0.4:
        both(lambda o, *x, t=threshold: o.nms(*x, t), places, scores)
        both(lambda o, *x, t=threshold: o.batched_nms(*x, t), places, scores, groups)


def regions(count, dtype="float32"):
    return np.hstack([np.arange(count)[:, None] % 2, boxes(count, 24)]).astype(dtype)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 2, 7])
@pytest.mark.parametrize("size", [1, (2, 3)])
def test_roi_align(both, aligned, ratio, size):
    def pooled(o, x, rois):
        return o.roi_align(x, rois, size, 0.7, ratio, aligned)

    both(pooled, noise(2, 3, 11, 13), regions(9), differentiated=1)


def test_roi_pool(both):
    def pooled(o, x, rois):
        return o.roi_pool(x, [rois[:5, 1:], rois[5:, 1:]], (2, 3), 0.7)

    both(pooled, noise(2, 3, 11, 13), regions(9), differentiated=1)


def test_regions_of_any_number_size_and_dtype(device):
    x = normal(novatorch, 2, 3, 6, 7, device=device).double().requires_grad_()
    rois = novatorch.tensor(regions(3, "float64"), device=device)
    assert novatorch.autograd.gradgradcheck(lambda x: ops.roi_align(x, rois, 2).square(), x)
    for pool in ops.roi_align, ops.roi_pool:
        none = pool(x, rois[:0], 2)
        assert none.shape == (0, 3, 2, 2) and not novatorch.autograd.grad(none.sum(), x)[0].any()
        wild = rois.new_tensor([[0, -1e30, -1e9, 1e9, np.inf], [1, np.nan, 0, 3, 3]])
        assert pool(x, wild, 2).isfinite().all()
        narrow = pool(x.bfloat16(), rois, 2)
        assert narrow.equal(pool(x.bfloat16().float(), rois, 2).bfloat16())
        with pytest.raises(IndexError):
            pool(x, rois + 2, 2).cpu()
        with pytest.raises(RuntimeError, match=r"\[count, 5\]"):
            pool(x, rois[:, 1:], 2)


def test_each_box_is_pooled_from_its_level(both):
    def pooled(o, fine, middle, coarse, places):
        pool = o.MultiScaleRoIAlign(["a", "b", "c"], 2, 2, canonical_scale=16, canonical_level=2)
        maps = {"a": fine, "other": fine[:, :1], "b": middle, "c": coarse}
        return pool(maps, [places[:12], places[12:]], [(64, 60), (50, 64)])

    maps = [noise(2, 3, side, side) for side in (32, 16, 8)]
    both(pooled, *maps, boxes(30, 90), differentiated=3, tolerance=1e-4)


@pytest.mark.parametrize("shift", [0, 1.5])
def test_deformable_convolution(both, shift):
    def convolved(o, x, offset, weight, bias, mask):
        return o.deform_conv2d(x, offset, weight, bias, (2, 1), (1, 0), (1, 2), mask)

    shapes = (2, 6, 7, 9), (2, 36, 4, 7), (4, 3, 3, 2), (4,), (2, 18, 4, 7)
    x, offset, *rest = (noise(*shape, dtype="float64") for shape in shapes)
    offset = shift * offset + 1e-9  # at a whole position on the border, two slopes are as good
    both(convolved, x, offset, *rest, differentiated=5)


LAYERS = {
    "conv": lambda o, nn: o.Conv2dNormActivation(4, 5, (3, 5), dilation=2),
    "conv-alone": lambda o, nn: o.Conv2dNormActivation(4, 2, 1, 2, None, 2, None, nn.GELU, 1, None),
    "squeeze": lambda o, nn: o.SqueezeExcitation(4, 2),
    "mlp": lambda o, nn: nn.Sequential(o.Permute([0, 2, 3, 1]), o.MLP(4, [5, 3], nn.LayerNorm)),
    "frozen": lambda o, nn: o.FrozenBatchNorm2d(4, 0.1),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(torch, theirs, name):
    ours, reference = LAYERS[name](ops, novatorch.nn), LAYERS[name](theirs, torch.nn)
    ours.load_state_dict(to_novatorch(reference.state_dict()))
    assert_same(ours(normal(novatorch, 2, 4, 6, 7)), reference(normal(torch, 2, 4, 6, 7)))


def test_dropping_keeps_the_mean(device):
    novatorch.manual_seed(0)
    x = novatorch.ones(2000, 1, 9, 9, device=device)
    rows = ops.StochasticDepth(0.25, "row")(x)
    assert rows.amin((1, 2, 3)).equal(rows.amax((1, 2, 3))) and not rows.all()
    blocks = ops.DropBlock2d(0.2, 3)(x)
    assert (blocks == 0).sum((1, 2, 3)).unique()[:2].tolist() == [0, 9]
    assert [rows.mean().item(), blocks.mean().item()] == pytest.approx([1, 1], abs=0.05)
    assert ops.StochasticDepth(1, "batch").eval()(x) is x
