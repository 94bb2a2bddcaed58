"""novatorch.vision against torchvision."""

import struct

import numpy
import pytest

import novatorch
from novatorch.utils.data import DataLoader

Image = pytest.importorskip("PIL.Image")
vision = pytest.importorskip("novatorch.vision")
transforms = vision.transforms

PIXELS = numpy.random.default_rng(0).integers(256, size=(13, 18, 3), dtype="uint8")
PHOTO = Image.fromarray(PIXELS)


@pytest.fixture(scope="module")
def torchvision(torch):
    return pytest.importorskip("torchvision")


GEOMETRY = {
    "resize-shorter-side": lambda t: t.Resize(7),
    "resize-up": lambda t: t.Resize((20, 31)),
    "resize-max-size": lambda t: t.Resize(10, max_size=11),
    "resize-bicubic": lambda t: t.Resize((6, 9), t.InterpolationMode.BICUBIC),
    "resize-nearest": lambda t: t.Resize((6, 7), t.InterpolationMode.NEAREST),
    "resize-aliased": lambda t: t.Resize((6, 7), antialias=False),
    "center-crop": lambda t: t.CenterCrop(8),
    "center-crop-larger": lambda t: t.CenterCrop((16, 15)),
    "pad": lambda t: t.Pad((1, 2, 3, 0), fill=1),
    "pad-reflect": lambda t: t.Pad((2, 3), padding_mode="reflect"),
    "pad-edge-and-cut": lambda t: t.Pad((2, -3), padding_mode="edge"),
    "random-crop-of-all": lambda t: t.RandomCrop((17, 22), padding=2),
    "resized-crop-of-all": lambda t: t.RandomResizedCrop(5, (2, 2), (0.5, 2)),
    "flips": lambda t: t.Compose([t.RandomHorizontalFlip(1), t.RandomVerticalFlip(1)]),
    "rotation": lambda t: t.RandomRotation((33, 33), fill=1),
    "rotation-expanded": lambda t: t.RandomRotation((-70, -70), t.InterpolationMode.BILINEAR, True),
    "rotation-off-centre": lambda t: t.RandomRotation((20, 20), center=(3, 4)),
    "affine": lambda t: t.RandomAffine((25, 25), None, (1.2, 1.2), (9, 9, -14, -14), fill=1),
    "affine-shifted": lambda t: (
        lambda x: t.functional.affine(x, 10, [2, -1], 0.9, 5, center=[4, 5])
    ),
    "choices": lambda t: t.RandomApply([t.RandomChoice([t.Pad(1), t.Pad(2)], [0, 1])], 1),
    "grayscale": lambda t: t.Grayscale(3),
}


@pytest.mark.filterwarnings("ignore:Anti-alias option")
@pytest.mark.parametrize("name", GEOMETRY)
def test_geometry_of_pillow_images(torchvision, name):
    for image in PHOTO, PHOTO.convert("L"), PHOTO.convert("P"):
        ours, theirs = (GEOMETRY[name](t)(image) for t in (transforms, torchvision.transforms))
        assert ours.mode == theirs.mode
        numpy.testing.assert_array_equal(ours.convert("RGB"), theirs.convert("RGB"))


@pytest.mark.parametrize("name", GEOMETRY)
def test_geometry_of_tensors(torchvision, name):
    ours, theirs = (
        GEOMETRY[name](t)(t.ToTensor()(PHOTO)[None]) for t in (transforms, torchvision.transforms)
    )
    numpy.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=2e-6)


COLOURS = {
    "brightness": lambda t: t.ColorJitter(brightness=(1.3, 1.3)),
    "contrast": lambda t: t.ColorJitter(contrast=(0.6, 0.6)),
    "saturation": lambda t: t.ColorJitter(saturation=(1.7, 1.7)),
    "hue": lambda t: t.ColorJitter(hue=(-0.2, -0.2)),
    "grey": lambda t: t.RandomGrayscale(1),
    "blur": lambda t: t.GaussianBlur((3, 5), 1.5),
}


@pytest.mark.parametrize("name", COLOURS)
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("form", ["Pillow", "PILToTensor", "ToTensor"])
def test_colours(torchvision, name, mode, form):
    def changed(t):
        image = PHOTO.convert(mode)
        result = COLOURS[name](t)(image if form == "Pillow" else getattr(t, form)()(image))
        return numpy.asarray(result if form == "Pillow" else result.numpy(), float)

    rounding = 1e-5 if form == "ToTensor" else 1
    numpy.testing.assert_allclose(changed(transforms), changed(torchvision.transforms), 0, rounding)


def test_erasing_fills_one_window():
    image = novatorch.ones(3, 20, 20)
    erased = transforms.RandomErasing(1, (0.08, 0.08), (2, 2), value=(2, 3, 4))(image)
    changed = erased[0] != 1
    assert (changed.any(1).sum(), changed.any(0).sum(), changed.sum()) == (8, 4, 32)
    assert erased.amax((1, 2)).tolist() == [2, 3, 4] and image.max() == 1


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "1", "P", "I", "F"])
def test_conversion_to_tensors(torchvision, mode):
    ours, theirs = (t.ToTensor()(PHOTO.convert(mode)) for t in (transforms, torchvision.transforms))
    numpy.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)


def test_conversion_there_and_back():
    tensor = transforms.PILToTensor()(PHOTO)
    assert transforms.ToPILImage()(tensor) == PHOTO
    assert transforms.ToPILImage("HSV")(PIXELS).mode == "HSV"


