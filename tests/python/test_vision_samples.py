"""transforms.v2 and tv_tensors, which take whole samples, against torchvision's."""

import copy
import importlib
import pickle

import numpy as np
import pytest

import novatorch
from novatorch.utils._pytree import tree_leaves, tree_map
from novatorch.utils.data import DataLoader
from twins import array, assert_same

Image = pytest.importorskip("PIL.Image")
v2 = pytest.importorskip("novatorch.vision.transforms.v2")
tv_tensors = pytest.importorskip("novatorch.vision.tv_tensors")

PIXELS = np.random.default_rng(0).integers(20, 236, size=(3, 21, 30), dtype="uint8")
CANVAS = {"canvas_size": (21, 30)}


@pytest.fixture(scope="module")
def twins(torch):
    """Each framework with its v2 and tv_tensors."""
    pytest.importorskip("torchvision")
    modules = (importlib.import_module(f"torchvision.{x}") for x in ("transforms.v2", "tv_tensors"))
    return (novatorch, v2, tv_tensors), (torch, *modules)


def sample(fw, kinds, format="XYXY"):
    return kinds.Image(PIXELS), {
        "boxes": kinds.BoundingBoxes([[2.0, 3, 12, 9], [20, 1, 21, 17]], format=format, **CANVAS),
        "masks": kinds.Mask(PIXELS[:2] // 64),
        "points": kinds.KeyPoints([[[4.0, 5], [9, 2]], [[29, 20], [20.5, 3]]], **CANVAS),
        "labels": fw.tensor([4, 7]),
        "name": "a.jpg",
    }


def described(value):
    """Values, classes and attributes."""
    if isinstance(value, dict | tuple):
        return [described(x) for x in (value.values() if isinstance(value, dict) else value)]
    notes = [str(getattr(value, name, "")) for name in ("format", "canvas_size", "clamping_mode")]
    return value if isinstance(value, str) else [type(value).__name__, notes, value]


# No edge goes through a pixel's centre, where rounding would decide what is inside.
CORNERS = [[0, 0], [29, 0], [29, 20], [0, 20]], [[3, 1], [26, 5], [28, 18], [1, 16]]
TOGETHER = {
    "resize": lambda t: t.Resize(13),
    "resize-exactly": lambda t: t.Resize(np.array([5, 4]) if t is v2 else (5, 4)),
    "resize-longer-side": lambda t: t.Resize(None, t.InterpolationMode.BICUBIC, max_size=45),
    "flips": lambda t: t.Compose([t.RandomHorizontalFlip(1), t.RandomVerticalFlip(1)]),
    "crop": lambda t: t.CenterCrop((10, 34)),
    "pad": lambda t: t.RandomCrop((25, 32), (1, 2), fill={"others": 3}),
    "resized-crop": lambda t: t.RandomResizedCrop(9, (2, 2), (0.5, 1)),
    "rotation": lambda t: t.RandomRotation((33, 33), fill=1),
    "affine": lambda t: t.RandomAffine((25, 25), None, (1.2, 1.2), (9, 9, -14, -14)),
    "shortest": lambda t: t.RandomShortestSize([14], 18),
    "jitter": lambda t: t.ScaleJitter((20, 10), (1.6, 1.6)),
    "colours": lambda t: t.Compose(
        [t.RandomInvert(1), t.RandomSolarize(99, 1), t.Grayscale(), t.RGB()]
    ),
    "format": lambda t: t.Compose([t.ConvertBoundingBoxFormat("CXCYWH"), t.ClampBoundingBoxes()]),
    "unclamped": lambda t: t.Compose(
        [t.SetClampingMode(None), t.CenterCrop(8), t.ClampKeyPoints()]
    ),
    "sanitized": lambda t: t.Compose([t.CenterCrop((21, 8)), t.SanitizeBoundingBoxes()]),
    "sanitized-points": lambda t: t.Compose([t.CenterCrop((20, 26)), t.SanitizeKeyPoints()]),
    "pure": lambda t: t.ToPureTensor(),
}


@pytest.mark.parametrize("name", TOGETHER)
@pytest.mark.parametrize("format", ["XYXY", "XYWH", "CXCYWH"])
def test_the_parts_of_a_sample_move_together(twins, name, format):
    results = (TOGETHER[name](t)(*sample(fw, kinds, format)) for fw, t, kinds in twins)
    assert_same(*map(described, results))


def test_samples_stay_on_their_gpu(gpu):
    def transformed(step, where):
        def moved(part):
            return part.to(where) if isinstance(part, novatorch.Tensor) else part

        image, target = tree_map(moved, sample(novatorch, tv_tensors))
        result = step(v2.ToDtype(novatorch.float64, scale=True)(image), target)
        assert {x.device.type for x in tree_leaves(result) if hasattr(x, "device")} == {where}
        return described(result)

    steps = [TOGETHER[name](v2) for name in TOGETHER if name != "colours"]
    steps += [v2.ColorJitter(0.3, 0.3, 0.3, 0.2), v2.RandomPerspective(p=1), v2.RandomIoUCrop()]
    steps += [v2.RandomEqualize(1), v2.RandomAdjustSharpness(2, 1), v2.RandomErasing(1)]
    for step in *steps, v2.ElasticTransform(9, 1), v2.GaussianBlur(3), v2.Resize(9, "lanczos"):
        results = []
        for where in gpu, "cpu":
            novatorch.manual_seed(0)
            results.append(transformed(step, where))
        assert_same(*results, 1e-4, str(step))


def test_distortions_move_annotations_as_they_move_pixels(twins):
    results = (
        [
            t.functional.perspective(part, *CORNERS)
            for part in [*sample(fw, kinds)[1].values()][:3:2]
        ]
        for fw, t, kinds in twins
    )
    assert_same(*results, 1e-3)
    mask = tv_tensors.Mask(novatorch.zeros(21, 30, dtype=novatorch.int64))
    mask[4:10, 8:20] = 2**40 + 1
    box = tv_tensors.BoundingBoxes([8.0, 4, 20, 10], format="XYXY", **CANVAS)
    shift = novatorch.tensor([4 / 30, -6 / 21]).expand(1, 21, 30, 2)
    for move in (
        lambda x: v2.functional.elastic(x, shift),
        lambda x: v2.functional.rotate(x, 90, "bilinear", expand=True),
    ):
        rows, columns = (move(mask) == 2**40 + 1).nonzero().T.tolist()
        around = [min(columns), min(rows), max(columns) + 1, max(rows) + 1]
        assert move(box)[0].tolist() == pytest.approx(around, abs=0.51)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "lanczos", "nearest-exact"])
