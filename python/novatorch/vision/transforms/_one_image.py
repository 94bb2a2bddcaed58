"""The first version of the transforms is `v2` given one image, with no search through a sample."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from .v2._transform import Transform, check_type

_Kind = TypeVar("_Kind", bound=type[Transform])


class _OneImage(Transform):
    def _call_kernel(self, functional: Any, inpt: Any, *args: Any, **kwargs: Any) -> Any:
        return functional.__wrapped__(inpt, *args, **kwargs)

    def forward(self, img: Any) -> Any:
        if not check_type(img, self._transformed_types):
            raise TypeError(
                f"{type(self).__name__} cannot take {type(img)}; see ToTensor and ToPILImage, "
                "or transforms.v2 for a sample of several parts"
            )
        self.check_inputs([img])
        return img if self._skips() else self.transform(img, self.make_params([img]))


def for_one_image(kind: _Kind) -> _Kind:
    """The same transform, which refuses what `v2` would pass through."""
    members = {"__doc__": kind.__doc__, "__module__": __package__}
    return cast(_Kind, type(kind.__name__, (_OneImage, kind), members))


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