def test_normalize(torchvision):
    ours, theirs = (
        t.Normalize([0.1, 0.2, 0.3], 0.5)(t.ToTensor()(PIXELS))
        for t in (transforms, torchvision.transforms)
    )
    numpy.testing.assert_array_equal(ours.numpy(), theirs.numpy())
    with pytest.raises(TypeError, match="ToTensor"):
        transforms.Normalize(0, 1)(PHOTO)
    with pytest.raises(ValueError, match="3 means"):
        transforms.Normalize([0, 0, 0], 1)(novatorch.ones(1, 2, 2))
    with pytest.raises(ValueError, match="zero"):
        transforms.Normalize(0, (0,))(novatorch.ones(1, 2, 2))


def test_random_transforms_reach_every_outcome_and_follow_the_seed():
    step = transforms.Compose([transforms.RandomCrop((1, 2)), transforms.RandomHorizontalFlip()])
    image = novatorch.arange(6).view(1, 2, 3)

    def run():
        novatorch.manual_seed(0)
        loader = DataLoader([image] * 200, None, collate_fn=step, num_prefetch=2)
        return [(tuple(x.flatten().tolist()), novatorch.rand(()).item()) for x in loader]

    outcomes = run()
    assert len({window for window, _ in outcomes}) == 8
    assert run() == outcomes
    with pytest.raises(ValueError, match="pad_if_needed"):
        transforms.RandomCrop(14)(PHOTO)
    assert transforms.RandomCrop(14, pad_if_needed=True)(PHOTO).size == (14, 14)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((5, 3, 4, 6), {"nrow": 2, "pad_value": 0.5}),
        ((3, 1, 4, 6), {"normalize": True, "scale_each": True, "padding": 0}),
        ((4, 6), {"normalize": True, "value_range": (-1, 1)}),
    ],
)
def test_saved_grids(torch, torchvision, tmp_path, shape, options):
    values = numpy.random.default_rng(1).standard_normal(shape, "float32")
    vision.utils.save_image(novatorch.from_numpy(values), tmp_path / "ours.png", **options)
    torchvision.utils.save_image(torch.from_numpy(values), tmp_path / "theirs.png", **options)
    assert (tmp_path / "ours.png").read_bytes() == (tmp_path / "theirs.png").read_bytes()


@pytest.fixture
def root(tmp_path):
    """Four images of each built-in set, labelled 0 to 3."""
    values = numpy.random.default_rng(2).integers(256, size=(4, 3073), dtype="uint8")
    values[:, 0] = range(4)
    (tmp_path / "data_batch_1.bin").write_bytes(values.tobytes())
    images = struct.pack(">4I", 2051, 4, 28, 28) + values[:, :784].tobytes()
    (tmp_path / "train-images-idx3-ubyte").write_bytes(images)
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I4B", 2049, 4, *range(4)))
    return tmp_path


@pytest.mark.parametrize(
    ("name", "shape", "mode"),
    [
        ("MNIST", (4, 28, 28), "L"),
        ("FashionMNIST", (4, 28, 28), "L"),
        ("CIFAR10", (4, 32, 32, 3), "RGB"),
    ],
)
def test_built_in_sets_give_the_same_by_item_and_by_gather(root, device, name, shape, mode):
    dataset = getattr(vision.datasets, name)(root)
    assert (dataset.data.shape, dataset[3][0].mode, dataset[3][1]) == (shape, mode, 3)
    assert dataset.class_to_idx[dataset.classes[9]] == 9
    dataset.data, dataset.targets = dataset.data[1:], dataset.targets[1:]
    v2 = transforms.v2
    for first in [transforms.ToTensor()], [v2.ToImage(), v2.ToDtype(novatorch.float32, scale=True)]:
        dataset.transform = transforms.Compose([*first, transforms.Normalize(0.1, 0.3)])
        ((images, labels),) = DataLoader(dataset, 3, device_str=device)
        want = novatorch.stack([dataset[i][0] for i in range(3)])
        numpy.testing.assert_allclose(images.cpu().numpy(), want.numpy(), atol=1e-6)
        assert labels.tolist() == [1, 2, 3]
    dataset.target_transform = transforms.Lambda(lambda label: -label)
    assert next(iter(DataLoader(dataset, 3)))[1].tolist() == [-1, -2, -3]


def test_image_folders_as_people_have_them(tmp_path):
    for name in (
        "dog/b.PNG",
        "dog/more/a.jpg",
        "cat/c.bmp",
        "cat/._c.bmp",
        ".ipynb_checkpoints/x.png",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        PHOTO.convert("L").save(tmp_path / name)
    (tmp_path / "cat/notes.txt").write_text("not an image")
    Image.fromarray(numpy.full((2, 2), 257 * 100, "uint16")).save(tmp_path / "cat/deep.png")
    dataset = vision.datasets.ImageFolder(tmp_path, transform=transforms.PILToTensor())
    assert (dataset.class_to_idx, dataset.targets) == ({"cat": 0, "dog": 1}, [0, 0, 1, 1])
    assert dataset[0][0].shape == (3, 13, 18)
    assert dataset[1][0].flatten().tolist() == [100] * 12
    (tmp_path / "dog/b.PNG").write_bytes((tmp_path / "dog/b.PNG").read_bytes()[:100])
    with pytest.raises(OSError, match=r"b\.PNG"):
        dataset[2]
    (tmp_path / "bird").mkdir()
    with pytest.raises(FileNotFoundError, match="bird"):
        vision.datasets.ImageFolder(tmp_path)
    with pytest.raises(FileNotFoundError, match="root/class/file"):
        vision.datasets.ImageFolder(tmp_path / "cat")
