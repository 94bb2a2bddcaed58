"""The base of the image data sets."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from novatorch.utils.data import Dataset

Transform = Callable[[Any], Any]


class VisionDataset(Dataset[Any]):
    """Holds a root folder and the transforms of images, of targets, or (`transforms`) of both."""

    def __init__(
        self,
        root: Any = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
    ) -> None:
        if transforms is not None and (transform is not None or target_transform is not None):
            raise ValueError("pass transforms, or transform and target_transform, but not both")
        self.root = os.path.expanduser(root) if isinstance(root, str) else root
        self.transform = transform
        self.target_transform = target_transform
        self._joint_transform = transforms

    @property
    def transforms(self) -> Callable[[Any, Any], Any]:
        """The function from an image and its target to an item."""
        return self._joint_transform or self._transform_each

    @transforms.setter
    def transforms(self, joint: Callable[[Any, Any], Any] | None) -> None:
        self._joint_transform = joint

    def _transform_each(self, image: Any, target: Any) -> tuple[Any, Any]:
        if self.transform is not None:
            image = self.transform(image)
        if self.target_transform is not None:
            target = self.target_transform(target)
        return image, target

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def __repr__(self) -> str:
        facts = {
            "Number of datapoints": len(self),
            "Root location": self.root,
            "Transform": self.transform,
            "Target transform": self.target_transform,
        }
        lines = [f"{name}: {fact}" for name, fact in facts.items() if fact is not None]
        return "\n".join([f"Dataset {type(self).__name__}", *lines]).replace("\n", "\n    ")
