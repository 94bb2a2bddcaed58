"""Data sets with a folder for each class."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy
from PIL import Image

from novatorch.data._files import Location

from .vision import Transform, VisionDataset

IMG_EXTENSIONS = ".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp"


_BITS_PER_SAMPLE, _PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0  # TIFF's tags, and a value of one


def _in_8_bits(image: Image.Image, path: Location) -> Image.Image:
    """Pillow scales deep colour down as it reads, but would clip deep grey to white."""
    if image.mode[0] not in "IF":
        return image
    values = numpy.asarray(image)
    # Pillow opens a PGM of over 8 bits, and in older versions a PNG, as 32-bit integers.
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PPM", "PNG")):
        tags = getattr(image, "tag_v2", {})
        (bits,) = tags.get(_BITS_PER_SAMPLE, (16,))
        grey = (values.astype("uint32") * 255 // (2**bits - 1)).astype("uint8")
        return Image.fromarray(255 - grey if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else grey)
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= 255 or (image.mode == "F" and 0 < high <= 1):
        raise ValueError(
            f"{path} holds {values.dtype} values from {low} to {high}, and does not say which is "
            "white; pass a loader that scales them"
        )
    return image


def default_loader(path: Location) -> Image.Image:
    """Read an image file as RGB."""
    with open(path, "rb") as file:
        try:
            return _in_8_bits(Image.open(file), path).convert("RGB")
        except (OSError, SyntaxError) as error:
            raise OSError(f"cannot read the image {path}: {error}; replace or remove it") from None


pil_loader = default_loader


def _is_litter(name: str) -> bool:
    """What systems and editors leave in folders, such as ._cat.jpg and .ipynb_checkpoints."""
    return name.startswith(".") or name == "__MACOSX"


def _files_below(folder: str) -> Iterator[str]:
    listings = []
    for parent, children, names in os.walk(folder, followlinks=True):
        children[:] = [child for child in children if not _is_litter(child)]
        listings.append((parent, sorted(names)))
    for parent, names in sorted(listings):
        yield from (os.path.join(parent, name) for name in names if not _is_litter(name))


class DatasetFolder(VisionDataset):
    """Files below root/class/, read by `loader`. Classes are numbered in order of name."""

    def __init__(
        self,
        root: Location,
        loader: Callable[[str], Any],
        extensions: tuple[str, ...] | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        if (extensions is None) == (is_valid_file is None):
            raise ValueError(f"{type(self).__name__}: pass either extensions or is_valid_file")
        self.loader = loader
        self.extensions = extensions
        self.classes, self.class_to_idx = self.find_classes(self.root)
        self.samples: list[tuple[str, int]] = []
        wanted = is_valid_file or (lambda path: path.lower().endswith(extensions or ()))
        for name, label in sorted(self.class_to_idx.items()):
            folder = os.path.join(self.root, name)
            found = [(path, label) for path in _files_below(folder) if wanted(path)]
            if not found and not allow_empty:
                kinds = f" that ends in {', '.join(extensions)}" if extensions else ""
                raise FileNotFoundError(
                    f"found no valid file{kinds} in {folder}; remove it, or pass allow_empty=True"
                )
            self.samples += found
        self.targets = [label for _, label in self.samples]

    def find_classes(self, directory: Location) -> tuple[list[str], dict[str, int]]:
        """The names of the classes, and the number of each."""
        with os.scandir(directory) as entries:
            names = sorted(e.name for e in entries if e.is_dir() and not _is_litter(e.name))
        if not names:
            raise FileNotFoundError(
                f"found no class folder in {directory}; lay the files out as root/class/file"
            )
        return names, {name: label for label, name in enumerate(names)}

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, label = self.samples[index]
        return self._transform_each(self.loader(path), label)

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(DatasetFolder):
    """Images laid out as root/class/name.jpg, at any depth below the class."""

    def __init__(
        self,
        root: Location,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        extensions = None if is_valid_file else IMG_EXTENSIONS
        super().__init__(
            root, loader, extensions, transform, target_transform, is_valid_file, allow_empty
        )
        self.imgs = self.samples