@pytest.mark.parametrize("size", [(2, 3), (13, 9), (21, 17), (50, 301)])
def test_resized_bytes_are_pytorchs(torch, twins, mode, size):
    if mode == "lanczos" and torch.__version__ < "2.12":
        pytest.skip("this PyTorch has no Lanczos filter")

    def resized(fw, t, _):
        planar = fw.tensor(PIXELS).where(fw.tensor(PIXELS) > 99, 255)
        images = planar, planar[:1], planar.permute(1, 2, 0).contiguous().permute(2, 0, 1)
        choices = (True,) if mode == "lanczos" else (True, False)
        steps = [t.Resize(size, t.InterpolationMode(mode), antialias=each) for each in choices]
        return [step(x) for step in steps for x in images], steps[0](planar / 255)

    ours, theirs = (resized(*twin) for twin in twins)
    assert_same(ours[0], theirs[0], 0)
    assert_same(ours[1], theirs[1], 1e-4)


FUNCTIONS = {
    "adjust_gamma": (0.6, 1.1),
    "adjust_sharpness": (1.8,),
    "autocontrast": (),
    "equalize": (),
    "invert": (),
    "posterize": (3,),
    "permute_channels": ([2, 0, 1],),
    "perspective": CORNERS,
    "ten_crop": ((5, 6), True),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("form", ["Pillow", "bytes", "floats"])
def test_functions(twins, name, form):
    def changed(fw, t, kinds):
        video = kinds.Video(np.stack([PIXELS, PIXELS // 3]))
        image = t.ToPILImage()(video[0]) if form == "Pillow" else video
        image = t.ToDtype(fw.float32, scale=True)(image) if form == "floats" else image
        result = getattr(t.functional, name)(image, *FUNCTIONS[name])
        parts = result if isinstance(result, tuple) else [result]
        assert all(type(part) is type(image) for part in parts)
        return np.array([np.asarray(part) for part in parts], float)

    rounding = (
        1e-4
        if form == "floats"
        else int(name in ("autocontrast", "adjust_sharpness", "perspective"))
    )
    np.testing.assert_allclose(*(changed(*twin) for twin in twins), 0, rounding)


@pytest.mark.parametrize("old", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("new", ["uint8", "int16", "float64"])
def test_white_stays_white_in_any_dtype(twins, old, new):
    def converted(fw, t, _):
        image = t.ToDtype(getattr(fw, old), scale=True)(fw.arange(256).to(fw.uint8))
        return t.functional.to_dtype_image(image, getattr(fw, new), scale=True)

    assert_same(*(converted(*twin) for twin in twins), 1e-7)


@pytest.mark.parametrize("how", ["float16", "bfloat16", "autocast"])
def test_warps_in_low_precision_move_every_pixel_to_its_place(device, how):
    values = np.random.default_rng(0).integers(256, size=(1, 600, 600))
    dtype = getattr(novatorch, "float32" if how == "autocast" else how)
    image = novatorch.tensor(values, dtype=dtype, device=device)
    with novatorch.autocast(device, novatorch.bfloat16, enabled=how == "autocast"):
        turned = v2.functional.rotate(image, 90)
        still = v2.functional.elastic(image, novatorch.zeros(1, 600, 600, 2), "nearest")
        blurred = v2.functional.gaussian_blur(image, 3)
    np.testing.assert_array_equal(array(turned.float()), np.rot90(values, 1, (1, 2)))
    assert still.equal(image)
    assert blurred.equal(v2.functional.gaussian_blur(image.float(), 3).to(dtype))


@pytest.mark.parametrize("name", ["AutoAugment", "RandAugment", "TrivialAugmentWide", "AugMix"])
def test_augmentations_have_torchvisions_operations_and_magnitudes(twins, name):
    ours, theirs = (getattr(t, name)() for _, t, _ in twins)
    photo = Image.fromarray(PIXELS.transpose(1, 2, 0))
    for operation, (magnitudes, _) in theirs._AUGMENTATION_SPACE.items():
        levels = magnitudes(10, 21, 30)
        magnitude = 0 if levels is None else levels[7].item()
        if levels is not None:
            assert abs(ours._step(operation, 7, 10, (21, 30))[1]) == pytest.approx(magnitude)
        how = theirs.interpolation, theirs._fill
        want = theirs._apply_image_or_video_transform(photo, operation, magnitude, *how)
        assert ours._perform(photo, operation, magnitude) == want, operation
    novatorch.manual_seed(0)
    for image in photo, tv_tensors.Image(PIXELS), novatorch.tensor(PIXELS / 255)[None]:
        results = [ours(image, 3) for _ in range(12)]
        assert {(type(x), np.shape(x), y) for x, y in results} == {
            (type(image), np.shape(image), 3)
        }
        assert len({np.asarray(x).tobytes() for x, _ in results}) > 4
    with pytest.raises(TypeError, match="BoundingBoxes"):
        ours(sample(novatorch, tv_tensors))


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_mixed_labels_tell_the_shares_of_the_images(device, name):
    labels = novatorch.arange(3, device=device)
    images = novatorch.eye(3, device=device)[:, :, None, None].expand(3, 3, 9, 11)
    novatorch.manual_seed(0)
    results = [getattr(v2, name)(num_classes=3)({"x": images, "label": labels}) for _ in range(9)]
    for mixed in results:
        assert_same(mixed["x"].mean((2, 3)), mixed["label"], 1e-6)
    assert len({mixed["label"][0, 0].item() for mixed in results}) > 4
    with pytest.raises(ValueError, match="whole batch"):
        getattr(v2, name)(num_classes=3)(images[0], labels)


def test_the_detection_recipe_keeps_boxes_on_their_objects():
    mask = novatorch.zeros(2, 40, 60, dtype=novatorch.uint8)
    mask[0, 4:20, 8:30], mask[1, 25:38, 40:55] = 1, 1
    corners = [[8, 4, 30, 20], [40, 25, 55, 38]]
    boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(40, 60))
    target = {"boxes": boxes, "masks": tv_tensors.Mask(mask), "labels": novatorch.tensor([5, 6])}
    recipe = v2.Compose(
        [
            v2.ToImage(),
            v2.RandomPhotometricDistort(),
            v2.RandomZoomOut({tv_tensors.Image: (1, 2, 3), "others": 0}),
            v2.RandomIoUCrop(),
            v2.RandomHorizontalFlip(),
            v2.SanitizeBoundingBoxes(),
            v2.RandomOrder(
                [v2.JPEG((5, 90)), v2.GaussianNoise(), v2.RandomErasing(value="random")]
            ),
            v2.ToDtype(novatorch.float32, scale=True),
        ]
    )
    novatorch.manual_seed(0)
    counts = set()
    for _ in range(20):
        image, result = recipe(Image.new("RGB", (60, 40)), target)
        assert image.shape[1:] == result["masks"].shape[1:] == result["boxes"].canvas_size
        around = novatorch.vision.ops.masks_to_boxes(result["masks"]).long()
        assert (result["boxes"] - around).tolist() == [[0, 0, 1, 1]] * len(result["labels"])
        counts.add(len(result["labels"]))
    assert counts == {1, 2}


def test_only_some_ops_keep_the_class():
    boxes = sample(novatorch, tv_tensors)[1]["boxes"]
    assert {type(x) for x in (boxes + 1, boxes[0], boxes.float(), boxes.clone().add_(1))} == {
        novatorch.Tensor
    }
    copies = boxes.clone(), boxes.to(novatorch.int32), boxes.detach(), copy.deepcopy(boxes)
    with tv_tensors.set_return_type("TVTensor"):
        copies += novatorch.cat([boxes, boxes]), *boxes.split(1)
    copies += pickle.loads(pickle.dumps(boxes)), *DataLoader([boxes], None, num_workers=1)
    assert {(type(x), x.canvas_size) for x in copies} == {(tv_tensors.BoundingBoxes, (21, 30))}
    assert type(boxes * 2) is novatorch.Tensor
    assert repr(boxes).startswith("BoundingBoxes([[ 2.,") and "canvas_size=(21, 30)" in repr(boxes)


def test_a_kernel_for_a_class_of_ones_own():
    class Angles(tv_tensors.TVTensor):
        pass

    angles = novatorch.tensor([30.0]).as_subclass(Angles)
    assert v2.RandomHorizontalFlip(1)(angles) is angles
    with pytest.raises(TypeError, match="Angles"):
        v2.functional.hflip(angles)
    v2.functional.register_kernel("hflip", Angles)(lambda x: 180 - x)
    assert v2.RandomHorizontalFlip(1)([angles])[0].tolist() == [150]


def test_what_cannot_be_transformed_is_refused():
    rotated = tv_tensors.BoundingBoxes([[1.0, 2, 3, 4, 5]], format="XYWHR", **CANVAS)
    with pytest.raises(NotImplementedError, match="XYWHR"):
        v2.RandomHorizontalFlip(1)(rotated)
    with pytest.raises(ValueError, match="one size"):
        v2.RandomCrop(2)(tv_tensors.Image(PIXELS), tv_tensors.Mask(PIXELS[:, 1:]))
    with pytest.raises(ValueError, match="palette"):
        v2.GaussianBlur(3)(Image.new("P", (4, 4)))
    with pytest.raises(TypeError, match="ndarray"):
        novatorch.vision.transforms.RandomHorizontalFlip(0)(PIXELS)
