"""Where the names now are that pickles of release 0.1.0 hold. Only stored data uses them."""

from __future__ import annotations

from typing import Any

from novatorch import _C, Tensor


def rebuild_tensor(cls: type[Tensor], data: bytearray, *description: Any) -> Tensor:
    dtype, shape, device, requires_grad = description
    values = _C.empty(shape, dtype=dtype, device=device)
    if data:
        values.copy_(_C.frombuffer(data, dtype=dtype).view(shape))
    return Tensor._make_subclass(cls, values, requires_grad)


def _to(module: str, names: str) -> dict[str, str]:
    return {name: f"novatorch.{module}:{name}" for name in names.split()}


_TRANSFORMS = {
    "_chance": "RandomApply RandomChoice",
    "_framing": "InterpolationMode",
    "appearance": "ColorJitter GaussianBlur RandomErasing RandomGrayscale",
    "geometry": "CenterCrop Pad RandomAffine RandomCrop RandomHorizontalFlip RandomResizedCrop "
    "RandomRotation RandomVerticalFlip Resize",
    "values": "Compose Grayscale Lambda Normalize PILToTensor ToPILImage ToTensor",
}
# By the old module and name, as "module:name".
MOVED = {
    "novatorch._tensor": {"_rebuild": f"{__name__}:rebuild_tensor"},
    "novatorch._types": _to("_core._types", "Extremes Ranked SignedLog"),
    "novatorch.distributions.transformed_distribution": _to("distributions", "LogNormal Pareto"),
    **{
        f"novatorch.vision.transforms.{module}": _to("vision.transforms", names)
        for module, names in _TRANSFORMS.items()
    },
}
