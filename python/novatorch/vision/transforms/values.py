"""Transforms that convert an image or change its values, and those that wrap other functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from novatorch import Tensor, nn

from . import functional


class Transform(nn.Module):
    """A transform is a module, so that it can stand in a model. It shows its settings."""

    def extra_repr(self) -> str:
        settings = vars(self).items()
        return ", ".join(f"{k}={v!r}" for k, v in settings if k[0] != "_" and k != "training")


class Compose:
    """Applies each transform in turn."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, img: Any) -> Any:
        for transform in self.transforms:
            img = transform(img)
        return img

    def __repr__(self) -> str:
        return "\n".join(["Compose(", *(f"    {step}" for step in self.transforms), ")"])


class Lambda(Transform):
    """Applies a function."""

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        super().__init__()
        if not callable(lambd):
            raise TypeError(f"Lambda: got {type(lambd)}; pass a function")
        self.lambd = lambd

    def forward(self, img: Any) -> Any:
        return self.lambd(img)


class ToTensor(Transform):
    """A Pillow image or an array of bytes becomes floats in [0, 1], channels first."""

    def forward(self, pic: Any) -> Tensor:
        return functional.to_tensor(pic)


class PILToTensor(Transform):
    """A Pillow image becomes a tensor of the same values, channels first."""

    def forward(self, pic: Any) -> Tensor:
        return functional.pil_to_tensor(pic)


class ToPILImage(Transform):
    """A tensor or an array becomes a Pillow image."""

    def __init__(self, mode: str | None = None) -> None:
        super().__init__()
        self.mode = mode

    def forward(self, pic: Any) -> Any:
        return functional.to_pil_image(pic, self.mode)


class Normalize(Transform):
    """Subtracts each channel's mean and divides by its standard deviation."""

    def __init__(self, mean: Any, std: Any, inplace: bool = False) -> None:
        super().__init__()
        self.mean = mean
        self.std = std
        self.inplace = inplace

    def forward(self, tensor: Tensor) -> Tensor:
        return functional.normalize(tensor, self.mean, self.std, self.inplace)


class Grayscale(Transform):
    """Keeps only the luminance, in one channel or three."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = num_output_channels

    def forward(self, img: Any) -> Any:
        return functional.rgb_to_grayscale(img, self.num_output_channels)
