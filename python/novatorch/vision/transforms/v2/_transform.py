"""The base of the transforms, which finds the images and annotations in a nested sample."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeVar, dataclass_transform

from PIL import Image

from novatorch import Tensor, nn
from novatorch.utils._pytree import tree_flatten, tree_unflatten

from ... import tv_tensors
from ._dispatch import ANNOTATIONS, Kernel, is_pure_tensor, kernel_for
from ._random import draw
from .functional import get_dimensions, get_size

Check = type | Callable[[Any], bool]
Params = dict[str, Any]
_Class = TypeVar("_Class", bound=type)
MARKED_IMAGES = Image.Image, tv_tensors.Image, tv_tensors.Video


def check_type(obj: Any, types_or_checks: Iterable[Check]) -> bool:
    """Whether it is of one of the classes, or passes one of the checks."""
    for check in types_or_checks:
        if isinstance(obj, check) if isinstance(check, type) else check(obj):
            return True
    return False


def has_any(flat_inputs: list[Any], *types_or_checks: Check) -> bool:
    """Whether some input meets one of them."""
    return any(check_type(inpt, types_or_checks) for inpt in flat_inputs)


def has_all(flat_inputs: list[Any], *types_or_checks: Check) -> bool:
    """Whether each of them is met by some input."""
    return all(has_any(flat_inputs, check) for check in types_or_checks)


def is_image(inpt: Any) -> bool:
    """Videos and plain tensors count."""
    return is_pure_tensor(inpt) or isinstance(inpt, MARKED_IMAGES)


def _the_one(what: str, found: Any) -> Any:
    if len(found) != 1:
        error = ValueError if found else TypeError
        raise error(f"a sample must have one {what}, and this has {len(found)}: {found}")
    return next(iter(found))


def sized_part(flat_inputs: list[Any]) -> Any:
    """One of the images and annotations, which must all have the same size."""
    known = [x for x in flat_inputs if is_image(x) or isinstance(x, ANNOTATIONS)]
    if len(known) != 1:
        _the_one("size of image", {tuple(get_size(x)) for x in known})
    return known[0]


def query_size(flat_inputs: list[Any]) -> tuple[int, int]:
    """The height and width, on which all images and annotations must agree."""
    height, width = get_size(sized_part(flat_inputs))
    return height, width


def query_chw(flat_inputs: list[Any]) -> tuple[int, int, int]:
    """The channels, height and width, on which all images must agree."""
    shapes = {tuple(get_dimensions(inpt)) for inpt in flat_inputs if is_image(inpt)}
    shape: tuple[int, int, int] = _the_one("shape of image", shapes)
    return shape


def _first(flat_inputs: list[Any], kind: type) -> Any:
    for inpt in flat_inputs:
        if isinstance(inpt, kind):
            return inpt
    raise ValueError(f"the sample has no tv_tensors.{kind.__name__}; wrap its tensor in one")


def get_bounding_boxes(flat_inputs: list[Any]) -> Any:
    """The first BoundingBoxes."""
    return _first(flat_inputs, tv_tensors.BoundingBoxes)


def get_keypoints(flat_inputs: list[Any]) -> Any:
    """The first KeyPoints."""
    return _first(flat_inputs, tv_tensors.KeyPoints)


def fill_for(fill: Any, inpt: Any) -> Any:
    """A fill is one for all, or a dict by class with "others" for the rest."""
    return fill.get(type(inpt), fill.get("others", 0)) if isinstance(fill, dict) else fill


def as_sample(inputs: tuple[Any, ...]) -> Any:
    return inputs[0] if len(inputs) == 1 else inputs


@dataclass_transform(eq_default=False)
def settings(cls: _Class) -> _Class:
    """The class's annotated names become its arguments. `__post_init__` checks them."""
    dataclasses.dataclass(eq=False, repr=False)(cls)
    return cls


class Transform(nn.Module):
    """Draws parameters once with `make_params`, and gives `transform` each part of a sample.

    A sample is any nesting of tuples, lists and dicts. Its first plain tensor counts as the image
    if it has no other image or video. All other plain tensors, such as labels, pass through.
    """

    _transformed_types: ClassVar[tuple[Check, ...]] = Tensor, Image.Image
    _refused_types: ClassVar[tuple[type, ...]] = ()

    def __post_init__(self) -> None:
        nn.Module.__init__(self)

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        """Raises if the transform cannot serve this sample."""
        for inpt in flat_inputs:
            if isinstance(inpt, self._refused_types):
                raise TypeError(f"{type(self).__name__} cannot transform a {type(inpt).__name__}")

    def make_params(self, flat_inputs: list[Any]) -> Params:
        """What all parts of one sample share, such as a random angle."""
        return {}

    def transform(self, inpt: Any, params: Params) -> Any:
        """One part of the sample, transformed."""
        raise NotImplementedError(f"{type(self).__name__} must define transform or forward")

    def _call_kernel(self, functional: Kernel, inpt: Any, *args: Any, **kwargs: Any) -> Any:
        kernel = kernel_for(functional, type(inpt))
        return inpt if kernel is None else kernel(inpt, *args, **kwargs)

    def _skips(self) -> bool:
        return False

    def _needs_transform_list(self, flat_inputs: list[Any]) -> list[bool]:
        plain = [i for i, inpt in enumerate(flat_inputs) if is_pure_tensor(inpt)]
        passed = plain if has_any(flat_inputs, *MARKED_IMAGES) else plain[1:]
        return [
            i not in passed and check_type(inpt, self._transformed_types)
            for i, inpt in enumerate(flat_inputs)
        ]

    def forward(self, *inputs: Any) -> Any:
        leaves, spec = tree_flatten(as_sample(inputs))
        self.check_inputs(leaves)
        if self._skips():
            return as_sample(inputs)
        chosen = [i for i, needed in enumerate(self._needs_transform_list(leaves)) if needed]
        params = self.make_params([leaves[i] for i in chosen])
        for i in chosen:
            leaves[i] = self.transform(leaves[i], params)
        return tree_unflatten(leaves, spec)

    def extra_repr(self) -> str:
        shown = vars(self).items()
        return ", ".join(f"{k}={v!r}" for k, v in shown if k[0] != "_" and k != "training")


class Sometimes(Transform):
    """Changes a sample with probability `p`."""

    p: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.p <= 1:
            raise ValueError(f"{type(self).__name__}: got p={self.p}; pass a probability, 0 to 1")

    def _skips(self) -> bool:
        return draw(1)[0] >= self.p
