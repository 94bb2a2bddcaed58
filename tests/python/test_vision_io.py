"""Image files and drawing, against torchvision."""

import numpy as np
import pytest

import novatorch
from twins import assert_same

Image = pytest.importorskip("PIL.Image")
vision = pytest.importorskip("novatorch.vision")

PIXELS = np.random.default_rng(0).integers(256, size=(24, 40, 4), dtype="uint8")
PHOTO = Image.fromarray(PIXELS)


@pytest.fixture(scope="module")
def torchvision(torch):
    return pytest.importorskip("torchvision")


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        *(("a.png", mode) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
        *(("é a.JPG", mode) for mode in ("RGB", "L")),
        ("a.webp", "RGBA"),
    ],
)
def test_decoded_pixels_are_torchvisions(torchvision, tmp_path, name, stored):
    turned = Image.Exif()
    turned[274] = 6
    PHOTO.convert("RGB" if stored == "P" else stored).convert(stored).save(
        tmp_path / name, exif=turned
    )
    others = ["GRAY"] if name.endswith("JPG") else ["RGBA"] if stored not in ("P", "1") else []
    for mode in "UNCHANGED", "RGB", *others:
        upright = mode == "RGB" and not name.endswith("webp")
        images = (
            v.io.decode_image(str(tmp_path / name), mode, upright) for v in (vision, torchvision)
        )
        assert_same(*images, 0, mode)


def test_deep_and_animated_files(tmp_path):
    Image.fromarray(np.full((2, 3), 40000, "uint16")).save(tmp_path / "deep.png")
    deep = vision.io.read_image(tmp_path / "deep.png", vision.io.ImageReadMode.RGB)
    assert (deep.dtype, deep.shape) == (novatorch.uint16, (3, 2, 3))
    assert vision.transforms.v2.ToDtype(novatorch.uint8, scale=True)(deep).max() == 40000 >> 8
    red, blue = (Image.new("RGB", (3, 2), colour) for colour in ("red", "blue"))
    red.save(tmp_path / "a.gif", save_all=True, append_images=[blue])
    frames = vision.io.decode_gif(vision.io.read_file(tmp_path / "a.gif"))
    assert frames[..., 0, 0].tolist() == [[255, 0, 0], [0, 0, 255]]


def test_encoding(torch, torchvision, tmp_path):
    planes = PIXELS[..., :3].transpose(2, 0, 1)
    vision.io.write_png(novatorch.tensor(planes), tmp_path / "a.png")
    assert_same(vision.io.read_image(tmp_path / "a.png"), torch.tensor(planes), 0)
    results = (
        v.io.decode_jpeg(v.io.encode_jpeg([fw.tensor(planes)], 40))
        for fw, v in ((novatorch, vision), (torch, torchvision))
    )
    assert_same(*results, 0)
    data = vision.io.read_file(tmp_path / "a.png")
    for bad in data[:200], data[:0], data[1:]:
        with pytest.raises(RuntimeError, match="cannot read"):
            vision.io.decode_image(bad)
    with pytest.raises(RuntimeError, match="JPEG"):
        vision.io.decode_jpeg(data)


@pytest.mark.parametrize("floats", [False, True])
def test_drawing(torch, torchvision, floats):
    def drawn(fw, utils):
        image = fw.tensor(PIXELS[..., :3].transpose(2, 0, 1))
        image = image / 255 if floats else image
        boxes, colours = fw.tensor([[1, 2, 30, 20], [9.5, 0, 50, 14]]), ["red", (1, 200, 3)]
        points, shown = fw.tensor([[[3, 4], [20, 9], [30, 20]]]), fw.tensor([[1, 1, 0]])
        return [
            utils.draw_bounding_boxes(image, boxes, ["a", "bc"], colours, width=2),
            utils.draw_bounding_boxes(image, boxes, ["a", "bc"], "blue", True, fill_labels=True),
            utils.draw_segmentation_masks(image, image[:2] > image[2], 0.5, colours),
            utils.draw_keypoints(image, points, [(0, 1), (1, 2)], "red", visibility=shown),
        ]

    assert_same(drawn(novatorch, vision.utils), drawn(torch, torchvision.utils), 1e-6)


def test_fake_data_depends_on_its_index_alone():
    data = vision.datasets.FakeData(30, (1, 4, 5), 3, vision.transforms.ToTensor())
    images, labels = zip(*data, strict=True)
    assert (images[0].shape, set(labels), len(images)) == ((1, 4, 5), {0, 1, 2}, 30)
    later = vision.datasets.FakeData(5, (1, 4, 5), 3, data.transform, random_offset=7)
    assert later[2][0].equal(images[9]) and not images[8].equal(images[9])
