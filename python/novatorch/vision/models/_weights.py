"""torchvision's ImageNet weights, and the functions that build a model with them."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from novatorch import Tensor, hub, nn
from novatorch.vision import transforms

SERVER = "https://download.pytorch.org/models/"


class WeightsEnum(enum.Enum):
    """The published weights of one model. A value is the name of a file."""

    @property
    def url(self) -> str:
        return f"{SERVER}{self.value}"

    def get_state_dict(self, progress: bool = True, check_hash: bool = True) -> Any:
        """From the cache, or else the server."""
        return hub.load_state_dict_from_url(self.url, progress=progress, check_hash=check_hash)

    def transforms(self) -> transforms.Compose:
        """What turns a Pillow image or a tensor into the input that they were evaluated on."""
        return transforms.Compose(
            [
                transforms.Resize(232 if self.name == "IMAGENET1K_V2" else 256),
                transforms.CenterCrop(224),
                transforms.Lambda(_to_floats),
                transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            ]
        )


def _to_floats(image: Any) -> Any:
    functional = transforms.functional
    return (
        functional.scale_bytes(image) if isinstance(image, Tensor) else functional.to_tensor(image)
    )


def published(
    name: str, make: Callable[..., nn.Module], *checksums: str
) -> tuple[Callable[..., Any], Any]:
    """A model's function and its enum of weights. There is a checksum for each version of them."""
    model = name.lower()
    files = {f"IMAGENET1K_V{n}": f"{model}-{start}.pth" for n, start in enumerate(checksums, 1)}
    define: Any = WeightsEnum
    choices = define(
        f"{name}_Weights", {**files, "DEFAULT": [*files.values()][-1]}, module=__package__
    )

    def build(
        pretrained: bool = False, progress: bool = True, *, weights: Any = None, **options: Any
    ) -> Any:
        weights = weights or ("IMAGENET1K_V1" if pretrained else None)
        if isinstance(weights, str):
            weights = choices.__members__.get(weights.rpartition(".")[2], weights)
        if weights is not None and not isinstance(weights, choices):
            raise ValueError(
                f"{model}: got weights={weights!r}; pass one of {[*choices.__members__]}"
            )
        network = make(**options)
        if weights is not None:
            network.load_state_dict(weights.get_state_dict(progress))
        return network

    build.__name__ = build.__qualname__ = model
    build.__module__ = str(__package__)
    build.__doc__ = f"{name}, with random weights or with `weights`, one of {name}_Weights."
    return build, choices
